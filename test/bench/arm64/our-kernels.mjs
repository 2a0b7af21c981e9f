// Runs under qemu: our-kernels.mjs VARIANT PATTERN. Each case whose name matches is one window.
import '../../../dist/agent/backend/cpu/unchecked-kernels.js';
import { ACTIVATION_FORMS } from '../../../dist/agent/backend/cpu/activations.js';
import { compileKernels, createMemory, instantiateKernels } from '../../../dist/agent/backend/cpu/kernels.js';
import { WEIGHT_TYPES } from '../../../dist/agent/model/weight-types.js';
import { closeWindow, openWindow } from './window.mjs';

const [variant, pattern] = process.argv.slice(2);
/** Regions of 4 MiB, all zero. */
const [A, B, C, SCRATCH, END] = [1, 2, 3, 4, 5].map((n) => n * 2 ** 22);
const kernels = instantiateKernels(compileKernels(variant), createMemory(END));

/** The width of Qwen3-0.6B. rival-kernels.c has the same shapes. */
const COLUMNS = 1024;
/** Values of a row-wise step: enough to outweigh the JavaScript around the call. */
const WIDTH = 16384;

/** The unit is 16 multiply-adds, the work of one SDOT. */
function product(name, id, rows, tokens) {
  const run = () => kernels.matmul(id, A, rows, COLUMNS, B, tokens, C, 4 * rows, 0, 0, SCRATCH);
  return [name, (rows * COLUMNS * tokens) / 16, run];
}

/** Each is a name, its units of work, and a call. */
const CASES = [
  ...Object.entries(WEIGHT_TYPES).flatMap(([type, { id }]) => [
    product(`${type} decode`, id, 64, 1),
    product(`${type} prefill`, id, 16, 32),
  ]),
  ...['Q4_0', 'Q8_0', 'Q6_K'].map((type) => [
    `quantize for ${type}`,
    WIDTH / 16,
    () => ACTIVATION_FORMS[type].prepare(kernels, A, WIDTH, B, 0, 1),
  ]),
];

for (const [name, units, run] of CASES.filter(([name]) => new RegExp(pattern).test(name))) {
  // The first call compiles.
  run();
  openWindow(name, units);
  run();
  closeWindow();
}
