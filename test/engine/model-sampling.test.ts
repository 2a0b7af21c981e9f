import { join } from 'node:path';
import { expect, it } from 'vitest';
import { readModelSampling } from '../../agent/engine/model-sampling.js';
import { probe } from '../../agent/engine/probe.js';
import { convertModel } from '../../agent/model/convert/convert.js';
import { ggufValue } from '../../agent/model/gguf/metadata.js';
import { readGguf } from '../../agent/model/gguf/reader.js';
import { writeCheckpoint } from '../support/checkpoints.js';
import { scratchFolder } from '../support/cli.js';
import { testEngine } from '../support/engines.js';

const { array, f32, u32, string } = ggufValue;
const modelWith = (keys: object) => ({
  family: 'llama',
  metadata: Object.fromEntries(Object.entries(keys).map(([key, value]) => [`general.sampling.${key}`, value])),
});
const ask = { prompt: { text: 'Once upon a time' }, maxTokens: 24, seed: 1 };

it("samples by the file's settings, unless the request has its own", async () => {
  const plain = await testEngine({ family: 'llama' });
  const tuned = await testEngine(
    modelWith({ temp: f32(1.5), top_k: u32(5), top_p: f32(0.9), penalty_repeat: f32(1.3), penalty_last_n: u32(8) }),
  );
  const tokensOf = async (engine, options = {}) => (await engine.generate({ ...ask, ...options })).tokens;
  const ofFile = { temperature: 1.5, topK: 5, topP: 0.9, repeatPenalty: 1.3, repeatLastN: 8 };
  expect(await tokensOf(tuned)).toEqual(await tokensOf(plain, ofFile));
  expect(await tokensOf(tuned)).not.toEqual(await tokensOf(plain));
  const ours = { temperature: 0.7, topK: 40, topP: 0.95, repeatPenalty: 1 };
  expect(await tokensOf(tuned, ours)).toEqual(await tokensOf(plain));

  // Manifests carry these figures to agents of any release.
  const sample = Array.from({ length: 48 }, (_, index) => 300 + (index % 5));
  expect(await probe(tuned, sample)).toEqual(await probe(plain, sample));
});

it('never writes a token that the file suppresses, unless the request gives it a bias', async () => {
  const greedy = { ...ask, temperature: 0 };
  const [first] = (await (await testEngine({ family: 'llama' })).generate(greedy)).tokens;
  const metadata = { 'tokenizer.ggml.suppress_tokens': array('i32', [first, -1, 2 ** 30]) };
  const engine = await testEngine({ family: 'llama', metadata });
  expect((await engine.generate({ ...greedy, logitBias: new Map([[first + 1, -1]]) })).tokens).not.toContain(first);
  expect((await engine.generate({ ...greedy, logitBias: new Map([[first, 0]]) })).tokens[0]).toBe(first);
});

it('answers without a setting that it cannot use, and says so', async () => {
  const engine = await testEngine(modelWith({ temp: f32(-1), top_p: string('high'), mirostat: u32(2) }));
  expect(engine.events.filter(({ type }) => type === 'model_warning').map(({ message }) => message)).toEqual(
    ['temp is out of range', 'top_p is out of range', 'mirostat asks'].map((text) => expect.stringContaining(text)),
  );
  expect((await engine.generate(ask)).tokens).toEqual(
    (await (await testEngine({ family: 'llama' })).generate(ask)).tokens,
  );
});

it.each([
  [
    { do_sample: true, temperature: 0.6, top_k: 20, top_p: 0.95, min_p: 0, repetition_penalty: 1.05 },
    { temperature: 0.6, topK: 20, topP: 0.95, minP: 0, repeatPenalty: 1.05 },
  ],
  [
    { temperature: 0.15, top_k: -1, top_p: null },
    { temperature: 0.15, topK: 0 },
  ],
  [{ suppress_tokens: [7] }, { logitBias: new Map([[7, -100]]) }],
  [{ do_sample: false, temperature: 1, repetition_penalty: 1.1 }, { repeatPenalty: 1.1 }],
])('converts the generation config %j', async (config, expected) => {
  const out = join(scratchFolder(), 'out.gguf');
  const files = { 'generation_config.json': JSON.stringify(config) };
  await convertModel(writeCheckpoint(scratchFolder(), 'qwen3', { files }), out, 'F32');
  expect(readModelSampling((await readGguf(out)).metadata, expect.unreachable)).toEqual(expected);
});
