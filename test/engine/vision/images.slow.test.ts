// What the engine does with images beyond computing them: reuse, faults, limits and refusals.
import { copyFileSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import type { ChatMessage, Engine, EngineOptions } from '../../../agent/engine/types.js';
import { projectorPathOf } from '../../../agent/model/vision/projector.js';
import { Device } from '../../../agent/runtime/device.js';
import { scratchFolder } from '../../support/cli.js';
import { PLAIN, testEngine, visible } from '../../support/engines.js';
import { faultedProcesses, faultyPlugin } from '../../support/faulty-plugin.js';
import { generateModel } from '../../support/generated-model.js';
import { pngFile, waves } from '../../support/pictures.js';
import { showing, VISION_MODELS, type VisionModel, visionModel } from '../../support/vision-models.js';

const [FIRST, SECOND] = [waves(256, 256), waves(256, 256, 1)];

function ask(engine: Engine, messages: ChatMessage | ChatMessage[], more = {}) {
  return engine.generate({
    prompt: { messages: [messages].flat() },
    maxTokens: 8,
    temperature: 0,
    logprobs: 3,
    ...more,
  });
}

async function open(name: VisionModel, options: Partial<EngineOptions> = {}) {
  return testEngine(await visionModel(name), { context: 400, ...options });
}

describe.each(VISION_MODELS)('%s', (name) => {
  test('reuses an image by its content, never another under the same words, and gives the same bits', async () => {
    const [engine, plain] = [await open(name), await open(name, PLAIN)];
    const words = 'Say in a few words what this picture shows:';
    const expectFresh = async (message: ChatMessage, more = {}) => {
      const answer = await ask(engine, message, more);
      expect(visible(answer)).toEqual(visible(await ask(plain, message)));
      return answer;
    };
    const first = await expectFresh(showing(words, FIRST, 'What?'));
    const [start, end] = [first.promptTokens.indexOf(259), first.promptTokens.lastIndexOf(259) + 1];

    expect((await expectFresh(showing(words, Buffer.from(FIRST), 'Where?'))).cachedTokens).toBe(end);
    expect((await expectFresh(showing('Other words first', FIRST))).cachedTokens).toBe(0);
    expect(engine.status().vision).toMatchObject({ encoded: 1, reused: 2 });

    const other = await expectFresh(showing(words, SECOND, 'What?'));
    expect([other.promptTokens, other.cachedTokens]).toEqual([first.promptTokens, 0]);
    expect(other.logprobs).not.toEqual(first.logprobs);

    // A key lets requests share any prefix, and none of another's rows.
    await expectFresh(showing(words, FIRST, 'What?'), { promptCacheKey: 'a' });
    const keyed = await expectFresh(showing(words, SECOND, 'What?'), { promptCacheKey: 'a' });
    expect(keyed.cachedTokens).toBeLessThanOrEqual(start);
    expect(engine.status().vision.encoded).toBe(4);

    // The placeholders alone are no image.
    const bare = { prompt: { tokens: first.promptTokens }, maxTokens: 1, promptCacheKey: 'a' };
    expect((await engine.generate(bare)).cachedTokens).toBeLessThanOrEqual(start);

    const together = [
      showing(SECOND, 'One', FIRST),
      { role: 'user', content: 'Only text' },
      showing(waves(300, 200), 'Two'),
    ];
    const answers = await Promise.all(together.map((message) => ask(engine, message)));
    for (const [at, message] of together.entries())
      expect(visible(answers[at])).toEqual(visible(await ask(plain, message)));
  });
});

test('a fault in the tower or in mid-answer changes no bit, and the image is encoded once', async () => {
  const message = showing(FIRST, 'What?');
  const expected = visible(await ask(await open('qwen35', PLAIN), message));
  // The tower's process takes 9 runs for this picture, and the language model's one for the prompt and one a token.
  for (const [at, part] of [
    [3, 'vision'],
    [12, undefined],
  ] as const) {
    const plugins = faultyPlugin({ fault: 'crash', at });
    const engine = await open('qwen35', { ...PLAIN, placement: 'faulty:1-3', plugins, chunk: 8 });
    expect(engine.status().vision.placement).toMatch(/^faulty:embed/);
    const answer = ask(engine, message);
    expect(visible(await answer)).toEqual(expected);
    expect(faultedProcesses(plugins)).toHaveLength(1);
    expect(engine.events.find(({ type }) => type === 'placement_changed').part).toBe(part);
    expect(engine.status().vision.encoded).toBe(1);
  }
});

test('refuses bad pictures by name, ends on a timeout or a cancel, and goes on', async () => {
  const engine = await open('qwen35');
  const refusal = (...pieces: Parameters<typeof showing>) =>
    ask(engine, showing(...pieces)).catch((error) => `${error.code}: ${error.message}`);
  expect(await refusal(new Uint8Array(0))).toMatch(/^invalid_request: the picture is empty/);
  expect(await refusal(FIRST, FIRST.subarray(0, 9000))).toMatch(/^invalid_request: picture 2 is cut short or damaged/);
  expect(await refusal(pngFile(12_000, 12_000, new Uint8Array(9)))).toMatch(
    /^payload_too_large: the picture has 12000 × 12000 pixels/,
  );
  expect(await refusal({ data: waves(800, 640), detail: 'high' })).toMatch(
    /^context_exceeded: the prompt has 5\d\d tokens.* lower their detail/,
  );
  await expect(ask(engine, showing(SECOND), { timeoutMs: 1 })).rejects.toMatchObject({ code: 'timeout' });
  expect(await ask(engine, showing(SECOND), { signal: AbortSignal.abort() })).toMatchObject({
    finishReason: 'cancelled',
  });
  expect(engine.status()).toMatchObject({ vision: { encoded: 1 } });
  expect((await ask(engine, showing(SECOND))).tokens).toHaveLength(8);

  const pending = ask(engine, showing(waves(300, 300))).catch((error) => error.code);
  await engine.close();
  expect(await pending).toBe('unavailable');
});

describe('the projector', () => {
  async function copied(model: string, projector: string, name = 'mmproj-m.gguf') {
    const folder = scratchFolder();
    copyFileSync(model, join(folder, 'm.gguf'));
    copyFileSync(projector, join(folder, name));
    return join(folder, 'm.gguf');
  }

  test('of another model is refused if it is named, and passed over with a warning if it lies there', async () => {
    const [qwen, smol] = [await visionModel('qwen35'), projectorPathOf(await visionModel('smolvlm'))];
    const cause = /is not the projector of .*: it is for the family llama, not .qwen35/;
    await expect(testEngine(qwen, { mmproj: smol })).rejects.toThrow(cause);
    await expect(testEngine(qwen, { mmproj: qwen })).rejects.toThrow(/is no vision projector/);
    const engine = await testEngine(await copied(qwen, smol));
    expect(engine.events).toMatchObject([{ type: 'model_warning', message: expect.stringMatching(cause) }]);
    await expect(ask(engine, showing(FIRST))).rejects.toThrow(cause);
  });

  test('is not taken up by a text model of the same family and width, which refuses images', async () => {
    const text = await generateModel({ family: 'llama', width: 64, heads: 2, kvHeads: 1, headSize: 32, type: 'F32' });
    const engine = await testEngine(
      await copied(text, projectorPathOf(await visionModel('smolvlm')), 'mmproj-F16.gguf'),
    );
    expect(engine.events).toEqual([]);
    await expect(ask(engine, showing(FIRST))).rejects.toMatchObject({
      code: 'invalid_request',
      message: expect.stringMatching(/takes no images/),
    });
  });

  test('may follow the model in one file', async () => {
    const [path, joined] = [await visionModel('smolvlm'), join(scratchFolder(), 'joined.gguf')];
    writeFileSync(joined, Buffer.concat([readFileSync(path), readFileSync(projectorPathOf(path))]));
    const [one, two] = [await testEngine(joined), await testEngine(path)];
    expect(visible(await ask(one, showing(FIRST)))).toEqual(visible(await ask(two, showing(FIRST))));
  });

  test('counts against memory, and gives way only if it merely lies there', async () => {
    const path = await visionModel('smolvlm');
    const device = new Device();
    const [blind, seeing] = [await testEngine(path, { mmproj: false }), await testEngine(path, { device })];
    const [textMb, bothMb] = [blind, seeing].map((engine) => engine.status().leastBytes / 1e6);
    expect([...device.memory.reserved.values()].reduce((sum, bytes) => sum + bytes) / 1e6).toBeGreaterThanOrEqual(
      bothMb,
    );
    const memoryMb = Math.ceil(textMb + 20);
    await expect(seeing.configure({ memoryMb })).rejects.toMatchObject({ code: 'out_of_memory' });
    expect((await ask(seeing, showing(FIRST))).tokens.length).toBeGreaterThan(0);
    await seeing.close();
    expect(device.memory.reserved.size).toBe(0);

    await expect(testEngine(path, { memoryMb, mmproj: projectorPathOf(path) })).rejects.toThrow(/are for images/);
    await expect(ask(await testEngine(path, { memoryMb }), showing(FIRST))).rejects.toThrow(
      /runs without images: .* are for images/,
    );
  });
});
