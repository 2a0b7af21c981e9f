// Runs an arm64 program under qemu with counter.c, and returns the windows that it marked.
import { execFileSync } from 'node:child_process';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { packagePath } from '../../../agent/util/package-path.js';
import { ARM64_ROOT } from '../../../scripts/packaging/arm64-root.js';

export interface Window {
  name: string;
  units: number;
  /** Per unit: of the whole process, or of the kernel alone if it was traced. */
  instructions: number;
  /** The kernel's instruction words, in the order in which they ran. */
  words: Uint32Array;
}

export const C_FLAGS = ['-std=c11', '-O2', '-Wall', '-Wextra', '-Werror'];

export const sourcePath = (name: string): string => packagePath(`test/bench/arm64/${name}`);

export function inScratchFolder<Result>(work: (folder: string) => Result): Result {
  const folder = mkdtempSync(join(tmpdir(), 'hexling-count-'));
  try {
    return work(folder);
  } finally {
    rmSync(folder, { recursive: true, force: true });
  }
}

const isVectorArithmetic = (word: number): boolean => ((word >>> 25) & 7) === 7;

/** Leaves out JavaScript and its garbage collector, by keeping what ran within a megabyte of the most vector code. */
function kernelWords(path: string): Uint32Array {
  const records = new Uint32Array(new Uint8Array(readFileSync(path)).buffer);
  const counts = new Map<number, number>();
  for (let at = 0; at < records.length; at += 2) {
    if (isVectorArithmetic(records[at + 1])) counts.set(records[at], (counts.get(records[at]) ?? 0) + 1);
  }
  const [[busiest]] = [...counts].sort((a, b) => b[1] - a[1]);
  return records.filter((_, at) => at % 2 === 1 && Math.abs(records[at - 1] - busiest) <= 16);
}

export function countWindows(
  cpu: string,
  command: readonly string[],
  { trace = true, root = ARM64_ROOT } = {},
): Window[] {
  return inScratchFolder((folder) => {
    const plugin = join(folder, 'counter.so');
    execFileSync('gcc', [...C_FLAGS, '-shared', '-fPIC', sourcePath('counter.c'), '-o', plugin]);
    const options = ['-cpu', cpu, '-L', root, '-plugin', `${plugin},out=${folder},trace=${trace ? 'on' : 'off'}`];
    const wrapper = join(folder, 'emulated');
    writeFileSync(wrapper, '#!/bin/sh\nexec qemu-aarch64 "$EMULATED_PROGRAM" "$@"\n', { mode: 0o755 });
    const emulation = {
      QEMU_CPU: cpu,
      QEMU_LD_PREFIX: root,
      EMULATED_PROGRAM: command[0],
      EMULATED_EXEC_PATH: wrapper,
    };
    const env = { ...process.env, NODE_OPTIONS: '', ...emulation };
    const printed = execFileSync('qemu-aarch64', [...options, ...command], { encoding: 'utf8', env });
    return printed
      .split('\n')
      .filter(Boolean)
      .map((line, index) => {
        const { name, units } = JSON.parse(line);
        const words = trace ? kernelWords(join(folder, `${index}.trace`)) : new Uint32Array(0);
        const total = trace ? words.length : Number(readFileSync(join(folder, `${index}.count`), 'utf8'));
        return { name, units, instructions: total / units, words };
      });
  });
}
