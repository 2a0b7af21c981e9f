import { expect, test } from 'vitest';
import { openModel } from '../../agent/model/model.js';
import { memoryNeed, requireMemory } from '../../agent/runtime/memory.js';
import { generateModel } from '../support/generated-model.js';
import { openStepper } from '../support/stepper.js';

const model = await openModel(await generateModel({ family: 'llama', type: 'Q8_0' }));
const session = { context: 100_000, slots: 2, maxRows: 16, maxOutputs: 1, threads: 1, activations: 'int8' } as const;

test('a refusal gives the figures and the largest context that fits', () => {
  const room = { availableBytes: memoryNeed(model, { ...session, context: 70_000 }), limitBytes: 2e9 };
  let message = '';
  try {
    requireMemory(model, session, room);
  } catch (error) {
    message = (error as Error).message;
  }
  expect(message).toMatch(
    /needs [\d.]+ MB with a context of 100000 \(.* of cache\), but [\d.]+ MB is free of this machine's 2.00 GB/,
  );
  const context = Number(message.match(/--context (\d+)/)?.[1]);
  expect(context).toBeGreaterThanOrEqual(70_000);
  expect(() => requireMemory(model, { ...session, context }, room)).not.toThrow();
  expect(() => requireMemory(model, { ...session, context: context + 1 }, room)).toThrow('largest context');
});

test("when the weights alone do not fit, it names the cgroup's limit", () => {
  const room = { availableBytes: 1e5, limitBytes: 5e7, limitFile: '/sys/fs/cgroup/a/memory.max' };
  expect(() => requireMemory(model, session, room)).toThrow(
    /50.0 MB that \/sys\/fs\/cgroup\/a\/memory.max allows; no context fits/,
  );
});

test('a model too large for this machine is refused', async () => {
  await expect(openStepper({ ...model, context: 2 ** 24 }, { slots: 1000 })).rejects.toMatchObject({
    code: 'out_of_memory',
  });
});
