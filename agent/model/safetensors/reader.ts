/** Reads the headers of safetensors files, one or a folder's shards. Weights stay on disk. */
import { open, readdir } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { z } from 'zod';
import { HexlingError } from '../../errors.js';
import { sizeOf } from '../disk.js';
import { readFully } from '../gguf/cursor.js';
import { quoted, valueCount } from '../gguf/format.js';
import { badFile, check, parseJson, readJson } from './json.js';

export interface SafeTensor {
  readonly name: string;
  readonly dtype: string;
  /** The contiguous dimension last: a matrix is [rows, columns]. */
  readonly shape: readonly number[];
  readonly path: string;
  /** From the start of the file. */
  readonly offset: number;
  readonly bytes: number;
}

export const INDEX_FILE = 'model.safetensors.index.json';
export const SINGLE_FILE = 'model.safetensors';

/** About 100 bytes describe a tensor, so this is room for 100,000 of them. */
const MAX_HEADER_BYTES = 16e6;
const LENGTH_BYTES = 8;

const count = z.int().nonnegative();
const entrySchema = z.object({
  dtype: z.string(),
  shape: z.array(count).max(8),
  data_offsets: z.tuple([count, count]),
});
const indexSchema = z.object({ weight_map: z.record(z.string(), z.string()) });

/** Every dtype but BOOL has its width in bits in its name: BF16, I64, F8_E4M3. */
function bitsOf(dtype: string): number {
  return dtype === 'BOOL' ? 8 : Number(/^[A-Z]+(\d+)/.exec(dtype)?.[1]);
}

async function readHeader(path: string, fileBytes: number): Promise<Buffer> {
  const file = await open(path);
  try {
    const start = Buffer.alloc(Math.min(fileBytes, 64));
    await readFully(file, path, start, 0);
    if (start.toString().startsWith('version https://git-lfs')) {
      throw new HexlingError('invalid_model', `${path} is a Git LFS pointer, not the weights; run \`git lfs pull\``);
    }
    if (start[LENGTH_BYTES] !== '{'.charCodeAt(0)) throw badFile(path, 'it is not a safetensors file');
    const length = start.readBigUInt64LE(0);
    if (length > Math.min(MAX_HEADER_BYTES, fileBytes - LENGTH_BYTES)) {
      throw badFile(path, `it is truncated or damaged: it claims a header of ${length} bytes`);
    }
    const header = Buffer.alloc(Number(length));
    await readFully(file, path, header, LENGTH_BYTES);
    return header;
  } finally {
    await file.close();
  }
}

export async function readSafetensors(path: string): Promise<SafeTensor[]> {
  const fileBytes = await sizeOf(path);
  if (fileBytes === undefined) throw new HexlingError('model_not_found', `${path} is missing; fetch every shard`);
  const header = await readHeader(path, fileBytes);
  const { __metadata__, ...entries } = parseJson(path, header) as Record<string, unknown>;
  const tensors = Object.entries(check(path, z.record(z.string(), entrySchema), entries))
    .map(([name, { dtype, shape, data_offsets: span }]) => {
      const bytes = span[1] - span[0];
      if (8 * bytes !== valueCount(shape) * bitsOf(dtype)) {
        throw badFile(path, `tensor ${quoted(name)} has ${bytes} bytes for ${shape.join(' × ')} of ${quoted(dtype)}`);
      }
      return { name, dtype, shape, path, offset: LENGTH_BYTES + header.length + span[0], bytes };
    })
    .sort((a, b) => a.offset - b.offset || a.bytes - b.bytes);
  let end = 0;
  for (const { name, offset, bytes } of tensors) {
    if (offset < end) throw badFile(path, `tensor ${quoted(name)} overlaps another`);
    end = offset + bytes;
  }
  if (end > fileBytes) throw badFile(path, `it is truncated: its tensors need ${end} bytes, and it has ${fileBytes}`);
  return tensors;
}

/** Of the files in a folder or a repository, those that hold the model. `folder` must hold the index, if there is one. */
export async function shardNames(folder: string, names: readonly string[]): Promise<string[]> {
  if (names.includes(SINGLE_FILE)) return [SINGLE_FILE];
  const path = join(folder, INDEX_FILE);
  const index = names.includes(INDEX_FILE) ? await readJson(path, indexSchema) : undefined;
  if (!index) return names.filter((name) => /^(?!adapter|\.).*\.safetensors$/.test(name)).sort();
  const shards = [...new Set(Object.values(index.weight_map))].sort();
  const stray = shards.find((name) => basename(name) !== name || /\p{Cc}/u.test(name));
  if (stray !== undefined) throw badFile(path, `it names the shard ${quoted(stray)}, which is not in its folder`);
  return shards;
}

export async function readSafetensorsFolder(folder: string): Promise<Map<string, SafeTensor>> {
  const shards = await shardNames(folder, await readdir(folder));
  if (shards.length === 0) {
    throw new HexlingError(
      'model_not_found',
      `${folder} has no safetensors files; name a .gguf file or a model's folder`,
    );
  }
  const tensors = new Map<string, SafeTensor>();
  for (const shard of shards) {
    for (const tensor of await readSafetensors(join(folder, shard))) {
      if (tensors.has(tensor.name)) throw badFile(tensor.path, `tensor ${quoted(tensor.name)} is in another shard too`);
      tensors.set(tensor.name, tensor);
    }
  }
  return tensors;
}

const COMPARED_BYTES = 1 << 20;

export async function haveSameBytes(a: SafeTensor, b: SafeTensor): Promise<boolean> {
  if (a.dtype !== b.dtype || a.bytes !== b.bytes) return false;
  const files = await Promise.all([open(a.path), open(b.path)]);
  try {
    for (let done = 0; done < a.bytes; done += COMPARED_BYTES) {
      const [first, second] = files.map(() => Buffer.allocUnsafe(Math.min(COMPARED_BYTES, a.bytes - done)));
      await readFully(files[0], a.path, first, a.offset + done);
      await readFully(files[1], b.path, second, b.offset + done);
      if (!first.equals(second)) return false;
    }
    return true;
  } finally {
    await Promise.all(files.map((file) => file.close()));
  }
}
