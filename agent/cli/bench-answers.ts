/** `hexling bench --speculation` and `--parallel`: a real answer, with the feature off and on. */

import type { Command } from 'commander';
import { RANGES } from '../engine/request.js';
import { HexlingError } from '../errors.js';
import type { AnswersRecord, Pair } from '../tools/bench/answers.js';
import type { CoolingOptions } from '../tools/bench/conditions.js';
import { type EngineFlags, engineOptionsFrom, inRange, wholeNumber } from './options.js';
import { printJson, printNote, printTable } from './output.js';
import { addSpeculationOptions, type SpeculationFlags, speculationFrom } from './speculation-options.js';

interface Flags extends EngineFlags, SpeculationFlags {
  readonly parallel?: number;
  readonly prompt?: string;
  readonly raw?: boolean;
  readonly temperature?: number;
  readonly decode: number;
  readonly repeat: number;
  readonly json?: boolean;
}

const DEFAULT_PROMPT = 'Explain step by step how a refrigerator works.';

/** HEXLING_SPECULATION alone is meant for `serve`, and does not change what `bench` measures. */
export function asksForAnswers(command: Command): boolean {
  const isGiven = (name: string): boolean => command.getOptionValueSource(name) === 'cli';
  const asks = ['speculation', 'draftTokens', 'draftWindow', 'parallel', 'prompt', 'raw', 'temperature'].some(isGiven);
  const unused = ['prefill', 'depth'].find(isGiven);
  if (asks && unused) throw new HexlingError('usage', `a matched run reads its --prompt; leave out --${unused}`);
  return asks;
}

function printPair({ off, on }: Pair): void {
  printNote(`off ${off.committed_tps.toFixed(1)}, on ${on.committed_tps.toFixed(1)} committed tokens/s`);
}

function printRecord({ model, placement, emulated, condition, speculation: on }: AnswersRecord): void {
  printTable([
    ['model', model],
    ['placement', `${placement}${emulated ? ' (emulated)' : ''}`],
    ['off, 1 at once', `${on.off_tps.toFixed(1)} committed tokens/s`],
    [`${on.mode}, ${on.parallel} at once`, `${on.committed_tps.toFixed(1)} committed tokens/s`],
    ['gain', `${on.gain.toFixed(2)}×`],
    ['tokens', `${on.drafted} drafted, ${on.accepted} accepted, ${on.committed} committed`],
    ['acceptance', on.acceptance === null ? 'nothing was drafted' : `${Math.round(100 * on.acceptance)}%`],
    ['answers', on.same_tokens ? 'the same' : 'differ'],
    ['condition', condition],
  ]);
}

export async function runAnswers(flags: Flags, cooling: CoolingOptions): Promise<AnswersRecord> {
  const { benchAnswers } = await import('../tools/bench/answers.js');
  const { parallel = 1, prompt: text = DEFAULT_PROMPT, temperature = 0, decode: maxTokens } = flags;
  const mode = flags.speculation ?? (parallel > 1 ? 'off' : 'auto');
  const options = { ...(await engineOptionsFrom(flags)), ...speculationFrom(flags), ...cooling };
  const prompt = flags.raw ? { text } : { messages: [{ role: 'user', content: text }] };
  const requests = Array(flags.repeat).fill({ prompt, temperature, maxTokens });
  const record = await benchAnswers(options, requests, { mode, parallel }, printPair);
  if (flags.json) printJson(record);
  else printRecord(record);
  return record;
}

export function addAnswersOptions(command: Command): Command {
  return addSpeculationOptions(command, 'match an answer under ngram, mtp or auto against one under off')
    .option('--parallel <n>', 'match this many answers at once against one alone', wholeNumber(1, 64))
    .option('--prompt <text>', "the user's message in a matched run")
    .option('--raw', 'continue that prompt with no chat template')
    .option('--temperature <t>', 'in a matched run (default: 0)', inRange(RANGES.temperature));
}
