/** Picks the kernel variant for this processor: the fastest of those that get a known product right. */
import { dequantize } from '../../model/quant/dequantize.js';
import { storedBytes, WEIGHT_TYPES, type WeightType } from '../../model/weight-types.js';
import { ACTIVATION_FORMS } from './activations.js';
import { GROUP } from './formats.js';
import { clock } from './jobs.js';
import { createMemory, instantiateKernels, type Kernels } from './kernels.js';
import type { Variant } from './variants.js';

const COLUMNS = 1024;
const [SOURCE, PACKED, INPUT, PREPARED, OUTPUT, SCRATCH, END] = [1, 2, 3, 4, 5, 6, 7].map((n) => n * 32768);
const ROUNDS = 9;
const PRODUCTS_PER_ROUND = 50;

function multiply(kernels: Kernels, type: WeightType): void {
  kernels.matmul(WEIGHT_TYPES[type].id, PACKED, GROUP, COLUMNS, PREPARED, 1, OUTPUT, 0, 0, 0, SCRATCH);
}

/** Scales of 1 and whole activations make the product exact, and every byte value occurs among the weights. */
function multipliesRight(kernels: Kernels, buffer: ArrayBufferLike, type: 'Q4_0' | 'Q8_0'): boolean {
  const rowBytes = storedBytes(type, COLUMNS);
  const source = new Uint8Array(buffer, SOURCE, GROUP * rowBytes);
  for (let at = 0; at < source.length; at++) source[at] = at * 151 + (at >> 8);
  for (let at = 0; at < source.length; at += WEIGHT_TYPES[type].blockBytes) source.set([0x00, 0x3c], at);
  const input = new Float32Array(buffer, INPUT, COLUMNS);
  for (let at = 0; at < COLUMNS; at++) input[at] = at % 32 === 0 ? -127 : ((at * 73) % 255) - 127;

  kernels.repack(WEIGHT_TYPES[type].id, SOURCE, rowBytes, COLUMNS, PACKED);
  ACTIVATION_FORMS[type].prepare(kernels, INPUT, COLUMNS, PREPARED, 0, 1);
  multiply(kernels, type);
  const weights = new Float32Array(COLUMNS);
  return new Float32Array(buffer, OUTPUT, GROUP).every((sum, row) => {
    dequantize(type, source.subarray(row * rowBytes, (row + 1) * rowBytes), weights);
    return sum === weights.reduce((expected, weight, at) => expected + weight * input[at], 0);
  });
}

/** Undefined when none computes correctly. `plain` is never the fastest, so it is tried last and not timed. */
export function chooseVariant(modules: ReadonlyMap<Variant, WebAssembly.Module>): Variant | undefined {
  const memory = createMemory(END);
  const all = [...modules].map(([variant, module]) => ({
    variant,
    kernels: instantiateKernels(module, memory),
    best: Infinity,
  }));
  const works = ({ kernels }: { kernels: Kernels }): boolean =>
    multipliesRight(kernels, memory.buffer, 'Q8_0') && multipliesRight(kernels, memory.buffer, 'Q4_0');
  const relaxed = all.filter((each) => each.variant !== 'plain' && works(each));
  if (relaxed.length === 0) return all.find((each) => each.variant === 'plain' && works(each))?.variant;
  // Short rounds in turn, and the best of each, so that a busy neighbour does not decide.
  for (let round = 0; round < ROUNDS; round++) {
    for (const candidate of relaxed) {
      const start = clock();
      for (let count = 0; count < PRODUCTS_PER_ROUND; count++) multiply(candidate.kernels, 'Q4_0');
      candidate.best = Math.min(candidate.best, clock() - start);
    }
  }
  return relaxed.sort((a, b) => a.best - b.best)[0].variant;
}
