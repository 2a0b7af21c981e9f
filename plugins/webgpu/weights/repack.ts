/** Rows as the file has them, to stripes. agent/model/quant/dequantize.ts describes each type's block. */
import { storedBytes, WEIGHT_TYPES, type WeightType } from '../../../agent/model/weight-types.js';
import { CELL, LAYOUTS, planesOf, STRIPE } from './layout.js';

const NIBBLES = 0x0f0f0f0f;
const LOW_BITS = 0x01010101;

/** A cell's words: its vectors from 0, then these. */
const [HIGH, SCALES, SUPER] = [8, 10, 11];

/** Reads cell `index` of the block at `at`. */
type CellReader = (file: DataView, at: number, index: number, cell: Int32Array) => void;

const word = (file: DataView, at: number) => file.getInt32(at, true);

function smallBlock(scaleBytes: 2 | 4, hasFifths: boolean): CellReader {
  return (file, at, _, cell) => {
    cell[SCALES] = word(file, at);
    const nibbles = at + scaleBytes + (hasFifths ? 4 : 0);
    for (let i = 0; i < 4; i++) cell[i] = word(file, nibbles + 4 * i);
    if (!hasFifths) return;
    const fifths = word(file, at + scaleBytes);
    cell[HIGH] = 0;
    // The product spreads four bits over four bytes.
    for (let i = 0; i < 8; i++) cell[HIGH] |= ((((fifths >>> (4 * i)) & 15) * 0x204081) & LOW_BITS) << i;
  };
}

/** From 32 bytes that hold the cell in their low or their high halves. */
function gatherNibbles(file: DataView, at: number, shift: number, cell: Int32Array): void {
  for (let i = 0; i < 4; i++) {
    cell[i] =
      ((word(file, at + 4 * i) >>> shift) & NIBBLES) | (((word(file, at + 16 + 4 * i) >>> shift) & NIBBLES) << 4);
  }
}

function sixBits(file: DataView, at: number, index: number, field: number): number {
  if (index < 4) return file.getUint8(at + 4 * field + index) & 63;
  const top = file.getUint8(at + 4 * field + index - 4) >> 6;
  return ((file.getUint8(at + 4 + index) >> (4 * field)) & 15) | (top << 4);
}

function kBlock(hasFifths: boolean): CellReader {
  return (file, at, index, cell) => {
    cell[SUPER] = word(file, at);
    cell[SCALES] = sixBits(file, at + 4, index, 0) | (sixBits(file, at + 4, index, 1) << 8);
    gatherNibbles(file, at + (hasFifths ? 48 : 16) + 32 * (index >> 1), 4 * (index & 1), cell);
    if (!hasFifths) return;
    cell[HIGH] = 0;
    for (let i = 0; i < 8; i++) cell[HIGH] |= ((word(file, at + 16 + 4 * i) >>> index) & LOW_BITS) << i;
  };
}

const READERS: Partial<Record<WeightType, CellReader>> = {
  Q4_0: smallBlock(2, false),
  Q4_1: smallBlock(4, false),
  Q5_0: smallBlock(2, true),
  Q5_1: smallBlock(4, true),
  IQ4_NL: smallBlock(2, false),
  Q4_K: kBlock(false),
  Q5_K: kBlock(true),
  Q8_0(file, at, _, cell) {
    cell[SCALES] = word(file, at);
    for (let i = 0; i < 8; i++) cell[i] = word(file, at + 2 + 4 * i) ^ 0x80808080;
  },
  Q6_K(file, at, index, cell) {
    const [run, quarter] = [index >> 2, index & 3];
    cell[SUPER] = file.getUint16(at + 208, true);
    cell[SCALES] = file.getUint16(at + 192 + 2 * index, true);
    gatherNibbles(file, at + 64 * run + 32 * (quarter & 1), 4 * (quarter >> 1), cell);
    cell[HIGH] = cell[HIGH + 1] = 0;
    for (let i = 0; i < 8; i++) {
      const pairs = (word(file, at + 128 + 32 * run + 4 * i) >>> (2 * quarter)) & (3 * LOW_BITS);
      cell[HIGH + (i >> 2)] |= pairs << (2 * (i & 3));
    }
  },
  IQ4_XS(file, at, index, cell) {
    const low = (file.getUint8(at + 4 + (index >> 1)) >> (4 * (index & 1))) & 15;
    cell[SUPER] = file.getUint16(at, true);
    cell[SCALES] = low + 16 * ((file.getUint16(at + 2, true) >> (2 * index)) & 3) - 32;
    for (let i = 0; i < 4; i++) cell[i] = word(file, at + 8 + 16 * index + 4 * i);
  },
};

export function stripeBytes(type: WeightType, columns: number): number {
  return 4 * planesOf(LAYOUTS[type]).end * Math.ceil(columns / CELL);
}

/** A row that ends within a cell is filled up with zeros. */
function repackFloats(type: WeightType, columns: number, rows: Uint8Array, stripe: Int32Array): void {
  const rowBytes = storedBytes(type, columns);
  const words = new Int32Array(stripe.length / STRIPE);
  for (let row = 0; row < STRIPE; row++) {
    new Uint8Array(words.buffer).set(rows.subarray(row * rowBytes, (row + 1) * rowBytes));
    for (let i = 0; i < words.length; i++) stripe[4 * ((i >> 2) * STRIPE + row) + (i & 3)] = words[i];
  }
}

function repackCodes(read: CellReader, type: WeightType, columns: number, rows: Uint8Array, stripe: Int32Array): void {
  const { vectors, highWords, scaleBytes, hasSupers } = LAYOUTS[type];
  const { high, scales, supers } = planesOf(LAYOUTS[type]);
  const [cells, rowBytes, { blockBytes }] = [columns / CELL, storedBytes(type, columns), WEIGHT_TYPES[type]];
  const file = new DataView(rows.buffer, rows.byteOffset, rows.byteLength);
  const halves = new Uint16Array(stripe.buffer, stripe.byteOffset, 2 * stripe.length);
  const cell = new Int32Array(SUPER + 1);
  for (let unit = 0; unit < cells; unit++) {
    const block = hasSupers ? unit >> 3 : unit;
    for (let row = 0; row < STRIPE; row++) {
      read(file, row * rowBytes + block * blockBytes, unit & 7, cell);
      for (let i = 0; i < 4 * vectors; i++)
        stripe[4 * ((unit * vectors + (i >> 2)) * STRIPE + row) + (i & 3)] = cell[i];
      for (let i = 0; i < highWords; i++) stripe[high * cells + (unit * highWords + i) * STRIPE + row] = cell[HIGH + i];
      if (scaleBytes === 2) halves[2 * scales * cells + unit * STRIPE + row] = cell[SCALES];
      else stripe[scales * cells + unit * STRIPE + row] = cell[SCALES];
      if (hasSupers) stripe[supers * cells + block * STRIPE + row] = cell[SUPER];
    }
  }
}

/** Fills one stripe from its 16 rows. */
export function repack(type: WeightType, columns: number, rows: Uint8Array, stripe: Int32Array): void {
  const read = READERS[type];
  if (read) repackCodes(read, type, columns, rows, stripe);
  else repackFloats(type, columns, rows, stripe);
}
