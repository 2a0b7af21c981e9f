/** The exports of asm/index.ts, and how to compile and instantiate them. Every number but a count is an address. */
import { readFileSync } from 'node:fs';
import { setFlagsFromString } from 'node:v8';
import { instantiateSync } from '@assemblyscript/loader';
import { packagePath } from '../../util/package-path.js';
import type { Variant } from './variants.js';

// biome-ignore format: one signature a line
export type Kernels = {
  repack(type: number, source: number, stride: number, columns: number, target: number): void;
  quantizePairs(input: number, columns: number, output: number, stride: number): void;
  quantizeBlocks(input: number, columns: number, output: number, token: number, tokens: number, weightBits: number, sumFactor: number): void;
  scale(input: number, output: number, count: number, factor: number): void;
  matmul(type: number, weights: number, rows: number, columns: number, input: number, tokens: number, output: number, stride: number, bias: number, accumulate: number, scratch: number): void;
  norm(input: number, output: number, count: number, size: number, centres: number, gain: number, bias: number, epsilon: number): void;
  activate(activation: number, gates: number, input: number, output: number, count: number): void;
  add(input: number, addend: number, bias: number, output: number, count: number, scale: number): void;
  rope(values: number, count: number, headSize: number, frequencies: number, axes: number, pairs: number, adjacent: number, magnitude: number, p0: number, p1: number, p2: number, table: number): void;
  writeCache(int8: number, cache: number, capacity: number, headSize: number, position: number, key: number, value: number, scratch: number): void;
  saveCache(int8: number, cache: number, capacity: number, headSize: number, position: number, halves: number): void;
  restoreCache(int8: number, cache: number, capacity: number, headSize: number, position: number, halves: number): void;
  attention(int8: number, cache: number, capacity: number, headSize: number, queries: number, output: number, rowStride: number, group: number, first: number, count: number, end: number, causal: number, window: number, scale: number, scratch: number): void;
  topK(row: number, width: number, count: number, values: number, ids: number): void;
  conv(input: number, output: number, channels: number, kernel: number, history: number, taps: number, stride: number, silu: number): void;
  delta(query: number, key: number, value: number, output: number, state: number, size: number, decay: number, beta: number, epsilon: number, scratch: number): void;
};

export const PAGE_BYTES = 65536;
/** The kernels are compiled on the promise that the lowest addresses are unused. */
export const FIRST_ADDRESS = 4096;

function configureCompiler(): void {
  const major = Number.parseInt(process.versions.node, 10);
  if (major < 22) setFlagsFromString('--experimental-wasm-relaxed-simd');
  // The baseline compiler is slow, and Node 20's gets a relaxed dot product wrong.
  setFlagsFromString('--no-liftoff');
  // Node 26 aborts when it inlines without the baseline compiler's feedback. The build has inlined already.
  // Node 22 has no such flag, and would say so on stderr.
  if (major >= 24) setFlagsFromString('--no-wasm-inlining');
  // A model uses few of the weight types.
  setFlagsFromString('--wasm-lazy-compilation');
  // The loops are unrolled by hand; more of it spills registers.
  setFlagsFromString('--no-wasm-loop-unrolling');
  // In-order cores stall on a load that is used at once. V8 builds its own built-ins with this flag.
  if (process.arch === 'arm64') setFlagsFromString('--turbo-instruction-scheduling');
}

const compiled = new Map<Variant, WebAssembly.Module>();

/** Once for the process. Undefined when this runtime or processor lacks the variant's instructions. */
export function compileKernels(variant: Variant): WebAssembly.Module | undefined {
  if (compiled.has(variant)) return compiled.get(variant);
  configureCompiler();
  try {
    compiled.set(variant, new WebAssembly.Module(readFileSync(packagePath(`dist/asm/kernels-${variant}.wasm`))));
  } catch (error) {
    if (!(error instanceof WebAssembly.CompileError)) throw error;
  }
  return compiled.get(variant);
}

export function createMemory(bytes: number): WebAssembly.Memory {
  const pages = Math.ceil(bytes / PAGE_BYTES);
  return new WebAssembly.Memory({ initial: pages, maximum: pages, shared: true });
}

export function instantiateKernels(module: WebAssembly.Module, memory: WebAssembly.Memory): Kernels {
  // The instance's own functions: the loader's wrappers add a call to each.
  return instantiateSync(module, { env: { memory } }).instance.exports as unknown as Kernels;
}
