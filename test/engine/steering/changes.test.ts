// Changes of settings that meet a step in flight, or a back end that would have to start or compile again.
import { expect, test } from 'vitest';
import { faultyPlugin } from '../../support/faulty-plugin.js';
import { open, step } from '../pipeline-exercise.js';

test.each([{ power: 'burst' }, { threads: 2 }] as const)(
  'a mistyped limit that comes with %o does not keep its correction waiting',
  async (change) => {
    const { pipeline } = await open({ placement: 'faulty:0', plugins: faultyPlugin() });
    let stopped = false;
    const answering = (async () => {
      while (!stopped) await step(pipeline, [0, 0, 1]);
    })();
    await pipeline.configure({ ...change, bytesPerSecond: 1 });
    // The step in flight ends at once, or is held. No step after it gets past its first layer.
    const held = step(pipeline, [1, 0, 1]).then(() => stopped);
    await new Promise((resolve) => setTimeout(resolve, 100));
    stopped = true;
    await pipeline.configure({});
    expect(await held).toBe(true);
    await answering;
  },
);

test('a bandwidth limit in mid-answer has its graphs compiled beside the answer', async () => {
  const plugins = faultyPlugin({ capabilities: { facts: { compiles_splits: 1 } } as never });
  const [{ pipeline, events }, { pipeline: onCpu }] = [await open({ placement: 'faulty:0-3', plugins }), await open()];
  for (const each of [pipeline, onCpu]) await step(each, [0, 0, 5]);
  events.length = 0;
  await pipeline.configure({ bytesPerSecond: 1e9 });
  expect(await step(pipeline, [0, 5, 1])).toEqual(await step(onCpu, [0, 5, 1]));
  expect(pipeline.placement).toBe(onCpu.placement);
  expect(events.map(({ type }) => type)).toContain('backend_preparing');
});

test('the CPU loads its weights again for threads, and not for activations', async () => {
  const { pipeline } = await open({ placement: 'cpu' });
  const instance = () => pipeline.besideHead(async ({ head }) => head.backend);
  const first = await instance();
  await pipeline.configure({ activations: 'f32' });
  expect((await instance()) === first).toBe(true);
  await pipeline.configure({ threads: 2 });
  expect((await instance()) === first).toBe(false);
});
