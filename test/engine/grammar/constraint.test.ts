import { afterAll, describe, expect, it } from 'vitest';
import { openEngine } from '../../../agent/engine/engine.js';
import { NOTHING } from '../../../agent/engine/grammar/expression.js';
import { TokenIndex } from '../../../agent/engine/grammar/token-index.js';
import { ggufValue } from '../../../agent/model/gguf/metadata.js';
import { loadTokenizer } from '../../../agent/model/tokenizer/tokenizer.js';
import { generateModel } from '../../support/generated-model.js';
import { compile } from '../../support/grammars.js';
import { TEMPLATES } from '../../support/reciting-engine.js';
import { faultOf, objectOf, SCHEMAS } from '../../support/schemas.js';
import { packagedMetadata, smallMetadata } from '../../support/vocabularies.js';

const prompt = { messages: [{ role: 'user', content: 'Go' }] };
const anything = { prompt, temperature: 10, topK: 0, topP: 1, minP: 0, maxTokens: 400 };

async function engineWith(template: string) {
  const metadata = { 'tokenizer.chat_template': ggufValue.string(template) };
  const modelPath = await generateModel({ family: 'llama', blocks: 1, metadata });
  return openEngine({ modelPath, context: 1024, threads: 1 });
}

describe('a model with random weights under a schema', async () => {
  const engine = await engineWith(TEMPLATES.plain);
  afterAll(() => engine.close());

  it.each(Object.entries(SCHEMAS))('gives ten valid answers at once: %s', async (_, schema) => {
    const seeds = Array.from({ length: 10 }, (_, seed) => seed);
    const answers = await Promise.all(seeds.map((seed) => engine.generate({ ...anything, schema, seed })));
    for (const { text, finishReason } of answers)
      expect([finishReason, faultOf(schema, text)]).toEqual(['stop', undefined]);
    expect(new Set(answers.map(({ text }) => text)).size).toBeGreaterThan(1);
  });

  it('says length when the JSON is cut off', async () => {
    const answer = await engine.generate({ prompt, schema: SCHEMAS.when, maxTokens: 5 });
    expect(answer).toMatchObject({ finishReason: 'length', text: expect.stringMatching(/^\{/) });
  });

  it('fails one request whose schema explodes, and answers its neighbour', async () => {
    const schema = { pattern: '^(((.?){900}){900}){900}.{900}$' };
    const [bad, good] = [schema, SCHEMAS.person].map((each) => engine.generate({ ...anything, schema: each, seed: 1 }));
    await expect(bad).rejects.toThrow('too complex');
    expect(faultOf(SCHEMAS.person, (await good).text)).toBeUndefined();
  });
});

it.each(['qwen3', 'qwen35', 'llama3'])(
  'makes a model with random weights call a tool in the %s format',
  async (name) => {
    const engine = await engineWith(TEMPLATES[name]);
    const parameters = objectOf({
      who: SCHEMAS.person,
      note: { type: ['string', 'null'], maxLength: 4 },
      n: SCHEMAS.listed,
    });
    const forced = { tools: [{ name: 'f', parameters, strict: true }], toolChoice: { name: 'f' }, thinking: false };
    for (let seed = 0; seed < 5; seed++) {
      const { finishReason, toolCalls, text } = await engine.generate({ ...anything, ...forced, seed });
      expect([finishReason, text, toolCalls.length]).toEqual(['tool_calls', '', 1]);
      expect(faultOf(parameters, toolCalls[0].arguments)).toBeUndefined();
    }
    await engine.close();
  },
);

it("ends a reasoning model's answer at a stop string, and on a cancel", async () => {
  const engine = await engineWith(TEMPLATES.qwen3);
  const request = { prompt, temperature: 0, maxTokens: 30 };
  const whole = await engine.generate(request);
  const stop = whole.text.slice(8, 10);
  const cut = await engine.generate({ ...request, stop: [stop] });
  expect(cut).toMatchObject({ text: whole.text.split(stop)[0], finishReason: 'stop' });
  expect(cut.tokens.length).toBeLessThan(whole.tokens.length);
  const cancel = new AbortController();
  const cancelled = await engine.generate({ ...request, signal: cancel.signal, onText: () => cancel.abort() });
  expect(cancelled.finishReason).toBe('cancelled');
  await engine.close();
});

it.each([
  ['Qwen3', () => packagedMetadata('qwen2')],
  ['SentencePiece, where tokens share a spelling', () => smallMetadata(['a', '▁', '"', 'ab', 'a"', '",'])],
])('masks as trying each token alone would: %s', async (_, metadata) => {
  const tokenizer = loadTokenizer(metadata());
  const index = await TokenIndex.build(tokenizer);
  const { grammar, start } = compile({ properties: { name: { maxLength: 10 }, note: {}, age: { maximum: 120 } } });
  const spellings = Array.from({ length: tokenizer.size }, (_, id) => tokenizer.bytesOf(id));
  for (const text of ['', '{"n', '{"name": "a', '{"note": "', '{"age": 1']) {
    const state = grammar.read(start, text);
    const [all, direct] = [await index.allowedAfter(grammar, state), await index.allowedAfter(grammar, state, true)];
    const wrong = [...spellings.keys()].filter((id) => {
      grammar.renew();
      let [next, strays] = [state, false];
      for (const byte of spellings[id]) {
        next = grammar.after(next, byte);
        strays ||= next.astray;
      }
      const allowed = spellings[id].length > 0 && next !== NOTHING;
      const [inAll, inDirect] = [all, direct].map((mask) => Boolean((mask[id >> 5] >> id) & 1));
      return inAll !== allowed || inDirect !== (allowed && !strays);
    });
    expect(wrong).toEqual([]);
  }
});
