/** A weight of any type in the forms that a graph of floats takes. */
import type { Weight } from '../../../../agent/model/ops.js';
import { dequantize } from '../../../../agent/model/quant/dequantize.js';
import { quantize } from '../../../../agent/model/quant/quantize.js';
import { storedBytes, WEIGHT_TYPES, type WeightType } from '../../../../agent/model/weight-types.js';
import type { Packer } from './onnx.js';

export const BLOCK_VALUES = 32;

const SCALE_BYTES = 2;

export function floatsOf({ type, columns }: Weight, rows: Uint8Array): Float32Array {
  const values = new Float32Array((rows.length / storedBytes(type, columns)) * columns);
  dequantize(type, rows, values);
  return values;
}

function converted(weight: Weight, rows: Uint8Array, type: WeightType): Uint8Array {
  if (weight.type === type) return rows;
  const values = floatsOf(weight, rows);
  const bytes = new Uint8Array(storedBytes(type, values.length));
  quantize(type, values, bytes);
  return bytes;
}

/** Q4_0 has values i and i + 16 in a byte, where ONNX has 2i and 2i + 1. Both take 8 for zero. */
function copyNibbles(from: Uint8Array, start: number, to: Uint8Array, at: number): void {
  for (let i = 0; i < 8; i++) {
    const even = from[start + 2 * i];
    const odd = from[start + 2 * i + 1];
    to[at + i] = (even & 0x0f) | (odd << 4);
    to[at + 8 + i] = (even >> 4) | (odd & 0xf0);
  }
}

/** Q8_0 is signed, where ONNX takes 128 for zero. */
function copyBytes(from: Uint8Array, start: number, to: Uint8Array, at: number): void {
  for (let i = 0; i < BLOCK_VALUES; i++) to[at + i] = from[start + i] ^ 0x80;
}

export function asHalves(weight: Weight): Packer {
  return { start: () => (rows) => [converted(weight, rows, 'F16')] };
}

/** The codes and the scales of `type`'s blocks, in two arrays. */
export function asBlocks(weight: Weight, type: 'Q4_0' | 'Q8_0'): Packer {
  const { blockBytes } = WEIGHT_TYPES[type];
  const codeBytes = blockBytes - SCALE_BYTES;
  const copyCodes = type === 'Q4_0' ? copyNibbles : copyBytes;
  const pack = (rows: Uint8Array): Uint8Array[] => {
    const slab = converted(weight, rows, type);
    const blocks = slab.length / blockBytes;
    const [codes, scales] = [new Uint8Array(blocks * codeBytes), new Uint8Array(blocks * SCALE_BYTES)];
    for (let block = 0; block < blocks; block++) {
      scales[SCALE_BYTES * block] = slab[block * blockBytes];
      scales[SCALE_BYTES * block + 1] = slab[block * blockBytes + 1];
      copyCodes(slab, block * blockBytes + SCALE_BYTES, codes, block * codeBytes);
    }
    return [codes, scales];
  };
  return { start: () => pack };
}
