/** Reads a GGUF model's header, from one file or from the parts of a split one. Weights stay on disk. */
import { constants } from 'node:fs';
import { type FileHandle, open } from 'node:fs/promises';
import { resolve } from 'node:path';
import { HexlingError, messageOf } from '../../errors.js';
import { Cursor, readFully } from './cursor.js';
import { alignUp, DEFAULT_ALIGNMENT, MAGIC, quoted } from './format.js';
import { type Header, readHeader } from './header.js';
import { damaged, type Metadata } from './metadata.js';
import { restateKeys, restateTensors } from './ollama.js';
import { locateTensors, type TensorInfo } from './tensors.js';

export type { Metadata, TensorInfo };

export interface GgufFile {
  /** Absolute; of a split model, the first part. */
  readonly path: string;
  readonly parts: readonly string[];
  /** Of all parts together. */
  readonly fileBytes: number;
  readonly metadata: Metadata;
  /** By name, in the file's order. Empty when the file holds only a vocabulary. */
  readonly tensors: ReadonlyMap<string, TensorInfo>;
}

interface Part extends Header {
  readonly fileBytes: number;
}

const PART_NAME = /^(.*)-(\d{5})-of-(\d{5})(\.gguf)$/is;

async function withFile<T>(path: string, use: (file: FileHandle) => Promise<T>): Promise<T> {
  let file: FileHandle | undefined;
  try {
    // Without O_NONBLOCK, opening a named pipe would wait for a writer.
    file = await open(path, constants.O_RDONLY | constants.O_NONBLOCK);
    return await use(file);
  } catch (error) {
    const { code, syscall } = error as NodeJS.ErrnoException;
    if (!syscall) throw error;
    if (code === 'ENOENT' || code === 'ENOTDIR') {
      throw new HexlingError('model_not_found', `${path} does not exist; check the path, or use \`hexling pull\``);
    }
    throw new HexlingError(
      'io_failed',
      `cannot read ${path} (${messageOf(error)}); check its permissions and the disk`,
    );
  } finally {
    await file?.close();
  }
}

function readPart(path: string): Promise<Part> {
  return withFile(path, async (file) => {
    const status = await file.stat();
    if (status.isDirectory()) {
      const remedy = 'name a .gguf file, or give a folder of safetensors to `hexling convert`';
      throw new HexlingError('invalid_model', `${path} is a folder; ${remedy}`);
    }
    if (!status.isFile()) throw new HexlingError('invalid_model', `${path} is not a regular file; name a .gguf file`);
    return { ...(await readHeader(new Cursor(file, path, status.size))), fileBytes: status.size };
  });
}

/** The paths of all the parts of the model that this one belongs to. */
function partPaths(metadata: Metadata): string[] {
  const count = metadata.integer('split.count', 1);
  // A merged file keeps the key, with a count of 0.
  if (count <= 1) return [metadata.path];
  const [, stem, , total, extension] = PART_NAME.exec(metadata.path) ?? [];
  const padded = (number: number) => String(number).padStart(5, '0');
  if (Number(total) !== count) {
    const remedy = `keep all the parts in one folder, named like model-00001-of-${padded(count)}.gguf`;
    throw new HexlingError('invalid_model', `${metadata.path} is one of ${count} parts of a split model; ${remedy}`);
  }
  return Array.from({ length: count }, (_, index) => `${stem}-${padded(index + 1)}-of-${total}${extension}`);
}

async function readSplitPart(paths: readonly string[], index: number, named: Part): Promise<Part> {
  const path = paths[index];
  const place = `part ${index + 1} of ${paths.length}`;
  let part = named;
  try {
    if (path !== named.metadata.path) part = await readPart(path);
  } catch (error) {
    if (!(error instanceof HexlingError && error.code === 'model_not_found')) throw error;
    throw new HexlingError('model_not_found', `${path} is missing (${place}); fetch every part into the same folder`);
  }
  if (part.metadata.integer('split.no', -1) !== index || part.metadata.integer('split.count', 1) !== paths.length) {
    throw damaged(path, `its header does not say that it is ${place}`);
  }
  return part;
}

/** The metadata alone, whatever the tensors are. Any part of a split model may be named. */
export async function readGgufMetadata(path: string): Promise<Metadata> {
  const named = await readPart(resolve(path));
  const paths = partPaths(named.metadata);
  return restateKeys((paths.length === 1 ? named : await readSplitPart(paths, 0, named)).metadata);
}

/**
 * Any part of a split model may be named. `checkMetadata` runs before the tensors are checked, so that a model which
 * would be refused in every quantization is not refused for the one it has.
 */
export async function readGguf(path: string, checkMetadata?: (metadata: Metadata) => void): Promise<GgufFile> {
  const named = await readPart(resolve(path));
  const paths = partPaths(named.metadata);
  const parts = paths.length === 1 ? [named] : [];
  while (parts.length < paths.length) parts.push(await readSplitPart(paths, parts.length, named));
  const metadata = restateKeys(parts[0].metadata);
  checkMetadata?.(metadata);

  const tensors = new Map<string, TensorInfo>();
  const located = parts.flatMap((part) => locateTensors(part, part.fileBytes));
  for (const tensor of restateTensors(metadata, located)) {
    if (tensors.has(tensor.name)) throw damaged(tensor.path, `tensor ${quoted(tensor.name)} appears twice`);
    tensors.set(tensor.name, tensor);
  }
  const promised = paths.length > 1 ? metadata.integer('split.tensors.count', tensors.size) : tensors.size;
  if (promised !== tensors.size) throw damaged(paths[0], `its parts hold ${tensors.size} tensors, not ${promised}`);
  const fileBytes = parts.reduce((sum, part) => sum + part.fileBytes, 0);
  return { path: paths[0], parts: paths, fileBytes, metadata, tensors };
}

/**
 * The GGUF that follows a model in the same file, as `cat model.gguf mmproj.gguf` leaves it. That is how a pushed
 * vision model is stored. Its tensors' offsets count from the start of the file.
 */
export async function readAppendedGguf({
  path,
  parts,
  metadata,
  tensors,
  fileBytes,
}: GgufFile): Promise<GgufFile | undefined> {
  if (parts.length > 1) return undefined;
  const end = [...tensors.values()].reduce((most, { offset, bytes }) => Math.max(most, offset + bytes), 0);
  // Writers differ in whether they pad the last tensor.
  const starts = [end, alignUp(end, metadata.integer('general.alignment', DEFAULT_ALIGNMENT))];
  return withFile(path, async (file) => {
    for (const start of starts.filter((each) => each > 0 && each + MAGIC.length <= fileBytes)) {
      const magic = Buffer.alloc(MAGIC.length);
      await readFully(file, path, magic, start);
      if (magic.toString('latin1') !== MAGIC) continue;
      const header = await readHeader(new Cursor(file, path, fileBytes - start, start));
      const located = locateTensors(header, fileBytes - start).map((each) => ({
        ...each,
        offset: start + each.offset,
      }));
      const byName = new Map(located.map((tensor) => [tensor.name, tensor]));
      return { path, parts, fileBytes: fileBytes - start, metadata: header.metadata, tensors: byName };
    }
    return undefined;
  });
}

/** A tensor's stored bytes: all of them, or `bytes` from `start`. */
export async function readTensorBytes(
  tensor: TensorInfo,
  start = 0,
  bytes = tensor.bytes - start,
): Promise<Uint8Array> {
  const data = new Uint8Array(bytes);
  await withFile(tensor.path, (file) => readFully(file, tensor.path, data, tensor.offset + start));
  return data;
}
