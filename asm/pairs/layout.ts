/** Where a 4-bit matrix's pairs lie once repacked, and the repacking. Rows come in multiples of 16. */
import { PASS_STRIPS, STRIP_ROWS, storeTransposed } from '../strips';
import { NIBBLE_BYTES, PairType, weave } from './pair-type';

export function pairBytes<T extends PairType>(): usize {
  return NIBBLE_BYTES + changetype<T>(0).scaleBytes();
}

export function pairsIn(columns: usize): usize {
  return (columns + 63) >> 6;
}

/** Pairs that one header serves. */
export function pairsPerHeader<T extends PairType>(columns: usize): usize {
  return changetype<T>(0).hasSuperBlocks() ? 4 : pairsIn(columns);
}

export function stripBytes<T extends PairType>(columns: usize): usize {
  const type = changetype<T>(0);
  return pairsIn(columns) * pairBytes<T>() + (type.hasSuperBlocks() ? columns >> 8 : 1) * type.headerBytes();
}

function woven<T extends PairType>(source: usize, pair: usize, late: bool): v128 {
  const type = changetype<T>(0);
  return weave(type.nibbles(source, pair, 0), type.nibbles(source, pair, 1), late);
}

function packHalf<T extends PairType>(source: usize, stride: usize, pair: usize, late: bool, target: usize): void {
  const later = source + 2 * stride;
  // biome-ignore format: the four rows
  storeTransposed(
    woven<T>(source, pair, late), woven<T>(source + stride, pair, late),
    woven<T>(later, pair, late), woven<T>(later + stride, pair, late), target,
  );
}

/** Repacks 16 rows of a file, `stride` bytes apart. Half a pair reads one block past its row, and scales it by zero. */
export function repackPairs<T extends PairType>(rows: usize, stride: usize, columns: usize, target: usize): void {
  const type = changetype<T>(0);
  let at = target;
  let header = target;
  for (let n: usize = 0; n < PASS_STRIPS; n++) {
    for (let pair: usize = 0; pair < pairsIn(columns); pair++) {
      const source = type.source(rows + n * STRIP_ROWS * stride, pair);
      if (type.hasSuperBlocks() ? (pair & 3) === 0 : pair === 0) {
        header = at;
        type.packHeader(source, stride, columns >> 5, header);
        at += type.headerBytes();
      }
      packHalf<T>(source, stride, pair, false, at);
      packHalf<T>(source, stride, pair, true, at + 64);
      changetype<T>(at + NIBBLE_BYTES).packScales(source, stride, pair, (pair << 6) + 32 < columns, header);
      at += pairBytes<T>();
    }
  }
}
