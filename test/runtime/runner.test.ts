import { describe, expect, test, vi } from 'vitest';
import { type FaultySettings, faultedProcesses, faultyPlugin, isRunning } from '../support/faulty-plugin.js';
import { exercise, expectCpuResults, open, step, WAIT } from './exercise.js';

describe('several slots', () => {
  test('give the same logits split at any layer, and moved at every step', async () => {
    const { stepper, events } = await open({
      placement: 'cpu',
      plugins: faultyPlugin({ capabilities: { maxRows: 5 } }),
    });
    const placements = [
      'faulty',
      'faulty:embed',
      'faulty:0-1',
      'faulty:1-head',
      'faulty:head',
      'faulty:0,faulty:2-3',
      'cpu',
    ];
    for (const placement of placements) {
      await stepper.place(placement);
      await expectCpuResults(await exercise(stepper));
    }
    let next = 0;
    await expectCpuResults(await exercise(stepper, () => stepper.place(placements[next++ % placements.length])));
    expect(events.filter(({ type }) => type !== 'placement_changed')).toEqual([]);
  });

  test.each<FaultySettings>([
    { fault: 'crash', during: 'run', at: 3 },
    { fault: 'crash', during: 'copy', at: 2 },
    { fault: 'error', during: 'setPower' },
  ])('survive a fault in $during', async (settings) => {
    const { stepper, events } = await open({ placement: 'faulty:1-3', plugins: faultyPlugin(settings) });
    await expectCpuResults(await exercise(stepper));
    expect(events[0].type).toBe('backend_fault');
  });
});

test('a plugin that keeps failing stays out until its quarantine is cleared', async () => {
  const plugins = faultyPlugin({ fault: 'crash', times: 2 });
  const { stepper, events } = await open({ placement: 'faulty', plugins, quarantine: { backoffMs: 1, restarts: 1 } });
  const recoveries = (count: number) =>
    vi.waitFor(() => expect(events.filter(({ type }) => type === 'backend_recovered')).toHaveLength(count), WAIT);
  await step(stepper, [0, 0, 2]);
  await recoveries(1);
  await step(stepper, [0, 0, 2]);
  expect(events.filter(({ type }) => type === 'backend_fault').map((event) => event.retry_in_seconds)).toEqual([
    0.001,
    null,
  ]);
  expect(stepper.status().quarantined).toMatchObject([
    { backend: 'faulty', cause: 'crash', faults: 2, permanent: true },
  ]);
  await expect(stepper.place('faulty:1')).rejects.toThrow('faulty is quarantined');

  expect(stepper.device.quarantine.clear()).toEqual(['faulty']);
  await recoveries(2);
  await expectCpuResults(await exercise(stepper));
  expect([stepper.placement, stepper.status().quarantined]).toEqual(['faulty:embed,faulty:0-3,faulty:head', []]);
});

test('closing does not wait for a plugin that hangs', async () => {
  const plugins = { ...faultyPlugin({ fault: 'hang' }), runDeadlineMs: 3_600_000 };
  const { stepper, events } = await open({ placement: 'faulty', plugins });
  const outcome = step(stepper, [0, 0, 2]).catch((error) => error.code);
  const [pid] = await vi.waitFor(() => faultedProcesses(plugins), WAIT);
  await stepper.close();
  expect([await outcome, events]).toEqual(['unavailable', []]);
  await vi.waitFor(() => expect(isRunning(pid)).toBe(false), WAIT);
});
