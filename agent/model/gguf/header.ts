/** Parses the header of one GGUF file: its signature, its metadata and its list of tensors. */
import { HexlingError } from '../../errors.js';
import type { Cursor } from './cursor.js';
import { ARRAY_OF, type FixedType, MAGIC, quoted, VALUE_TYPES, VERSION } from './format.js';
import { damaged, type GgufValue, Metadata } from './metadata.js';
import { StringArray } from './string-array.js';

const MAX_KEYS = 65_536;
const MAX_TENSORS = 65_536;
const MAX_DIMENSIONS = 4;

/** A tensor as the header lists it, not yet checked. */
export interface TensorRecord {
  readonly name: string;
  readonly shape: readonly number[];
  readonly typeId: number;
  /** From the start of the data section. */
  readonly offset: number;
}

export interface Header {
  readonly metadata: Metadata;
  readonly tensors: readonly TensorRecord[];
  readonly bytes: number;
}

/** What people save under a model's name by mistake, known by how it starts. */
const IMPOSTORS: readonly (readonly [RegExp, string])[] = [
  [/^$/, 'is empty; fetch it again'],
  [/^version https:\/\/git-lfs/, 'is a Git LFS pointer, not the model; run `git lfs pull`, or use `hexling pull`'],
  [
    /^(\xef\xbb\xbf)?\s*<[!?a-z]/i,
    'is a web page, not a model; use `hexling pull`, or a link with /resolve/ for /blob/',
  ],
  [/^.{4}\0{4}\{/s, 'is a safetensors file; give its folder to `hexling convert`'],
  [/^lmgg[\x98-\x9a]\xca\0\0/, 'is a model of whisper.cpp; give it to `hexling convert` first'],
  [/^(lmgg|fmgg|tjgg)/, 'is in the GGML format that came before GGUF; fetch a GGUF of the model'],
  // biome-ignore lint/suspicious/noControlCharactersInRegex: these are the signatures of zip and gzip
  [/^(PK\x03\x04|\x1f\x8b)/, 'is an archive or a PyTorch checkpoint; unpack it, or fetch a GGUF of the model'],
  [/^/, 'is not a GGUF file; check the path, or fetch the model again'],
];

function checkSignature(cursor: Cursor): void {
  cursor.expect(Math.min(64, cursor.fileBytes));
  const start = cursor.window.toString('latin1', 0, 64);
  if (!start.startsWith(MAGIC)) {
    throw new HexlingError('invalid_model', `${cursor.path} ${IMPOSTORS.find(([mark]) => mark.test(start))?.[1]}`);
  }
  cursor.skip(MAGIC.length);
  const version = cursor.u32();
  // Version 3 only added big-endian files to version 2.
  if (version === 2 || version === VERSION) return;
  const kind = version > 0 && version % 2 ** 24 === 0 ? 'a big-endian GGUF' : `GGUF version ${version}`;
  throw new HexlingError('unsupported_model', `${cursor.path} is ${kind}; use a little-endian file of version 2 or 3`);
}

function readCount(cursor: Cursor, what: string, limit: number): number {
  const count = cursor.u64();
  if (count > limit) throw damaged(cursor.path, `its header claims ${count} ${what}, and the limit is ${limit}`);
  return count;
}

function readType(cursor: Cursor, key: string): (typeof VALUE_TYPES)[number] {
  const id = cursor.u32();
  if (id >= VALUE_TYPES.length) throw damaged(cursor.path, `metadata ${quoted(key)} has the unknown value type ${id}`);
  return VALUE_TYPES[id];
}

function readFixed(cursor: Cursor, type: FixedType, count: number): ArrayLike<number> | ArrayLike<bigint> {
  const start = cursor.skip(count * ARRAY_OF[type].BYTES_PER_ELEMENT);
  // A copy, because the values need not be aligned in the file.
  const values = new ARRAY_OF[type](count);
  cursor.window.copy(new Uint8Array(values.buffer), 0, start, cursor.offset);
  return values;
}

function readStrings(cursor: Cursor, count: number): StringArray {
  cursor.expect(8 * count);
  const start = cursor.offset;
  const records = new Uint32Array(count + 1);
  for (let index = 1; index <= count; index++) {
    cursor.skip(cursor.u64());
    records[index] = cursor.offset - start;
  }
  return new StringArray(cursor.window.subarray(start, cursor.offset), records);
}

function readValue(cursor: Cursor, key: string): GgufValue {
  const type = readType(cursor, key);
  if (type === 'string') return { type, value: cursor.string() };
  if (type === 'bool') return { type, value: readFixed(cursor, type, 1)[0] !== 0 };
  if (type !== 'array') return { type, value: readFixed(cursor, type, 1)[0] };
  const element = readType(cursor, key);
  if (element === 'array') throw damaged(cursor.path, `metadata ${quoted(key)} is an array of arrays`);
  const count = cursor.u64();
  if (element === 'string') return { type, element, value: readStrings(cursor, count) };
  return { type, element, value: readFixed(cursor, element, count) };
}

function readTensor(cursor: Cursor): TensorRecord {
  const name = cursor.string();
  const dimensions = cursor.u32();
  if (dimensions > MAX_DIMENSIONS) throw damaged(cursor.path, `tensor ${quoted(name)} claims ${dimensions} dimensions`);
  const shape = Array.from({ length: dimensions }, () => cursor.u64());
  return { name, shape, typeId: cursor.u32(), offset: cursor.u64() };
}

export async function readHeader(cursor: Cursor): Promise<Header> {
  const [tensorCount, keyCount] = await cursor.record(() => {
    checkSignature(cursor);
    return [readCount(cursor, 'tensors', MAX_TENSORS), readCount(cursor, 'metadata keys', MAX_KEYS)];
  });
  const values = new Map<string, GgufValue>();
  while (values.size < keyCount) {
    await cursor.record(() => {
      const key = cursor.string();
      if (values.has(key)) throw damaged(cursor.path, `metadata ${quoted(key)} appears twice`);
      values.set(key, readValue(cursor, key));
    });
  }
  const tensors: TensorRecord[] = [];
  while (tensors.length < tensorCount) tensors.push(await cursor.record(() => readTensor(cursor)));
  return { metadata: new Metadata(values, cursor.path), tensors, bytes: cursor.position };
}
