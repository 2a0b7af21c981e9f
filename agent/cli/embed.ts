/** `hexling embed`: a vector for each text, here or on the fleet. */
import type { Command } from 'commander';
import { checkTexts } from '../engine/request.js';
import { numbersOf } from '../protocol/vectors.js';
import { addFleetOptions, askFleet, type FleetFlags, requestFieldsFrom, runsHere } from './ask-fleet.js';
import { addEngineOptions, type EngineFlags, engineOptionsFrom, jsonOption } from './options.js';
import { printJson } from './output.js';
import { readStdin } from './text-input.js';

interface Flags extends EngineFlags, FleetFlags {
  readonly json?: boolean;
}

interface Result {
  readonly embeddings: readonly ArrayLike<number>[];
  readonly usage: object;
}

async function embedHere(texts: string[], flags: Flags): Promise<Result> {
  const { openEngine } = await import('../engine/engine.js');
  const engine = await openEngine({ ...(await engineOptionsFrom(flags)), task: 'embed' });
  try {
    const { vectors, promptTokens } = await engine.embed({ texts, timeoutMs: requestFieldsFrom(flags).timeout_ms });
    const { model, placement } = engine.status();
    const usage = { prompt_tokens: promptTokens, total_tokens: promptTokens };
    return { embeddings: vectors, usage, ...{ model, placement } };
  } finally {
    await engine.close();
  }
}

async function embed(words: string[], flags: Flags, command: Command): Promise<void> {
  const isHere = runsHere(command);
  const piped = words.includes('-') ? await readStdin() : '';
  const texts = words.map((text) => (text === '-' ? piped : text));
  checkTexts({ texts });
  const result: Result = await (isHere
    ? embedHere(texts, flags)
    : askFleet(flags, (client, options) => client.embed({ ...requestFieldsFrom(flags), input: texts }, options)));
  const embeddings = result.embeddings.map(numbersOf);
  if (flags.json) printJson({ ...result, embeddings });
  else for (const vector of embeddings) printJson(vector);
}

export function register(program: Command): void {
  const command = program
    .command('embed')
    .description('print a vector for each text: computed here with --model, and otherwise by the fleet')
    .argument('<text...>', 'the texts, each in quotes; - reads one from stdin');
  addFleetOptions(addEngineOptions(command)).addOption(jsonOption()).action(embed);
}
