// What LLVM makes of a trace: its text, and the cycles that llvm-mca's model of a core gives it with perfect caches.
import { execFileSync } from 'node:child_process';
import type { Window } from './emulator.js';

function llvm(tool: string, args: readonly string[], lines: readonly string[]): string {
  const input = lines.join('\n');
  return execFileSync(`${tool}-19`, args, { input, encoding: 'utf8', maxBuffer: 2 ** 28, stdio: 'pipe' });
}

export function disassemble(words: Uint32Array): string[] {
  const distinct = [...new Set(words)];
  const bytes = distinct.map((word) => [...new Uint8Array(Uint32Array.of(word).buffer)].join(' '));
  const lines = llvm('llvm-mc', ['--disassemble', '-triple=aarch64', '-mattr=+all'], bytes)
    .split('\n')
    .map((line) =>
      line
        .replace(/\/\/.*/, '')
        .replace(/\s+/g, ' ')
        .trim(),
    )
    .filter((line) => line && !line.startsWith('.'));
  if (lines.length !== distinct.length) throw new Error('llvm-mc does not know every instruction of the trace');
  const texts = new Map(distinct.map((word, at) => [word, lines[at]]));
  return Array.from(words, (word) => texts.get(word) ?? '');
}

/** Per unit of the window's work. */
export function modelCycles({ words, units }: Window, model: string): number {
  // llvm-mca charges 100 cycles for a call, whose body the trace already holds.
  const stream = disassemble(words).map((line) => (/^(bl|blr|br|ret)\b/.test(line) ? 'b #0' : line));
  const options = ['-mtriple=aarch64', `-mcpu=${model}`, '-mattr=+dotprod,+fullfp16', '-iterations=1'];
  const report = llvm('llvm-mca', [...options, '-all-views=0', '-summary-view'], stream);
  return Number(/Total Cycles:\s+(\d+)/.exec(report)?.[1]) / units;
}
