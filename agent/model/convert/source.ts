/** A model to be written: GGUF metadata, and tensors that yield their values a few rows at a time. */
import { open } from 'node:fs/promises';
import { readFully } from '../gguf/cursor.js';
import { type TensorShape, valueCount } from '../gguf/format.js';
import type { GgufValue } from '../gguf/metadata.js';
import { readGguf } from '../gguf/reader.js';
import { dequantize } from '../quant/dequantize.js';
import { storedBytes } from '../weight-types.js';

export interface SourceTensor extends TensorShape {
  /** Whole rows in `type`, in order. A chunk is valid until the next is asked for. */
  stored(): AsyncIterable<Uint8Array> | Iterable<Uint8Array>;
  /** Changes whole rows of decoded values in place. */
  readonly adjust?: (values: Float32Array) => void;
}

export interface ModelSource {
  readonly metadata: ReadonlyMap<string, GgufValue>;
  readonly tensors: readonly SourceTensor[];
  /** Parts of a checkpoint that are not converted, such as "the audio tower". */
  readonly leftOut?: readonly string[];
}

export interface StoredTensor extends TensorShape {
  readonly path: string;
  readonly offset: number;
}

/** Rows in `count` runs of `size`, after `skip` rows that stay: run i is taken from run `from(i)`. */
export interface RowOrder {
  readonly skip: number;
  readonly size: number;
  from(run: number): number;
}

/** Milliseconds of work even for the slowest type. Each chunk is read and written, which gives the event loop a turn. */
const CHUNK_VALUES = 1 << 18;

/** Reads a tensor's rows in chunks, in another order if one is given. */
export async function* readRows(tensor: StoredTensor, order?: RowOrder): AsyncGenerator<Uint8Array> {
  const rows = valueCount(tensor.shape.slice(1));
  const rowBytes = storedBytes(tensor.type, tensor.shape[0]);
  const chunkRows = Math.min(rows, Math.ceil(CHUNK_VALUES / tensor.shape[0]));
  const chunk = new Uint8Array(chunkRows * rowBytes);
  const origin = (row: number): number => {
    if (!order || row < order.skip) return row;
    const place = row - order.skip;
    return order.skip + order.from(Math.floor(place / order.size)) * order.size + (place % order.size);
  };
  const file = await open(tensor.path);
  try {
    for (let first = 0; first < rows; first += chunkRows) {
      const count = Math.min(chunkRows, rows - first);
      const reads: Promise<void>[] = [];
      for (let row = 0, run = 1; row < count; row += run, run = 1) {
        const from = origin(first + row);
        while (row + run < count && origin(first + row + run) === from + run) run++;
        const into = chunk.subarray(row * rowBytes, (row + run) * rowBytes);
        reads.push(readFully(file, tensor.path, into, tensor.offset + from * rowBytes));
      }
      await Promise.all(reads);
      yield chunk.subarray(0, count * rowBytes);
    }
  } finally {
    await file.close();
  }
}

/** Whole rows as floats. A chunk is valid until the next is asked for. */
export async function* valuesOf(tensor: SourceTensor): AsyncGenerator<Float32Array> {
  const [columns] = tensor.shape;
  let buffer = new Float32Array(0);
  for await (const bytes of tensor.stored()) {
    const count = (bytes.length / storedBytes(tensor.type, columns)) * columns;
    if (buffer.length < count) buffer = new Float32Array(count);
    const values = buffer.subarray(0, count);
    dequantize(tensor.type, bytes, values);
    tensor.adjust?.(values);
    yield values;
  }
}

export function computedVector(name: string, values: readonly number[]): SourceTensor {
  return {
    name,
    type: 'F32',
    shape: [values.length],
    stored: () => [new Uint8Array(Float32Array.from(values).buffer)],
  };
}

/** Keys that describe the old file and not the model. */
const FILE_KEYS = /^(split\.|quantize\.|general\.(alignment|file_type)$)/;

export async function ggufSource(path: string): Promise<ModelSource> {
  const { metadata, tensors } = await readGguf(path);
  return {
    metadata: new Map([...metadata].filter(([key]) => !FILE_KEYS.test(key))),
    tensors: [...tensors.values()].map((tensor) => ({ ...tensor, stored: () => readRows(tensor) })),
  };
}
