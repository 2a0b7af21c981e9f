import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { CpuBackend } from '../../agent/backend/cpu/cpu-backend.js';
import { selfTest, selfTestCpu } from '../../agent/backend/self-test.js';
import { scratchFolder } from '../support/cli.js';

test.skipIf(!existsSync('/dev/shm'))('a self-test runs without a usable temporary folder', async () => {
  vi.stubEnv('TMPDIR', join(scratchFolder(), 'absent'));
  onTestFinished(() => void vi.unstubAllEnvs());
  const session = { context: 32, slots: 1, maxRows: 32, maxOutputs: 32, threads: 1, activations: 'int8' } as const;
  const cpu = new CpuBackend();
  onTestFinished(() => cpu.close());
  const capabilities = await cpu.open(session);
  expect(await selfTestCpu(cpu, { ...capabilities, weightTypes: ['Q8_0'] }, session)).toMatchObject({ layers: 1 });
});

test.each([
  ['keeps the rows that were taken back', { speculative: undefined }, /delta block is off/],
  ['chooses other logits than the highest', { topK: 0 }, /does not choose the highest/],
])('a back end that %s fails its self-test', async (_, ignored, message) => {
  const session = { context: 32, slots: 1, maxRows: 32, maxOutputs: 32, threads: 1, activations: 'int8' } as const;
  const backend = new CpuBackend();
  onTestFinished(() => backend.close());
  const capabilities = { ...(await backend.open(session)), maxTopK: 'topK' in ignored ? 8 : 0 };
  const run = backend.run.bind(backend);
  backend.run = (request) => run({ ...request, ...ignored });
  await expect(selfTest(backend, capabilities, session, ['Q8_0'])).rejects.toThrow(message);
});
