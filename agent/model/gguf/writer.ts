/** Writes a GGUF file a chunk at a time. It appears under its name only when it is whole and on disk. */
import { randomUUID } from 'node:crypto';
import { mkdir, rename, rm, writeFile } from 'node:fs/promises';
import { dirname } from 'node:path';
import { HexlingError } from '../../errors.js';
import { explainDiskError } from '../disk.js';
import { storedBytes, WEIGHT_TYPES } from '../weight-types.js';
import {
  ARRAY_OF,
  alignUp,
  DEFAULT_ALIGNMENT,
  type FixedType,
  MAGIC,
  type TensorShape,
  VALUE_TYPES,
  VERSION,
  valueCount,
} from './format.js';
import { type GgufValue, Metadata } from './metadata.js';
import { StringArray } from './string-array.js';

export interface TensorSource extends TensorShape {
  /** The stored bytes, in chunks of any size. Each is written before the next is asked for, so a buffer may be reused. */
  data(): Iterable<Uint8Array> | AsyncIterable<Uint8Array>;
}

export interface GgufContents<Tensor extends TensorShape = TensorSource> {
  /** `general.alignment`, if present, is honoured. */
  readonly metadata: Iterable<readonly [string, GgufValue]>;
  readonly tensors: readonly Tensor[];
}

function encodeFixed(type: FixedType, values: ArrayLike<number | bigint | boolean>): Uint8Array {
  const array = new ARRAY_OF[type](values.length);
  const convert = type === 'u64' || type === 'i64' ? BigInt : Number;
  for (let index = 0; index < values.length; index++) array[index] = convert(values[index]);
  return new Uint8Array(array.buffer);
}

const u32 = (value: number) => encodeFixed('u32', [value]);
const u64 = (value: number) => encodeFixed('u64', [value]);
const text = (value: string) => StringArray.from([value]).bytes;

function encodeValue(entry: GgufValue): Uint8Array[] {
  const type = u32(VALUE_TYPES.indexOf(entry.type));
  if (entry.type === 'string') return [type, text(entry.value)];
  if (entry.type !== 'array') return [type, encodeFixed(entry.type, [entry.value])];
  const elements = entry.element === 'string' ? entry.value.bytes : encodeFixed(entry.element, entry.value);
  return [type, u32(VALUE_TYPES.indexOf(entry.element)), u64(entry.value.length), elements];
}

function tensorBytes({ name, type, shape }: TensorShape): number {
  if (shape[0] % WEIGHT_TYPES[type].blockValues !== 0) {
    throw new HexlingError('internal', `${name} has rows of ${shape[0]} values, which cannot be stored as ${type}`);
  }
  return storedBytes(type, valueCount(shape));
}

function layOut({ metadata, tensors }: GgufContents<TensorShape>) {
  const values = new Metadata(metadata, 'the new file');
  const alignment = values.integer('general.alignment', DEFAULT_ALIGNMENT);
  const pieces: Uint8Array[] = [Buffer.from(MAGIC), u32(VERSION), u64(tensors.length), u64(values.size)];
  for (const [key, value] of values) pieces.push(text(key), ...encodeValue(value));
  let dataBytes = 0;
  for (const tensor of tensors) {
    const { name, shape, type } = tensor;
    pieces.push(text(name), u32(shape.length), encodeFixed('u64', shape), u32(WEIGHT_TYPES[type].id), u64(dataBytes));
    dataBytes += alignUp(tensorBytes(tensor), alignment);
  }
  const headerBytes = pieces.reduce((sum, piece) => sum + piece.length, 0);
  return { header: Buffer.concat(pieces, alignUp(headerBytes, alignment)), alignment, dataBytes };
}

/** The size of the file that `writeGguf` would write. */
export function ggufBytes(contents: GgufContents<TensorShape>): number {
  const { header, dataBytes } = layOut(contents);
  return header.length + dataBytes;
}

async function* encode(contents: GgufContents): AsyncGenerator<Uint8Array> {
  const { header, alignment } = layOut(contents);
  yield header;
  for (const tensor of contents.tensors) {
    let bytes = 0;
    for await (const chunk of tensor.data()) {
      bytes += chunk.length;
      yield chunk;
    }
    if (bytes !== tensorBytes(tensor)) {
      throw new HexlingError('internal', `${tensor.name} gave ${bytes} bytes for a shape of ${tensorBytes(tensor)}`);
    }
    yield new Uint8Array(alignUp(bytes, alignment) - bytes);
  }
}

/** After a failure or an abort, whatever stood at `path` is still there, and nothing else is. */
export async function writeGguf(path: string, contents: GgufContents, signal?: AbortSignal): Promise<void> {
  const temporary = `${path}.${randomUUID().slice(0, 8)}.partial`;
  try {
    await mkdir(dirname(path), { recursive: true });
    await writeFile(temporary, encode(contents), { flag: 'wx', flush: true, signal });
    await rename(temporary, path);
  } catch (error) {
    await rm(temporary, { force: true }).catch(() => {});
    throw explainDiskError(error, path);
  }
}
