/** The options of speculation and batching, for the commands that answer prompts. */
import type { Command } from 'commander';
import type { EngineOptions } from '../engine/types.js';
import { SPECULATION_MODES } from '../runtime/settings.js';
import { oneOf, optionWithVariable, wholeNumber } from './options.js';

export type SpeculationFlags = Pick<EngineOptions, 'speculation' | 'draftTokens' | 'draftWindow' | 'cacheMb'>;

/** Adds the options of `SpeculationFlags`. */
export function addSpeculationOptions(command: Command, modeHelp = 'off, ngram, mtp or auto (default)'): Command {
  const option = <T>(flags: string, help: string, parse: (text: string) => T) =>
    optionWithVariable(flags, help).argParser(parse);
  return command
    .addOption(option('--speculation <mode>', modeHelp, oneOf(SPECULATION_MODES)))
    .addOption(option('--draft-tokens <n>', 'fixes the length of ngram and mtp drafts', wholeNumber(1, 7)))
    .addOption(option('--draft-window <n>', 'most positions that the MTP block attends over', wholeNumber(16)))
    .addOption(option('--cache-mb <n>', 'memory for sequences beyond the first', wholeNumber()));
}

export function speculationFrom({
  speculation,
  draftTokens,
  draftWindow,
  cacheMb,
}: SpeculationFlags): SpeculationFlags {
  return { speculation, draftTokens, draftWindow, cacheMb };
}
