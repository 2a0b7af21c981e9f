// Runs under qemu: our-kernels.mjs VARIANT PATTERN. Each case whose name matches is one window.
import '../../../dist/agent/backend/cpu/unchecked-kernels.js';
import { ACTIVATION_FORMS } from '../../../dist/agent/backend/cpu/activations.js';
import { compileKernels, createMemory, instantiateKernels } from '../../../dist/agent/backend/cpu/kernels.js';
import { ACTIVATIONS } from '../../../dist/agent/model/ops.js';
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

/** `count` queries, two to a row, on one KV head of Qwen3-0.6B. The unit is the same. */
function attention(name, int8, count, depth) {
  const [size, end] = [128, depth - count / 2 + 1];
  const run = () =>
    kernels.attention(int8, A, depth + 64, size, B, C, 8 * size, 2, 0, count, end, 1, depth, 0.1, SCRATCH);
  return [name, (2 * count * depth * size) / 16, run];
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
  ['norm', WIDTH / 16, () => kernels.norm(A, B, WIDTH, COLUMNS, 0, C, 0, 1e-6)],
  ['SiLU gate', WIDTH / 16, () => kernels.activate(ACTIVATIONS.indexOf('silu'), A, B, C, WIDTH)],
  ['RoPE', WIDTH / 16, () => kernels.rope(A, WIDTH, 128, B, C, 64, 0, 1, 5, 5, 5, SCRATCH)],
  ['top-k', WIDTH / 16, () => kernels.topK(A, WIDTH, 1, B, C)],
  ...['f16', 'int8'].flatMap((type, int8) => [
    attention(`attention ${type} decode`, int8, 2, 512),
    attention(`attention ${type} prefill`, int8, 16, 128),
  ]),
];

for (const [name, units, run] of CASES.filter(([name]) => new RegExp(pattern).test(name))) {
  // The first call compiles.
  run();
  openWindow(name, units);
  run();
  closeWindow();
}
