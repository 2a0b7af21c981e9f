/** What a new model must do before it takes the old one's place. */

import { once } from 'node:events';
import { departureOf, dictate, namesColour, type Probe, probe } from '../../engine/probe.js';
import type { Engine, JobRequest } from '../../engine/types.js';
import { HexlingError, messageOf } from '../../errors.js';
import type { Task } from '../../model/task.js';
import type { Checks, Trial } from '../../protocol/trial.js';
import { sum } from '../../util/sum.js';

/** Without the penalties that a model's file may set, so that every release of the agent judges alike. */
const GREEDY = { temperature: 0, repeatPenalty: 1, presencePenalty: 0, frequencyPenalty: 0 };
const TRIAL = { prompt: { messages: [{ role: 'user', content: 'Hi' }] }, maxTokens: 4, temperature: 0 };
/** It repeats nothing, so no draft helps. */
const TIMED_TEXT = 'One red fox ran up a hill, sat by an old oak, and saw six men go to sea.';
// A trial that fails in one of these ways says nothing against the file.
const PASSING = ['out_of_memory', 'invalid_placement', 'backend_failed', 'timeout'];

/** A WAV file with a beep amid a second of silence. Silence alone would never reach the model. */
function beep(): Uint8Array {
  const header = 'RIFF\x64\x1f\0\0WAVEfmt \x10\0\0\0\x01\0\x01\0\x40\x1f\0\0\x40\x1f\0\0\x01\0\x08\0data\x40\x1f\0\0';
  const samples = new Uint8Array(8000).map((_, at) => 128 + (at > 3000 && at < 5000 ? 60 * Math.sin(at / 3) : 0));
  return Buffer.concat([Buffer.from(header, 'latin1'), samples]);
}

const TRIALS: Readonly<Record<Task, (engine: Engine, job: JobRequest) => Promise<unknown>>> = {
  chat: (engine, job) => engine.generate({ ...TRIAL, ...job }),
  embed: (engine, job) => engine.embed({ texts: ['Hi'], ...job }),
  transcribe: (engine, job) => engine.transcribe({ audio: beep(), ...job }),
};

/** A mistake of the model, or of this device's arithmetic. Another try would end the same. */
const failure = (message: string): HexlingError => new HexlingError('invalid_model', message);

async function reproduce(engine: Engine, expected: readonly Probe[], job: JobRequest): Promise<void> {
  const actual = await probe(engine, expected[0].tokens, job);
  const [departure, ...others] = expected.map((each) => departureOf(engine.task, actual, each));
  if (!departure || others.includes(undefined)) return;
  const remedy = 'Send the command doctor, or try another placement.';
  throw failure(
    `as ${engine.status().placement}, the model is not what the operator measured: ${departure}. ${remedy}`,
  );
}

async function checkCases(engine: Engine, { cases = [] }: Checks, job: JobRequest): Promise<void> {
  for (const [index, { prompt, system, pattern, schema, max_tokens }] of cases.entries()) {
    const messages = [...(system ? [{ role: 'system', content: system }] : []), { role: 'user', content: prompt }];
    const request = { prompt: { messages }, maxTokens: max_tokens, ...GREEDY, schema, ...job };
    const { text, finishReason } = await engine.generate(request);
    // Not the answer itself, since whoever reads reports may not read answers.
    if (schema && finishReason !== 'stop') throw failure(`the JSON for case ${index + 1} of the checks never ended`);
    if (pattern !== undefined && !new RegExp(pattern, 'u').test(text)) {
      throw failure(`the answer to case ${index + 1} of the checks does not match its pattern`);
    }
  }
}

/** By the time spent computing, since the model in force goes on answering in between. */
async function speedOf(engine: Engine, job: JobRequest): Promise<number> {
  const { promptTokens } = await engine.generate({ prompt: { text: TIMED_TEXT }, maxTokens: 1, ...job });
  const busyMs: number[] = [];
  await dictate(engine, { prompt: { tokens: promptTokens.slice(0, 2) }, ...job }, promptTokens.slice(2), () => {
    busyMs.push(sum(engine.status().backends.map((each) => each.busyMs)));
  });
  return (1000 * (busyMs.length - 1)) / (busyMs[busyMs.length - 1] - busyMs[0]);
}

async function checkSpeed(engine: Engine, least: number, job: JobRequest): Promise<void> {
  if ((await speedOf(engine, job)) >= least) return;
  // A new model starts on the CPU, while the accelerators are measured.
  job.signal?.throwIfAborted();
  await Promise.race([engine.replan?.(), ...(job.signal ? [once(job.signal, 'abort')] : [])]);
  const speed = await speedOf(engine, job);
  if (!(speed >= least)) throw failure(`it decodes ${speed.toFixed(1)} tokens/s, and the checks ask for ${least}`);
}

/** `job.timeoutMs` holds for each request. */
export async function runTrial(engine: Engine, task: Task, trial: Trial, job: JobRequest): Promise<void> {
  try {
    await TRIALS[task](engine, job);
    if (trial.probes) await reproduce(engine, trial.probes, job);
    if (trial.names_colour !== undefined && !(await namesColour(engine, job)) && trial.names_colour) {
      throw failure('the model does not name the colour of a picture, as it did for the operator');
    }
    const { checks = {} } = trial;
    await checkCases(engine, checks, job);
    if (checks.min_tokens_per_second) await checkSpeed(engine, checks.min_tokens_per_second, job);
  } catch (error) {
    job.signal?.throwIfAborted();
    const code = error instanceof HexlingError && PASSING.includes(error.code) ? error.code : 'invalid_model';
    const cause =
      code === 'timeout' ? `a request took over ${job.timeoutMs} ms; raise updates.trial_seconds` : messageOf(error);
    throw new HexlingError(code, `The trial failed: ${cause}`);
  }
  job.signal?.throwIfAborted();
}
