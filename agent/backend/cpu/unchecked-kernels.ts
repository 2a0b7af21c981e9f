/**
 * As a program's first import, this compiles the kernels without bounds checks, which on arm64 are a third of Node 20's
 * instructions. On x86 they cost nothing, and stay.
 *
 * The flag holds for the whole process, but V8 reads it only when a module is created, and keeps the answer for all
 * later compilation. So it is set for these few lines, before any other code has started a thread or a compilation.
 * V8 reads the flag for stack checks at every compilation of any module, so those stay.
 */
import { setFlagsFromString } from 'node:v8';
import { compileKernels } from './kernels.js';
import { NATIVE_VARIANTS } from './variants.js';

/** Node's options that run other code before the program. */
const PRELOADS = /(^|[\s"])(-r|--require|--import|--inspect|--[\w-]*(loader|config[-_]file))/;

if (process.arch === 'arm64' && !PRELOADS.test([...process.execArgv, process.env.NODE_OPTIONS].join(' '))) {
  setFlagsFromString('--no-wasm-bounds-checks');
  try {
    for (const variant of NATIVE_VARIANTS) compileKernels(variant);
  } catch {
    // A command that needs the kernels tries again, and reports the cause.
  } finally {
    setFlagsFromString('--wasm-bounds-checks');
  }
}
