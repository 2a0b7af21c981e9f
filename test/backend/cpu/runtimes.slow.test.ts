// A relaxed dot product means one thing on x86 and another on arm64, and each V8 compiles it anew.
import { describe, expect, it } from 'vitest';
import { realModel } from '../../support/real-model.js';
import { arm64Node, continueOn, cpuBackendOn, nodeRelease } from '../../support/runtimes.js';
import { describeBackend } from '../op-suite.js';

// Q4_0 blocks with a Q8_0 head, so both families of kernels take part.
const model = await realModel('Q4_0');

// Each gets the variant that it would choose on real hardware.
const RUNTIMES = [
  ['Node 22', nodeRelease(22), 'dot16'],
  ['Node 24', nodeRelease(24), 'dot16'],
  ['Node 26', nodeRelease(26), 'dot16'],
  ['an emulated Cortex-A53', arm64Node('cortex-a53'), 'mul16'],
  ['an emulated Cortex-A76, which has SDOT', arm64Node('cortex-a76'), 'dot32'],
] as const;

for (const [name, runtime, variant] of RUNTIMES) {
  describe.skipIf(!runtime)(name, () => {
    describeBackend(variant, () => cpuBackendOn(runtime, variant), { skips: [/^hidden/, /^chain/] });

    it.skipIf(!model)('answers with the real model', { timeout: 600_000 }, async () => {
      expect(await continueOn(runtime, model, 'One, two, three,', 4)).toBe(' four, five,');
    });
  });
}
