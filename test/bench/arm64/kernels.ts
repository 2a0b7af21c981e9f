// One window for each kernel, ours and llama.cpp's.
import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import { installRival, rivalLibraries } from '../versus/rival.js';
import { C_FLAGS, countWindows, inScratchFolder, sourcePath, type Window } from './emulator.js';
import { arm64NodePath } from './runtimes.js';

/** By qemu's names: the variant and the rival's library that each would choose. LLVM's Cortex-A76 is really an A57. */
export const CORES = {
  'cortex-a76': { variant: 'dot32', library: 'armv8.2_2', models: ['neoverse-n1', 'cortex-a55'] },
  'cortex-a53': { variant: 'mul16', library: 'armv8.0_1', models: ['cortex-a53'] },
} as const;

export type Core = keyof typeof CORES;

/** Instructions per unit of work on Node 20, by core and kernel. */
export const BASELINE = sourcePath('baseline.json');

export function ourKernels(core: Core, node: number, pattern = ''): Window[] {
  return countWindows(core, [arm64NodePath(node), sourcePath('our-kernels.mjs'), CORES[core].variant, pattern]);
}

/** The rival's activations for each type, and the tile into which it repacks the type on a core with SDOT. */
const RIVAL_TYPES = {
  q4_0: ['q8_0', '4x4'],
  q4_1: ['q8_1'],
  q5_0: ['q8_0'],
  q5_1: ['q8_1'],
  q8_0: ['q8_0', '4x4'],
  q4_K: ['q8_K', '8x4'],
  q5_K: ['q8_K', '8x4'],
  q6_K: ['q8_K', '8x4'],
  iq4_nl: ['q8_0', '4x4'],
  iq4_xs: ['q8_K'],
};

export function rivalKernels(core: Core, pattern = ''): Window[] {
  const cases = Object.entries(RIVAL_TYPES).flatMap(([type, [input, tile]]) =>
    Object.entries({ decode: 'gemv', prefill: 'gemm' }).map(([phase, kind]) => [
      `${type.toUpperCase()} ${phase}`,
      tile && core !== 'cortex-a53' ? `ggml_${kind}_${type}_${tile}_${input}` : `ggml_vec_dot_${type}_${input}`,
    ]),
  );
  const library = join(rivalLibraries(installRival('arm64'), 'arm64'), `libggml-cpu-${CORES[core].library}.so`);
  return inScratchFolder((folder) => {
    const program = join(folder, 'rival-kernels');
    execFileSync('aarch64-linux-gnu-gcc', [...C_FLAGS, sourcePath('rival-kernels.c'), '-o', program]);
    const wanted = cases.filter(([name]) => new RegExp(pattern).test(name));
    return countWindows(core, [program, library, ...wanted.flat()]);
  });
}
