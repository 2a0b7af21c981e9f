/**
 * Measures a model on a small built-in sample. The figures show whether it makes sense, and whether another machine
 * computes the same. Manifests carry them, so the sentences and the recording must never change.
 */
import { readFile } from 'node:fs/promises';
import { distance } from 'fastest-levenshtein';
import type { Task } from '../model/task.js';
import { packagePath } from '../util/package-path.js';
import { sum } from '../util/sum.js';
import { argmax, logSumExp } from './logits.js';
import type { Engine, GenerationRequest, JobRequest } from './types.js';

export interface Probe {
  /** Of a chat model: the sample's tokens. */
  readonly tokens?: number[];
  /** The surprise of each token after the prompt, in nats; each pair of sentences' cosine; or the share of wrong letters. */
  readonly figures: number[];
}

/** The tokens before these are read as a prompt, so that both phases are tried. */
export const PROMPT_TOKENS = 32;
/** Neighbours mean the same in other words. */
export const SENTENCES = [
  'The dog is sleeping.',
  'A puppy takes a nap.',
  'How much does this cost?',
  'Tell me the price.',
  'Heavy rain fell all night.',
  'There was a downpour until morning.',
];
const SPOKEN = 'Please open the second valve, and tell me the pressure in the main tank.';

/** How far the figures may differ on average: several times what rounding does on any back end. */
const TOLERANCES: Readonly<Record<Task, number>> = { chat: 0.3, embed: 0.03, transcribe: 0.2 };

/** Makes a model write `tokens`, and shows `onStep` the logits from which each would have been drawn. */
export async function dictate(
  engine: Engine,
  request: GenerationRequest,
  tokens: readonly number[],
  onStep: (logits: Float32Array, token: number) => void,
): Promise<void> {
  let written = 0;
  const mask = (logits: Float32Array): void => {
    onStep(logits, tokens[written]);
    logits.fill(-Infinity)[tokens[written++]] = 0;
  };
  const constraint = { ready: async () => {}, mask, accept() {} };
  await engine.generate({ ...request, maxTokens: tokens.length, temperature: 0, constraint });
}

async function surprisesOf(engine: Engine, tokens: readonly number[], job: JobRequest): Promise<number[]> {
  const surprises: number[] = [];
  if (Math.min(tokens.length, engine.status().context) <= PROMPT_TOKENS) return surprises;
  const prompt = { tokens: tokens.slice(0, PROMPT_TOKENS) };
  await dictate(engine, { ...job, prompt }, tokens.slice(PROMPT_TOKENS), (logits, token) => {
    surprises.push(logSumExp(logits, logits[argmax(logits)]) - logits[token]);
  });
  return surprises;
}

async function cosinesOf(engine: Engine, job: JobRequest): Promise<number[]> {
  const { vectors } = await engine.embed({ texts: SENTENCES, ...job });
  const dot = (a: Float32Array, b: Float32Array): number => sum([...a].map((value, at) => value * b[at]));
  return vectors.flatMap((a) => vectors.map((b) => dot(a, b) / Math.sqrt(dot(a, a) * dot(b, b)) || 0));
}

async function mishearingOf(engine: Engine, job: JobRequest): Promise<number[]> {
  const audio = await readFile(packagePath('models/check.opus'));
  const { text } = await engine.transcribe({ audio, language: 'en', ...job });
  const [heard, spoken] = [text, SPOKEN].map((each) => each.toLowerCase().replace(/\P{L}/gu, ''));
  return [Math.min(1, distance(heard, spoken) / spoken.length)];
}

export async function probe(engine: Engine, tokens: number[] | undefined, job: JobRequest = {}): Promise<Probe> {
  const measures: Record<Task, () => Promise<number[]>> = {
    chat: () => surprisesOf(engine, tokens ?? [], job),
    embed: () => cosinesOf(engine, job),
    transcribe: () => mishearingOf(engine, job),
  };
  return { tokens, figures: (await measures[engine.task]()).map((figure) => Number(figure.toFixed(3))) };
}

/** How `actual` departs from `expected`, if it does. A short context gives only the first figures. */
export function departureOf(task: Task, actual: Probe, expected: Probe): string | undefined {
  const differences = actual.figures.map((figure, at) => Math.abs(figure - expected.figures[at]));
  const mean = sum(differences) / Math.max(1, differences.length);
  if (mean <= TOLERANCES[task]) return undefined;
  return `its figures differ by ${mean.toFixed(2)} on average, and rounding explains ${TOLERANCES[task]}`;
}

/** A PNG of one colour, which a blind model is unlikely to guess. */
const GREEN = Buffer.from(
  'iVBORw0KGgoAAAANSUhEUgAAAEAAAABAAQMAAACQp+OdAAAAA1BMVEUAqgDzkmm5AAAAD0lEQVR42mNgGAWjgHwAAAJAAAHgTR1EAAAAAElFTkSuQmCC',
  'base64',
);

/** Whether a vision model names the colour of a plain picture. */
export async function namesColour(engine: Engine, job: JobRequest = {}): Promise<boolean> {
  const content = 'What color is this image?';
  const messages = [{ role: 'user', content, parts: [{ data: GREEN }, content] }];
  const { text } = await engine.generate({
    prompt: { messages },
    maxTokens: 24,
    temperature: 0,
    thinking: false,
    ...job,
  });
  return /green/i.test(text);
}
