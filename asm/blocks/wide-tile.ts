/** The prefill kernel: an unpacked block of some strips times three tokens or four. Each load feeds several products. */
import { fence, joined, unrolled } from '../fence';
import { ARM64, DOT32, loadWords, MUL16, zero } from '../simd';
import { TOKEN_TOTALS } from '../strips';
import { activationBytes } from './activations';
import { BlockType, bitsOf, blockColumns, steps } from './block-type';
import { addScaled, addStep, factorOf, inHalves, signsUnderQuad, start, underQuad } from './sums';

/** As many as leave registers for the operands. Strips c and d exist on arm64 only. */
export const WIDE_STRIPS: usize = ARM64 ? 4 : 2;

// The scratch memory is rows of one vector a strip: four of factors, four of the tokens' first halves, one a step.
const ROW: usize = 16 * WIDE_STRIPS;
const HALVES: usize = 4 * ROW;
const QUADS: usize = 8 * ROW;
export const UNPACKED_BYTES: usize = QUADS + 16 * ROW;

/** Writes one strip's column of the scratch memory. */
export function unpack<T extends BlockType>(block: usize, header: usize, target: usize): void {
  const type = changetype<T>(block);
  for (let n = 0; n < unrolled(4); n++) {
    if (n < type.factors()) v128.store(target + n * ROW, factorOf<T>(block, n, header));
  }
  for (let n = 0; n < unrolled(4); n++) {
    if (4 * n === steps<T>()) break;
    // All four before any is stored, as they share their loads.
    const first = type.quad(4 * n);
    const second = type.quad(4 * n + 1);
    const third = type.quad(4 * n + 2);
    const fourth = type.quad(4 * n + 3);
    v128.store(target + QUADS + 4 * n * ROW, first);
    v128.store(target + QUADS + (4 * n + 1) * ROW, second);
    v128.store(target + QUADS + (4 * n + 2) * ROW, third);
    v128.store(target + QUADS + (4 * n + 3) * ROW, fourth);
  }
}

function factor<T extends BlockType>(column: usize, n: i32): v128 {
  return n < changetype<T>(0).factors() ? v128.load(column + n * ROW) : zero();
}

/** Sets the first halves of token `n` aside. */
function keepHalves(a: v128, b: v128, c: v128, d: v128, unpacked: usize, n: i32): void {
  const row = unpacked + HALVES + n * ROW;
  v128.store(row, a);
  v128.store(row + 16, b);
  if (ARM64) v128.store(row + 32, c);
  if (ARM64) v128.store(row + 48, d);
}

// biome-ignore format: the sum, the weights, then the token
function finished<T extends BlockType>(
  total: usize, sums: v128,
  column: usize,
  n: i32, token: v128, words: usize,
): v128 {
  return addScaled<T>(
    v128.load(total), sums, inHalves<T>() ? v128.load(column + HALVES + n * ROW) : zero(), factor<T>(column, 0),
    factor<T>(column, 1), factor<T>(column, 2), factor<T>(column, 3), token, words,
  );
}

/** Adds the sums of token `n` to its totals. */
// biome-ignore format: a tile reads best as a table
function finish<T extends BlockType>(
  a: v128, b: v128, c: v128, d: v128, unpacked: usize, n: i32, words: usize, totals: usize,
): void {
  const token = loadWords(words);
  const to = totals + n * TOKEN_TOTALS;
  // Four at once hide each other's latencies, if their factors fit the registers beside the other tokens' sums.
  const together = ARM64 && changetype<T>(0).factors() === 1 && n > 0;
  const totalA = finished<T>(to, a, unpacked, n, token, words);
  if (!ARM64) v128.store(to, totalA);
  const totalB = finished<T>(to + 16, b, unpacked + 16, n, token, words);
  if (ARM64 && !together) {
    fence(words, v128.xor(totalA, totalB));
    v128.store(to, totalA);
  }
  if (!together) v128.store(to + 16, totalB);
  if (!ARM64) return;
  const totalC = finished<T>(to + 32, c, unpacked + 32, n, token, words);
  const totalD = finished<T>(to + 48, d, unpacked + 48, n, token, words);
  fence(words, together ? joined(zero(), totalA, totalB, totalC, totalD) : v128.xor(totalC, totalD));
  if (together) { v128.store(to, totalA); v128.store(to + 16, totalB); }
  v128.store(to + 32, totalC); v128.store(to + 48, totalD);
}

/** Without `SDOT`, a product of whole bytes needs a register before it is added, so the tokens take turns. */
function endToken<T extends BlockType>(pointer: usize, a: v128, b: v128, c: v128, d: v128): void {
  if (VARIANT !== DOT32 && bitsOf<T>() === 8) fence(pointer, ARM64 ? joined(zero(), a, b, c, d) : v128.xor(a, b));
}

// biome-ignore format: a tile reads best as a table
export function addWideTile<T extends BlockType>(four: bool, unpacked: usize, input: usize, totals: usize): void {
  const next = activationBytes(bitsOf<T>());
  const words0 = input + blockColumns<T>(); const words1 = words0 + next;
  const words2 = words1 + next; const words3 = four ? words2 + next : words0;
  let a0 = start<T>(loadWords(words0), words0, false); let b0 = a0; let c0 = a0; let d0 = a0;
  let a1 = start<T>(loadWords(words1), words1, false); let b1 = a1; let c1 = a1; let d1 = a1;
  let a2 = start<T>(loadWords(words2), words2, false); let b2 = a2; let c2 = a2; let d2 = a2;
  let a3 = start<T>(loadWords(words3), words3, false); let b3 = a3; let c3 = a3; let d3 = a3;
  let quads = unpacked + QUADS;
  let at = input;
  do {
    if (inHalves<T>() && at === input + blockColumns<T>() / 2) {
      keepHalves(a0, b0, c0, d0, unpacked, 0); keepHalves(a1, b1, c1, d1, unpacked, 1);
      keepHalves(a2, b2, c2, d2, unpacked, 2); if (four) keepHalves(a3, b3, c3, d3, unpacked, 3);
      a0 = b0 = c0 = d0 = start<T>(loadWords(words0), words0, true);
      a1 = b1 = c1 = d1 = start<T>(loadWords(words1), words1, true);
      a2 = b2 = c2 = d2 = start<T>(loadWords(words2), words2, true);
      a3 = b3 = c3 = d3 = start<T>(loadWords(words3), words3, true);
    }
    const at1 = at + next; const at2 = at1 + next; const at3 = four ? at2 + next : at;
    // Registers are left for two tokens' words. The others are loaded at each step.
    const four0 = loadWords(at); const four1 = loadWords(at1);
    for (let word = 0; word < unrolled(4); word++) {
      const a = v128.load(quads); const b = v128.load(quads + 16);
      const c = ARM64 ? v128.load(quads + 32) : a; const d = ARM64 ? v128.load(quads + 48) : a;
      let x = underQuad(VARIANT === MUL16 ? loadWords(at) : four0, at, word); let signs = signsUnderQuad<T>(at, word);
      a0 = addStep<T>(a0, a, x, signs); b0 = addStep<T>(b0, b, x, signs); c0 = addStep<T>(c0, c, x, signs); d0 = addStep<T>(d0, d, x, signs);
      endToken<T>(at, a0, b0, c0, d0);
      x = underQuad(VARIANT === MUL16 ? loadWords(at1) : four1, at1, word); signs = signsUnderQuad<T>(at1, word);
      a1 = addStep<T>(a1, a, x, signs); b1 = addStep<T>(b1, b, x, signs); c1 = addStep<T>(c1, c, x, signs); d1 = addStep<T>(d1, d, x, signs);
      endToken<T>(at, a1, b1, c1, d1);
      x = underQuad(loadWords(at2), at2, word); signs = signsUnderQuad<T>(at2, word);
      a2 = addStep<T>(a2, a, x, signs); b2 = addStep<T>(b2, b, x, signs); c2 = addStep<T>(c2, c, x, signs); d2 = addStep<T>(d2, d, x, signs);
      if (four) {
        endToken<T>(at, a2, b2, c2, d2);
        x = underQuad(loadWords(at3), at3, word); signs = signsUnderQuad<T>(at3, word);
        a3 = addStep<T>(a3, a, x, signs); b3 = addStep<T>(b3, b, x, signs); c3 = addStep<T>(c3, c, x, signs); d3 = addStep<T>(d3, d, x, signs);
      }
      quads += ROW;
      const near = joined(joined(zero(), a0, b0, a1, b1), a2, b2, four ? a3 : zero(), four ? b3 : zero());
      if (word < 3) fence(at, ARM64 ? joined(joined(near, c0, d0, c1, d1), c2, d2, four ? c3 : zero(), four ? d3 : zero()) : near);
    }
    at += 16;
  } while (at < words0);
  finish<T>(a0, b0, c0, d0, unpacked, 0, words0, totals);
  finish<T>(a1, b1, c1, d1, unpacked, 1, words1, totals);
  finish<T>(a2, b2, c2, d2, unpacked, 2, words2, totals);
  if (four) finish<T>(a3, b3, c3, d3, unpacked, 3, words3, totals);
}
