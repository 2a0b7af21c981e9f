// Matched off/on runs of speculation, batching and prefix reuse. docs/speculation.md has the results.
//
//     npx tsx test/bench/speculation.ts [--placement opencl] [--tokens N] [--runs N] [--prepare] CASE...
//
// A case is a workload on a model, such as quote:real or mtp:hybrid70. Each prints one line of JSON.
import { readFileSync } from 'node:fs';
import { parseArgs } from 'node:util';
import { openEngine } from '../../agent/engine/engine.js';
import type { Engine, GenerationRequest } from '../../agent/engine/types.js';
import { runPairs, type Side } from '../../agent/tools/bench/answers.js';
import { median } from '../../agent/util/median.js';
import { packagePath } from '../../agent/util/package-path.js';
import { REAL_SHAPES } from '../support/model-shapes.js';
import { predictableModel } from '../support/predictable-model.js';
import { realModel } from '../support/real-model.js';

const text = { type: 'string' } as const;
const { values: flags, positionals: cases } = parseArgs({
  allowPositionals: true,
  options: { placement: text, tokens: text, runs: text, 'draft-tokens': text, prepare: { type: 'boolean' } },
});
const [maxTokens, runs] = [Number(flags.tokens ?? 96), Number(flags.runs ?? 5)];

const HYBRID = { ...REAL_SHAPES['Qwen3.5-4B'], mix: 'Q4_0', mtp: true } as const;
/** The noise is what makes that share of drafts right among 248,320 normally distributed logits. */
const MODELS = {
  real: () => realModel('Q8_0'),
  dense: () => predictableModel({ ...REAL_SHAPES['Qwen3-4B'], mix: 'Q4_0' }),
  hybrid70: () => predictableModel(HYBRID, 0.145),
  hybrid53: () => predictableModel(HYBRID, 0.22),
  hybrid0: () => predictableModel(HYBRID, 10),
};

const PROSE = readFileSync(packagePath('test/fixtures/prose.txt'), 'utf8').replaceAll(/\s+/g, ' ');
const QUESTIONS = [
  'Explain step by step how a refrigerator works.',
  'Write a story about a lighthouse keeper who finds a map.',
  'Describe the causes of the French Revolution.',
  'Write a Python function that merges two sorted lists, and explain it.',
  'What should I think about before I adopt a dog?',
];

const times = <T>(count: number, make: (index: number) => T): T[] => Array.from({ length: count }, (_, at) => make(at));
const chat = (content: string, ...before) => ({ messages: [...before, { role: 'user', content }] });
const ask = (prompt): GenerationRequest => ({ prompt, maxTokens, temperature: 0 });

/** Prompts whose answers repeat nothing on purpose. */
function fresh(real: boolean): GenerationRequest[] {
  if (!real) return times(runs, (run) => ask({ tokens: [1000 + run] }));
  return times(runs, (run) => ({ ...ask(chat(QUESTIONS[run % QUESTIONS.length])), temperature: 0.7 }));
}

/** A synthetic model's answer depends on the last token alone, so an edited copy of it can be put in the prompt. */
async function quoting(engine: Engine, real: boolean, editEvery = 10): Promise<GenerationRequest[]> {
  const passage = (run: number) =>
    PROSE.split(/(?<=\.) /)
      .slice(4 * run)
      .join(' ')
      .slice(0, 5 * maxTokens);
  if (real) return times(runs, (run) => ask(chat(`Repeat this text exactly:\n\n${passage(run)}`)));
  const answers = await Promise.all(fresh(false).map((request) => engine.generate(request)));
  return answers.map(({ promptTokens, tokens }) => {
    const edited = tokens.map((token, at) => (at % editEvery === editEvery - 1 ? 300 + at : token));
    return ask({ tokens: [...promptTokens, ...edited, ...promptTokens] });
  });
}

async function compared(engine: Engine, requests: GenerationRequest[], side: Partial<Side>) {
  const { runs: pairs, ...figures } = await runPairs(engine, requests, { mode: 'off', parallel: 1, ...side });
  return { ...figures, gains: pairs.map((pair) => pair.on.committed_tps / pair.off.committed_tps) };
}

/** Each pair has a system prompt of its own, of about 1,000 tokens, and two questions. */
async function sharedPrefix(engine: Engine, real: boolean) {
  const pairs = [];
  await engine.generate({ ...ask(chat(PROSE.slice(0, 150))), maxTokens: 1 });
  for (let run = 0; run < runs; run++) {
    const system = { role: 'system', content: `${run}. ${PROSE}`.slice(0, real ? 4700 : 2200) };
    const answer = (question: string) => engine.generate({ ...ask(chat(question, system)), maxTokens: 1 });
    pairs.push([await answer('Who wrote this?'), await answer('Is it true?')]);
  }
  const gains = pairs.map(([first, second]) => first.timings.firstTokenMs / second.timings.firstTokenMs);
  const [first_ms, second_ms] = [0, 1].map((which) => median(pairs.map((pair) => pair[which].timings.firstTokenMs)));
  const [, { promptTokens, cachedTokens }] = pairs[0];
  return { prompt_tokens: promptTokens.length, reused: cachedTokens, first_ms, second_ms, gain: median(gains), gains };
}

const WORKLOADS = {
  quote: async (engine, real) => compared(engine, await quoting(engine, real), { mode: 'ngram' }),
  'loose-quote': async (engine, real) => compared(engine, await quoting(engine, real, 4), { mode: 'ngram' }),
  'auto-quote': async (engine, real) => compared(engine, await quoting(engine, real), { mode: 'auto' }),
  auto: (engine, real) => compared(engine, fresh(real), { mode: 'auto' }),
  mtp: (engine, real) => compared(engine, fresh(real), { mode: 'mtp' }),
  four: (engine, real) => compared(engine, fresh(real), { parallel: 4 }),
  prefix: sharedPrefix,
} satisfies Record<string, (engine: Engine, real: boolean) => Promise<object>>;

const rounded = (_: string, value: unknown) => (typeof value === 'number' ? Number(value.toFixed(3)) : value);

let open: { model: string; engine: Engine } | undefined;
for (const name of cases) {
  const [workload, model] = name.split(':');
  if (!(workload in WORKLOADS && model in MODELS)) {
    throw new Error(`${name} is not one of ${Object.keys(WORKLOADS)}, a colon, and one of ${Object.keys(MODELS)}`);
  }
  const modelPath = await MODELS[model]();
  if (flags.prepare) continue;
  if (open?.model !== model) {
    await open?.engine.close();
    const engine = await openEngine({
      modelPath,
      placement: flags.placement ?? 'cpu',
      context: 2048,
      parallel: 4,
      draftTokens: flags['draft-tokens'] && Number(flags['draft-tokens']),
      cacheFolder: packagePath('.cache/plugins'),
      onEvent: ({ message }) => console.error(message),
    });
    open = { model, engine };
  }
  const figures = await WORKLOADS[workload](open.engine, model === 'real');
  const { placement } = open.engine.status();
  console.log(JSON.stringify({ name, synthetic: model !== 'real', placement, ...figures }, rounded));
}
await open?.engine.close();
