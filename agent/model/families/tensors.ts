/** A file's tensors as op records need them. It remembers what was taken, so that the rest can be refused. */
import { quoted, valueCount } from '../gguf/format.js';
import { damaged } from '../gguf/metadata.js';
import { type GgufFile, readTensorBytes, type TensorInfo } from '../gguf/reader.js';
import type { RowRange, Weight } from '../ops.js';
import { dequantize } from '../quant/dequantize.js';
import { storedBytes } from '../weight-types.js';
import { unsupported } from './settings.js';

/** A run of rows: the first, and how many. */
export type Span = readonly [first: number, count: number];

async function readVector(tensor: TensorInfo, values: Float32Array): Promise<void> {
  dequantize(tensor.type, await readTensorBytes(tensor), values);
  if (!values.every(Number.isFinite)) throw damaged(tensor.path, `tensor ${tensor.name} holds NaN or infinity`);
}

export class Tensors {
  private readonly taken = new Set<string>();
  private readonly unfilled: [TensorInfo, Float32Array, factor?: number][] = [];
  private readonly scalars = new Map<string, number>();

  constructor(private readonly gguf: GgufFile) {}

  has(name: string): boolean {
    return this.gguf.tensors.has(name);
  }

  /** Accepts every tensor of the blocks from `first` up to, but without, `end`. */
  ignoreBlocks(first: number, end: number): void {
    for (const name of this.gguf.tensors.keys()) {
      const block = Number(/^blk\.(\d+)\./.exec(name)?.[1]);
      if (block >= first && block < end) this.taken.add(name);
    }
  }

  /** Accepts the tensors whose names match, and says whether there are any. */
  ignore(pattern: RegExp): boolean {
    const names = [...this.gguf.tensors.keys()].filter((name) => pattern.test(name));
    for (const name of names) this.taken.add(name);
    return names.length > 0;
  }

  /** Without `rows`, any number of them. */
  matrix(name: string, columns: number, rows = this.gguf.tensors.get(name)?.shape[1] ?? 1): Weight {
    const { type, path, offset } = this.take(name, [columns, rows]);
    return { name, type, rows, columns, ranges: [{ path, offset, rows, stride: storedBytes(type, columns) }] };
  }

  /** Holds zeros until `fillVectors`, so that families are plain functions and a refused model reads no data. */
  vector(name: string, ...shape: number[]): Float32Array {
    const tensor = this.take(name, shape);
    const values = new Float32Array(valueCount(shape));
    this.unfilled.push([tensor, values]);
    return values;
  }

  /** The same, times a constant that would otherwise take an op. */
  scaledVector(name: string, size: number, factor: number): Float32Array {
    const values = new Float32Array(size);
    this.unfilled.push([this.take(name, [size]), values, factor]);
    return values;
  }

  /** An op record holds a scalar as a number, so tensors of one value are read before the families ask for them. */
  async readScalars(): Promise<void> {
    for (const tensor of [...this.gguf.tensors.values()].filter(({ shape }) => valueCount(shape) === 1)) {
      const value = new Float32Array(1);
      await readVector(tensor, value);
      this.scalars.set(tensor.name, value[0]);
    }
  }

  scalar(name: string): number {
    return this.scalars.get(this.take(name, [1]).name) as number;
  }

  /** The same as `vector`, into a part of a longer vector. */
  fill(name: string, values: Float32Array): void {
    this.unfilled.push([this.take(name, [values.length]), values]);
  }

  /** Matrices of `rows` each, one under the other. */
  stacked(names: readonly string[], columns: number, rows: number): Weight {
    const parts = names.map((name) => this.matrix(name, columns, rows));
    const [{ type }] = parts;
    const name = names.join('+');
    if (parts.some((part) => part.type !== type)) throw unsupported(this.gguf.path, `${name} mixes weight types`);
    return { name, type, columns, rows: rows * parts.length, ranges: parts.flatMap(({ ranges }) => ranges) };
  }

  async fillVectors(): Promise<void> {
    for (const [tensor, values, factor] of this.unfilled.splice(0)) {
      await readVector(tensor, values);
      if (factor !== undefined) values.set(values.map((value) => factor * value));
    }
  }

  refuseUntaken(): void {
    for (const name of this.gguf.tensors.keys()) {
      if (!this.taken.has(name)) throw unsupported(this.gguf.path, `tensor ${quoted(name)} belongs to a feature`);
    }
  }

  private take(name: string, shape: readonly number[]): TensorInfo {
    const tensor = this.gguf.tensors.get(name);
    if (!tensor) throw damaged(this.gguf.path, `tensor ${name} is missing`);
    // GGML counts a dimension that is not given as 1.
    if ([0, 1, 2, 3].some((axis) => (tensor.shape[axis] ?? 1) !== (shape[axis] ?? 1))) {
      const [found, expected] = [tensor.shape.join(' × '), shape.join(' × ')];
      throw damaged(tensor.path, `tensor ${name} is ${found}, but the metadata makes it ${expected}`);
    }
    this.taken.add(name);
    return tensor;
  }
}

/** Some rows of a whole tensor. Spans that touch become one range. */
export function selectRows(whole: Weight, part: string, spans: readonly Span[]): Weight {
  const [range] = whole.ranges;
  const ranges: RowRange[] = [];
  for (const [first, count] of spans) {
    const offset = range.offset + first * range.stride;
    const last = ranges.at(-1);
    if (last && last.offset + last.rows * last.stride === offset) {
      ranges[ranges.length - 1] = { ...last, rows: last.rows + count };
    } else {
      ranges.push({ ...range, offset, rows: count });
    }
  }
  return { ...whole, name: `${whole.name}:${part}`, rows: ranges.reduce((sum, { rows }) => sum + rows, 0), ranges };
}

/** `first` and `columns` are whole numbers of blocks. */
export function selectColumns(whole: Weight, part: string, first: number, columns: number): Weight {
  const ranges = whole.ranges.map((range) => ({ ...range, offset: range.offset + storedBytes(whole.type, first) }));
  return { ...whole, name: `${whole.name}:${part}`, columns, ranges };
}
