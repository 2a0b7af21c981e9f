// The emulator set to v68, which has only integers, under the engine.
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { openEngine } from '../../../../agent/engine/engine.js';
import type { Engine, EngineEvent, EngineOptions } from '../../../../agent/engine/types.js';
import { weightsOf } from '../../../../agent/model/layer.js';
import { openModel } from '../../../../agent/model/model.js';
import { scratchFolder } from '../../../support/cli.js';
import { generateModel } from '../../../support/generated-model.js';
import { until } from '../../../support/observer.js';
import { canEmulate, emulating, SMALLEST } from './emulator.js';

/** A byte that the calibration text lacks. */
const LOUD = 1;
const WORDS = [...Buffer.from('A quiet morning at the harbour, and no boat went out.')];

/** With one token whose embedding is a million times the others'. */
async function loudModel(): Promise<string> {
  const source = await generateModel({
    family: 'llama',
    ...SMALLEST,
    tied: false,
    type: 'Q5_0',
    types: { token_embd: 'F32' },
  });
  const [bytes, path] = [readFileSync(source), join(scratchFolder(), 'loud.gguf')];
  const [{ offset, stride }] = weightsOf((await openModel(source)).layers[0])[0].ranges;
  for (let at = offset + LOUD * stride; at < offset + (LOUD + 1) * stride; at += 4) {
    bytes.writeFloatLE(1e6 * bytes.readFloatLE(at), at);
  }
  writeFileSync(path, bytes);
  return path;
}

describe.skipIf(!canEmulate)('an engine with qnn on an emulated v68', () => {
  const cacheFolder = scratchFolder();
  let base: EngineOptions;
  let cpu: Engine;

  beforeAll(async () => {
    base = { modelPath: await loudModel(), context: 256, threads: 1, speculation: 'off', prefixReuse: false };
    cpu = await openEngine({ ...base, placement: 'cpu' });
    return () => cpu.close();
  });

  async function start(options: Partial<EngineOptions> = {}) {
    const events: EngineEvent[] = [];
    const onEvent = (event) => events.push(event);
    const engine = await openEngine({
      ...base,
      placement: 'qnn:0-1',
      cacheFolder,
      plugins: emulating(68),
      onEvent,
      ...options,
    });
    onTestFinished(() => engine.close());
    const seen = (type: string) => events.filter((event) => event.type === type);
    const counters = () => engine.status().backends.find(({ name }) => name === 'qnn').counters;
    async function agrees(tokens: number[]) {
      const request = { prompt: { tokens }, maxTokens: 3, temperature: 0, logprobs: 1 };
      const [actual, expected] = [await engine.generate(request), await cpu.generate(request)];
      expect(actual.tokens).toEqual(expected.tokens);
      expect(actual.logprobs.at(-1)[0].logprob).toBeCloseTo(expected.logprobs.at(-1)[0].logprob, 1);
    }
    return { engine, seen, counters, agrees };
  }

  test('calibrates beside the answers, not while the board is paused, and sees to the first token itself', async () => {
    const { engine, seen, counters, agrees } = await start({ placement: 'cpu', prepareInBackground: true });
    engine.device.setDuty(0);
    await engine.configure({ placement: 'qnn:0-1' });
    await until(() => seen('backend_calibrating')[0]);
    await new Promise((resolve) => setTimeout(resolve, 500));
    expect(engine.status().traffic.bytesRead).toBe(0);
    engine.device.setDuty(1);
    await agrees(WORDS);
    await until(() => seen('backend_prepared')[0]);
    await agrees(WORDS);
    await agrees([LOUD, ...WORDS]);
    expect(engine.status().placement).toContain('qnn:0-1');
    expect(counters()).toMatchObject({ first_rows: 2, redone: 0 });
  });

  test('a second start calibrates and compiles nothing; a step that leaves its range is redone, with an event', async () => {
    const { seen, counters, agrees } = await start();
    await agrees([...WORDS, LOUD, ...WORDS]);
    expect(seen('step_redone')).toMatchObject([{ backend: 'qnn', layer: '0', redone: 1 }]);
    expect(counters()).toMatchObject({ compiles: 0, first_rows: 1, redone: 1 });
    expect([...seen('backend_calibrating'), ...seen('backend_fault')]).toEqual([]);
  });
});
