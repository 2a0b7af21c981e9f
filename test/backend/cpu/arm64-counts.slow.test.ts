// The gate on arm64 speed. It counts instructions, so a busy machine changes nothing.
import { readFileSync } from 'node:fs';
import { describe, expect, it } from 'vitest';
import { BASELINE, ourKernels } from '../../bench/arm64/kernels.js';
import { arm64 } from '../../support/arm64.js';
import { tool } from '../../support/requirements.js';

const baseline = JSON.parse(readFileSync(BASELINE, 'utf8'));
const REMEDY = 'if this is meant, run: npm run bench -- arm64 baseline';

describe.skipIf(!arm64() || !tool('gcc', 'apt install gcc'))("the kernels' instruction counts", () => {
  it.each(Object.keys(baseline))('are within 3% of the baseline on %s', (core) => {
    const windows = ourKernels(core, 20);
    expect(windows.map(({ name }) => name).sort(), REMEDY).toEqual(Object.keys(baseline[core]).sort());
    // A fall counts too: it would leave room for a later rise, or mean that the count misses the kernel.
    const moved = windows
      .filter(({ name, instructions }) => Math.abs(instructions / baseline[core][name] - 1) > 0.03)
      .map(({ name, instructions }) => `${name}: ${instructions.toFixed(3)}, was ${baseline[core][name]}`);
    expect(moved, REMEDY).toEqual([]);
  });
});
