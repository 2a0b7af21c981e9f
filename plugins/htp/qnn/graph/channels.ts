/** A weight of any type as a graph of integers takes it: signed bytes, with a scale for each row. */
import { readRows } from '../../../../agent/backend/cpu/weight-file.js';
import type { Weight } from '../../../../agent/model/ops.js';
import { storedBytes } from '../../../../agent/model/weight-types.js';
import { encoderFor, rangeFor } from './coding.js';
import { dampingFor } from './damping.js';
import type { Packer } from './onnx.js';
import { floatsOf } from './packing.js';
import { slabsOf } from './weights.js';

export const DAMPING_RANGE = 2;

const SCALE_BITS = 8;
const LARGEST_CODE = 127;
/** By which the damping is chosen. */
const SAMPLED_ROWS = 64;

function sampledRows(weight: Weight): Float32Array[] {
  const bytes = new Uint8Array(storedBytes(weight.type, weight.columns));
  const count = Math.min(SAMPLED_ROWS, weight.rows);
  return Array.from({ length: count }, (_, index) => {
    readRows(weight, Math.floor((index * weight.rows) / count), bytes);
    return floatsOf(weight, bytes);
  });
}

/** Rounded up to what the matrix unit holds of it: see `rangeFor`. */
function exactScale(scale: number): number {
  const unit = rangeFor(scale) / 2 ** SCALE_BITS;
  return Math.ceil(scale / unit) * unit;
}

function rowsOf(weight: Weight, slab: Uint8Array): Float32Array[] {
  const [values, { columns }] = [floatsOf(weight, slab), weight];
  return Array.from({ length: values.length / columns }, (_, row) =>
    values.subarray(row * columns, (row + 1) * columns),
  );
}

/** Where the row has its largest magnitude, after a division by `divisors`. */
function peakIn(row: Float32Array, divisors: Float32Array): { column: number; size: number } {
  let [column, size] = [0, 0];
  for (let at = 0; at < row.length; at++) {
    const own = Math.abs(row[at]) / divisors[at];
    if (own > size) [column, size] = [at, own];
  }
  return { column, size };
}

/** The codes and the scales of the rows over `divisors`, each followed by its `repeated` columns again. */
function round(
  rows: readonly Float32Array[],
  divisors: Float32Array,
  leastScale: number,
  repeated: readonly number[] = [],
): ArrayBufferView[] {
  const width = divisors.length + repeated.length;
  const [codes, scales] = [new Int8Array(rows.length * width), new Float32Array(rows.length)];
  for (const [index, row] of rows.entries()) {
    const scale = exactScale(Math.max(peakIn(row, divisors).size / LARGEST_CODE, leastScale));
    const own = codes.subarray(index * width, (index + 1) * width);
    for (let at = 0; at < row.length; at++) own[at] = Math.floor(row[at] / divisors[at] / scale + 0.5);
    // Each copy takes its share of what the others miss, or all would be off to the same side.
    const due = new Map(
      repeated.map((column) => [column, { rest: row[column] / scale - own[column], copies: divisors[column] - 1 }]),
    );
    for (const [at, column] of repeated.entries()) {
      const left = due.get(column) as { rest: number; copies: number };
      own[row.length + at] = Math.round(left.rest / left.copies--);
      left.rest -= own[row.length + at];
    }
    scales[index] = scale;
  }
  return [codes, scales];
}

/** `extra` follows the codes and the scales, and is written once. */
function packing(
  weight: Weight,
  divisors: Float32Array,
  leastScale: number,
  extra: ArrayBufferView,
  repeated?: readonly number[],
) {
  const extras = [extra];
  return (slab: Uint8Array) => [...round(rowsOf(weight, slab), divisors, leastScale, repeated), ...extras.splice(0)];
}

/** The third array has a factor for each column of the input, which undoes that of the weight's. */
export function asDampedChannels(weight: Weight, levels: Float32Array, leastScale: number): Packer {
  const start = () => {
    const damping = dampingFor(sampledRows(weight), levels);
    const factors = Uint16Array.from(damping, encoderFor({ type: 'u16', range: DAMPING_RANGE }));
    return packing(weight, damping, leastScale, factors);
  };
  return { start, settings: levels };
}

/** Shares the largest values out among `count` more columns. The third array says which of the input's those repeat. */
export function asSpreadChannels(weight: Weight, count: number, leastScale: number): Packer {
  const start = () => {
    const copies = new Float32Array(weight.columns).fill(1);
    const worstOf = (rows: readonly Float32Array[]) =>
      rows.map((row) => ({ row, ...peakIn(row, copies) })).sort((a, b) => b.size - a.size);
    let rows: Float32Array[] = [];
    for (const slab of slabsOf(weight)) {
      rows = worstOf([...rows, ...rowsOf(weight, slab)])
        .slice(0, count)
        .map(({ row }) => row);
    }
    const repeated = Array.from({ length: count }, () => {
      const [{ column }] = worstOf(rows);
      copies[column]++;
      return column;
    });
    return packing(weight, copies, leastScale, Int32Array.from(repeated), repeated);
  };
  return { start };
}
