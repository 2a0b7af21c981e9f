/** How much error each type leaves in a tensor, from a sample of its rows. */
import { type SourceTensor, valuesOf } from '../../model/convert/source.js';
import { valueCount } from '../../model/gguf/format.js';
import { dequantize } from '../../model/quant/dequantize.js';
import { quantize } from '../../model/quant/quantize.js';
import { storedBytes, type WeightType } from '../../model/weight-types.js';

const SAMPLE_VALUES = 1 << 15;
const MIN_SAMPLE_ROWS = 16;
/** A column that the calibration text left quiet may matter elsewhere, so it keeps this share of a typical weight. */
const IMPORTANCE_FLOOR = 0.1;

export function dampened(importance: Float32Array): Float32Array {
  const typical = importance.toSorted()[importance.length >> 1] || 1;
  return importance.map((power) => power / typical + IMPORTANCE_FLOOR);
}

/** Evenly spaced rows, one after the other. */
export async function sampleRows(tensor: SourceTensor): Promise<Float32Array> {
  const [columns] = tensor.shape;
  const rows = valueCount(tensor.shape.slice(1));
  // Odd, so that it does not keep to one place in every head.
  const stride = Math.floor(rows / Math.max(MIN_SAMPLE_ROWS, SAMPLE_VALUES / columns)) | 1;
  const sample = new Float32Array(Math.ceil(rows / stride) * columns);
  let row = 0;
  for await (const values of valuesOf(tensor)) {
    for (let start = 0; start < values.length; start += columns, row++) {
      if (row % stride === 0) sample.set(values.subarray(start, start + columns), (row / stride) * columns);
    }
  }
  return sample;
}

/** The squared error of the products, up to a factor that is the same for every type. */
export function roundingError(type: WeightType, rows: Float32Array, importance: Float32Array, search: boolean): number {
  const stored = new Uint8Array(storedBytes(type, rows.length));
  const restored = new Float32Array(rows.length);
  quantize(type, rows, stored, search ? importance : undefined);
  dequantize(type, stored, restored);
  let error = 0;
  for (let i = 0; i < rows.length; i++) error += importance[i % importance.length] * (rows[i] - restored[i]) ** 2;
  return error;
}
