// Changes of settings that meet a step in flight, or a back end that would have to start or compile again.
import { expect, test } from 'vitest';
import { faultyPlugin } from '../support/faulty-plugin.js';
import { open, step } from './exercise.js';

test.each([{ power: 'burst' }, { threads: 2 }] as const)(
  'a mistyped limit that comes with %o does not keep its correction waiting',
  async (change) => {
    const { stepper } = await open({ placement: 'faulty:0', plugins: faultyPlugin() });
    let stopped = false;
    const answering = (async () => {
      while (!stopped) await step(stepper, [0, 0, 1]);
    })();
    await stepper.configure({ ...change, bytesPerSecond: 1 });
    // The step in flight ends at once, or is held. No step after it gets past its first layer.
    const held = step(stepper, [1, 0, 1]).then(() => stopped);
    await new Promise((resolve) => setTimeout(resolve, 100));
    stopped = true;
    await stepper.configure({});
    expect(await held).toBe(true);
    await answering;
  },
);

test('a bandwidth limit in mid-answer has its graphs compiled beside the answer', async () => {
  const plugins = faultyPlugin({ capabilities: { facts: { compiles_splits: 1 } } as never });
  const [{ stepper, events }, { stepper: onCpu }] = [await open({ placement: 'faulty:0-3', plugins }), await open()];
  for (const each of [stepper, onCpu]) await step(each, [0, 0, 5]);
  events.length = 0;
  await stepper.configure({ bytesPerSecond: 1e9 });
  expect(await step(stepper, [0, 5, 1])).toEqual(await step(onCpu, [0, 5, 1]));
  expect(stepper.placement).toBe(onCpu.placement);
  expect(events.map(({ type }) => type)).toContain('backend_preparing');
});

test('the CPU loads its weights again for threads, and not for activations', async () => {
  const { stepper } = await open({ placement: 'cpu' });
  const instance = () => stepper.runner.backends.running.get('cpu');
  const first = instance();
  await stepper.configure({ activations: 'f32' });
  expect(instance() === first).toBe(true);
  await stepper.configure({ threads: 2 });
  expect(instance() === first).toBe(false);
});
