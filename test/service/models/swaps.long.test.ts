// Two models that do not both fit, asked in turns, in a real `hexling serve`.
import { readdirSync, readFileSync } from 'node:fs';
import { describe, expect, it, onTestFinished } from 'vitest';
import { median } from '../../../agent/util/median.js';
import { testClient, useFleet } from '../../support/agent.js';
import { scratchFolder, startCli } from '../../support/cli.js';
import { generateModel } from '../../support/generated-model.js';
import { MOSQUITTO } from '../../support/mosquitto.js';
import { until } from '../../support/observer.js';

const SWAPS = 100;
/** About 30 MB of weights. */
const SHAPE = { family: 'llama', type: 'Q8_0', width: 512, headSize: 128, feedForward: 4096 } as const;

function usageOf(pid: number) {
  const status = readFileSync(`/proc/${pid}/status`, 'utf8');
  const field = (name: string) => Number(new RegExp(`${name}:\\s+(\\d+)`).exec(status)?.[1]);
  return { mb: field('VmRSS') / 1000, threads: field('Threads'), files: readdirSync(`/proc/${pid}/fd`).length };
}

describe.skipIf(!MOSQUITTO)('swapping models', () => {
  const fleet = useFleet();

  it(`leaves memory, threads and files flat over ${SWAPS} swaps`, async () => {
    const { broker, root, observer, device } = await fleet();
    await observer.publish(`${device}/policy`, { version: 1, limits: { memory_mb: 150 } }, { retain: true });
    const [a, b] = await Promise.all([1, 2].map((seed) => generateModel({ ...SHAPE, seed })));
    const where = ['--broker', broker.url, '--topic-root', root, '--device-id', 'd1', '--state-dir', scratchFolder()];
    const how = ['--placement', 'cpu', '--threads', '2', '--context', '256', '--sysfs-root', scratchFolder()];
    const { child } = startCli(['serve', '--model', `a=${a}`, '--model', `b=${b}`, ...where, ...how]);
    onTestFinished(() => void child.kill('SIGKILL'));
    await until(() => observer.on(`${device}/reported`).at(-1)?.policy?.version === 1);
    const client = await testClient({ broker: broker.url, topicRoot: root });

    const usage: ReturnType<typeof usageOf>[] = [];
    const texts = { a: new Set(), b: new Set() };
    for (let swap = 0; swap < SWAPS + 2; swap++) {
      const model = swap % 2 ? 'b' : 'a';
      const { text } = await client.ask({ model, prompt: 'hi', max_tokens: 4, temperature: 0 }, { device: 'd1' });
      texts[model].add(text);
      usage.push(usageOf(child.pid as number));
    }
    const unloads = () => observer.on(`${device}/events`).filter(({ type }) => type === 'model_unloaded');
    await until(() => unloads().length >= SWAPS);
    expect([texts.a.size, texts.b.size]).toEqual([1, 1]);
    const [early, late] = [usage.slice(20, 40), usage.slice(-20)];
    const growth = (key: string) => median(late.map((each) => each[key])) - median(early.map((each) => each[key]));
    expect(growth('mb')).toBeLessThan(15);
    expect(growth('threads')).toBeLessThan(1);
    expect(growth('files')).toBeLessThan(1);
  });
});
