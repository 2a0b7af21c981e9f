/** The decode kernel: four strips times one token, or two times two. Weights are unpacked as they are used. */
import { fence, joined, unrolled } from '../fence';
import { ARM64, loadWords, MUL16, zero } from '../simd';
import { TOKEN_TOTALS } from '../strips';
import { activationBytes } from './activations';
import { BlockType, bitsOf, blockColumns, steps } from './block-type';
import { blocksIn, blocksPerHeader } from './layout';
import { addScaled, addStep, factorOf, inHalves, signsUnderQuad, start, underQuad } from './sums';

/** Steps whose operands fit the registers. */
function stretch<T extends BlockType>(two: bool): i32 {
  if (ARM64) return VARIANT === MUL16 && bitsOf<T>() === 8 ? 2 : 4;
  return two || bitsOf<T>() === 4 || bitsOf<T>() === 6 ? 2 : 1;
}

/** arm64 has registers for the totals. x86 keeps them at `place`. */
// biome-ignore format: the sum, the weights, then the token
function finish<T extends BlockType>(
  total: v128, place: usize, sums: v128, half: v128,
  block: usize, header: usize,
  token: v128, words: usize,
): v128 {
  const next = addScaled<T>(
    ARM64 ? total : v128.load(place), sums, half, factorOf<T>(block, 0, header), factorOf<T>(block, 1, header),
    factorOf<T>(block, 2, header), factorOf<T>(block, 3, header), token, words,
  );
  if (!ARM64) v128.store(place, next);
  return ARM64 ? next : total;
}

/** The strips lie `apart`. Sums c and d belong to the third and fourth strip, or with `two` to the second token. */
// biome-ignore format: a tile reads best as a table
export function addNarrowTiles<T extends BlockType>(
  two: bool, strip: usize, apart: usize, columns: usize, input: usize, inputStride: usize, totals: usize,
): void {
  const type = changetype<T>(0);
  const far = two ? 0 : 2 * apart;
  const next = two ? activationBytes(bitsOf<T>()) : 0;
  const farTotals = totals + (two ? TOKEN_TOTALS : 32);
  const end = input + blocksIn<T>(columns) * inputStride;
  let totalA = zero(); let totalB = zero(); let totalC = zero(); let totalD = zero();
  let block = strip;
  let at = input;
  // V8 hoists constants only out of loops that test at the bottom.
  do {
    const header = block;
    const last = at + blocksPerHeader<T>(columns) * inputStride;
    block += type.headerBytes();
    do {
      const blockB = block + apart; const blockC = block + far; const blockD = blockB + far;
      const words = at + blockColumns<T>();
      const token = loadWords(words); const other = two ? loadWords(words + next) : token;
      let a = start<T>(token, words, false); let b = a;
      let c = two ? start<T>(other, words + next, false) : a; let d = c;
      let halfA = a; let halfB = a; let halfC = a; let halfD = a;
      for (let step = 0; step < unrolled(16); step++) {
        if (step === steps<T>()) break;
        if (inHalves<T>() && step === steps<T>() / 2) {
          halfA = a; halfB = b; halfC = c; halfD = d;
          a = b = start<T>(token, words, true);
          c = d = two ? start<T>(other, words + next, true) : a;
        }
        const four = at + (step >> 2) * 16;
        const x = underQuad(loadWords(four), four, step & 3);
        const y = two ? underQuad(loadWords(four + next), four + next, step & 3) : x;
        const xSigns = signsUnderQuad<T>(four, step & 3);
        const ySigns = two ? signsUnderQuad<T>(four + next, step & 3) : xSigns;
        const quadA = changetype<T>(block).quad(step); const quadB = changetype<T>(blockB).quad(step);
        a = addStep<T>(a, quadA, x, xSigns);
        b = addStep<T>(b, quadB, x, xSigns);
        // Q6_K's last quad takes three vectors of each strip, and x86 has room for two strips'.
        fence(!ARM64 && !two && bitsOf<T>() === 6 && (step & 3) === 3 ? at : 1, v128.xor(a, b));
        c = addStep<T>(c, two ? quadA : changetype<T>(blockC).quad(step), y, ySigns);
        d = addStep<T>(d, two ? quadB : changetype<T>(blockD).quad(step), y, ySigns);
        fence((step + 1) % stretch<T>(two) === 0 ? at : 1, joined(zero(), a, b, c, d));
      }
      totalA = finish<T>(totalA, totals, a, halfA, block, header, token, words);
      totalB = finish<T>(totalB, totals + 16, b, halfB, blockB, header + apart, token, words);
      totalC = finish<T>(totalC, farTotals, c, halfC, blockC, header + far, other, words + next);
      totalD = finish<T>(totalD, farTotals + 16, d, halfD, blockD, header + far + apart, other, words + next);
      if (ARM64) fence(at, joined(zero(), totalA, totalB, totalC, totalD));
      block += type.blockBytes();
      at += inputStride;
    } while (at < last);
  } while (type.hasSuperBlocks() && at < end);
  if (!ARM64) return;
  v128.store(totals, totalA); v128.store(totals + 16, totalB);
  v128.store(farTotals, totalC); v128.store(farTotals + 16, totalD);
}
