/** Runs one layer at a time on whole windows of text, so that measuring a model takes the memory of one layer. */
import type { Backend } from '../../backend/backend.js';
import { defineLayer, outputOf } from '../../model/layer.js';
import type { Layer } from '../../model/ops.js';

/** A window of text on its way through the model. */
export interface Stream {
  readonly tokens: Int32Array;
  /** One row per token: what the last layer gave. */
  readonly values: Float32Array;
}

/** Each stream starts at position 0, so none sees another's state. */
export async function runLayer(backend: Backend, layer: Layer, streams: readonly Stream[]): Promise<Stream[]> {
  await backend.load(layer);
  const results: Stream[] = [];
  for (const { tokens, values } of streams) {
    const rows = tokens.map((_, row) => row);
    const slots = new Int32Array(tokens.length);
    const request = { first: layer.id, last: layer.id, slots, positions: rows, tokens, input: values, outputs: rows };
    results.push({ tokens, values: (await backend.run(request)).output });
  }
  await backend.drop(layer.id);
  return results;
}

/** The layer up to the last of its first `count` ops that writes `value`, which becomes its result. */
export function cutShort(layer: Layer, count: number, value: string): Layer {
  const last = layer.ops.slice(0, count).findLastIndex((op) => outputOf(op) === value);
  return defineLayer(layer.id, layer.name, layer.inputWidth, layer.ops.slice(0, last + 1));
}

/** The mean square of each column. */
export function columnPower(streams: readonly Stream[], width: number): Float32Array {
  const sums = new Float64Array(width);
  let rows = 0;
  for (const { values } of streams) {
    for (let start = 0; start < values.length; start += width, rows++) {
      for (let column = 0; column < width; column++) sums[column] += values[start + column] ** 2;
    }
  }
  return Float32Array.from(sums, (sum) => sum / rows);
}

/** The mean over rows of `measure`, which is given the same row of both streams. */
export function meanByRow(exact: Stream, other: Stream, measure: (a: Float32Array, b: Float32Array) => number): number {
  const rows = exact.tokens.length;
  const width = exact.values.length / rows;
  let sum = 0;
  for (let start = 0; start < exact.values.length; start += width) {
    sum += measure(exact.values.subarray(start, start + width), other.values.subarray(start, start + width));
  }
  return sum / rows;
}

/** Squared error against the row's own size, since the next layer normalizes it. */
export function relativeError(exact: Float32Array, other: Float32Array): number {
  let error = 0;
  let size = Number.MIN_VALUE;
  for (let i = 0; i < exact.length; i++) {
    error += (exact[i] - other[i]) ** 2;
    size += exact[i] ** 2;
  }
  return error / size;
}
