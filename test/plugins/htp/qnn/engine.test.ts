// The emulated qnn under the engine, as a client and an operator see it.
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { openEngine } from '../../../../agent/engine/engine.js';
import type { EngineEvent, EngineOptions } from '../../../../agent/engine/types.js';
import { randomTokens } from '../../../support/agreement.js';
import { scratchFolder } from '../../../support/cli.js';
import { isRunning } from '../../../support/faulty-plugin.js';
import { generateModel } from '../../../support/generated-model.js';
import { until } from '../../../support/observer.js';
import { canEmulate, EMULATOR, SMALLEST } from './emulator.js';

const REQUEST = { prompt: { tokens: randomTokens(140, 256) }, maxTokens: 12, temperature: 0, logprobs: 1 };
const ON_QNN = 'cpu:embed,qnn:0-1,cpu:head';

describe.skipIf(!canEmulate)('an engine with the emulated qnn', () => {
  const cacheFolder = scratchFolder();
  let base: EngineOptions;
  let onCpu: readonly number[];
  let cpuLogprob: number;

  beforeAll(async () => {
    const modelPath = await generateModel({ family: 'llama', type: 'Q8_0', ...SMALLEST });
    base = {
      modelPath,
      context: 256,
      threads: 1,
      activations: 'f32',
      placement: 'cpu',
      speculation: 'off',
      prefixReuse: false,
    };
    const engine = await openEngine(base);
    const { tokens, logprobs } = await engine.generate(REQUEST);
    [onCpu, cpuLogprob] = [tokens, logprobs.at(-1)[0].logprob];
    await engine.close();
    expect(onCpu).toHaveLength(REQUEST.maxTokens);
  });

  async function start(options: Partial<EngineOptions>) {
    const pidFile = join(scratchFolder(), 'pid');
    const events: EngineEvent[] = [];
    const engine = await openEngine({
      ...{ ...base, cacheFolder, ...options },
      plugins: { env: EMULATOR, launcher: ['sh', '-c', 'echo $$ >> "$0"; exec "$1"', pidFile] },
      quarantine: { backoffMs: 3_600_000 },
      onEvent: (event) => events.push(event),
    });
    onTestFinished(() => engine.close());
    const seen = (type: string) => events.filter((event) => event.type === type);
    const counters = () => engine.status().backends.find(({ name }) => name === 'qnn')?.counters;
    // The process of the trials comes later, and has ended.
    const pid = () => readFileSync(pidFile, 'utf8').trim().split('\n').map(Number).findLast(isRunning) as number;
    return { engine, seen, counters, pid };
  }

  test('answers on the CPU while a graph compiles and when the compiler is killed, and later takes the prompts', async () => {
    const { engine, seen, counters, pid } = await start({ prefillPlacement: 'qnn:0-1', prepareInBackground: true });
    const building = join(cacheFolder, 'qnn/building');
    await until(() => seen('backend_preparing').length > 0 && existsSync(building));
    process.kill(pid(), 'SIGSTOP');
    expect((await engine.generate(REQUEST)).tokens).toEqual(onCpu);
    process.kill(pid(), 'SIGKILL');
    const fault = await until(() => seen('backend_fault')[0]);
    expect(fault.reason).toMatch(/crashed in prepare \(\w+ a graph\)/);
    expect((await engine.generate(REQUEST)).tokens).toEqual(onCpu);

    engine.device.quarantine.clear();
    await until(() => seen('backend_recovered')[0]);
    await until(async () => (await engine.generate(REQUEST)) && seen('backend_prepared')[0]);
    const before = counters()?.executions;
    const { tokens, logprobs } = await engine.generate(REQUEST);
    expect(engine.status()).toMatchObject({ prefillPlacement: ON_QNN, placement: 'cpu:embed,cpu:0-1,cpu:head' });
    expect(tokens).toEqual(onCpu);
    expect(logprobs.at(-1)[0].logprob).toBeCloseTo(cpuLogprob, 1);
    expect(counters().executions).toBeGreaterThan(before ?? 0);
    expect(readdirSync(join(cacheFolder, 'qnn')).filter((name) => name.includes('building'))).toEqual([]);
  });

  test('a second start compiles nothing, runs each chunk once, and survives a kill in an execution', async () => {
    await (await start({ placement: 'qnn:0-1' })).engine.close();
    const { engine, seen, counters, pid } = await start({ placement: 'qnn:0-1', power: 'burst' });
    await engine.generate({ ...REQUEST, maxTokens: 1 });
    const { executions } = counters();
    await engine.generate({ ...REQUEST, maxTokens: 1 });
    expect(counters()).toMatchObject({ compiles: 0, executions: executions + 2 });

    const ticks = () => Number(readFileSync(`/proc/${pid()}/stat`, 'utf8').split(') ')[1].split(' ')[11]);
    const idle = ticks();
    const answer = engine.generate(REQUEST);
    await until(() => ticks() > idle + 1);
    process.kill(pid(), 'SIGKILL');
    expect((await answer).tokens).toEqual(onCpu);
    expect(seen('backend_fault')).toMatchObject([
      { backend: 'qnn', cause: 'crash', reason: expect.stringContaining('in run') },
    ]);
  });

  test('counts compilation against the memory limit', async () => {
    const { engine } = await start({});
    const needMb = await engine
      .configure({ memoryMb: 1 })
      .catch(({ message }) => Number(/needs (\d+) MB/.exec(message)[1]));
    const settings = { prefillPlacement: 'qnn:0-1', memoryMb: Number(needMb) + 50 };
    await expect(engine.configure(settings)).rejects.toThrow(/compiling the placement takes 10\d/);
    await engine.configure({ ...settings, memoryMb: settings.memoryMb + 100 });
  });
});
