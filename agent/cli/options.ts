/** Options that several commands share, with their HEXLING_* variables, and strict parsers for values. */

import { type Command, InvalidArgumentError, Option } from 'commander';
import type { Range } from '../engine/request.js';
import type { EngineOptions } from '../engine/types.js';
import { messageOf } from '../errors.js';
import { KV_TYPES, type KvType } from '../model/ops.js';
import { parsePlacement } from '../placement/notation.js';
import { pluginCacheFolder, stateFolder, statePath } from '../store/state-folder.js';
import { printNote } from './output.js';
import { withProgressBar } from './progress-bar.js';

type Parser<T> = (text: string) => T;

function numberParser(kind: string, shape: RegExp, min: number, max: number): Parser<number> {
  const range = max === Number.MAX_SAFE_INTEGER ? `of at least ${min}` : `from ${min} to ${max}`;
  return (text) => {
    const value = Number(text);
    if (shape.test(text.trim()) && value >= min && value <= max) return value;
    throw new InvalidArgumentError(`Give ${kind} ${range}.`);
  };
}

export function wholeNumber(min = 0, max = Number.MAX_SAFE_INTEGER): Parser<number> {
  return numberParser('a whole number', /^[+-]?\d+$/, min, max);
}

export function decimal(min = 0, max = Number.MAX_SAFE_INTEGER): Parser<number> {
  return numberParser('a number', /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i, min, max);
}

export function inRange({ whole, min, max }: Range): Parser<number> {
  return (whole ? wholeNumber : decimal)(min, max);
}

/** Takes any letter case, and returns the choice as it is spelled here. */
export function oneOf<const T extends string>(choices: readonly T[]): Parser<T> {
  return (text) => {
    const choice = choices.find((candidate) => candidate.toLowerCase() === text.trim().toLowerCase());
    if (choice === undefined) throw new InvalidArgumentError(`Give one of: ${choices.join(', ')}.`);
    return choice;
  };
}

export function commaList<T>(parse: Parser<T>): Parser<T[]> {
  return (text) => text.split(',').map((item) => parse(item));
}

/** Checks the syntax only: whether it can be had depends on the model and the board. */
function placementText(text: string): string {
  try {
    parsePlacement(text);
    return text;
  } catch (error) {
    throw new InvalidArgumentError(messageOf(error));
  }
}

/** For an option that may be given several times. */
export function repeated(text: string, earlier: readonly string[] = []): string[] {
  return [...earlier, text];
}

/** An option that `--some-name` or HEXLING_SOME_NAME sets. An empty variable counts as unset. */
export function optionWithVariable(flags: string, description: string): Option {
  const option = new Option(flags, description);
  const variable = `HEXLING_${option.name().toUpperCase().replaceAll('-', '_')}`;
  return process.env[variable] === '' ? option : option.env(variable);
}

export function jsonOption(): Option {
  return new Option('--json', 'print one JSON value');
}

export function kvTypeOption(): Option {
  return optionWithVariable('--kv-type <type>', 'f16, or int8 for a KV cache of half the size').argParser(
    oneOf(KV_TYPES),
  );
}

export function stateDirOption(): Option {
  return optionWithVariable('--state-dir <folder>', 'where models and other state are kept');
}

function modelOption(): Option {
  return optionWithVariable('--model <model>', 'a path, a name from the catalog, or hf:owner/repo[:quant]');
}

export interface ModelFlags {
  readonly model?: string;
  readonly stateDir?: string;
}

export interface EngineFlags extends ModelFlags {
  readonly threads?: number;
  readonly context?: number;
  readonly kvType?: KvType;
  readonly placement?: string;
  readonly prefillPlacement?: string;
  readonly activations?: 'int8' | 'f32';
}

/** Adds the options of `ModelFlags`. */
export function addModelOptions(command: Command): Command {
  return command.addOption(modelOption()).addOption(stateDirOption());
}

/** Adds the options of `EngineFlags` but for the placements. */
export function addSessionOptions(command: Command): Command {
  return addModelOptions(command)
    .addOption(optionWithVariable('--threads <n>', 'CPU threads').argParser(wholeNumber(1, 256)))
    .addOption(optionWithVariable('--context <n>', 'tokens of prompt and answer together').argParser(wholeNumber(1)))
    .addOption(kvTypeOption())
    .addOption(optionWithVariable('--activations <type>', 'int8 or f32').argParser(oneOf(['int8', 'f32'])));
}

/** Adds the options of `EngineFlags`. */
export function addEngineOptions(command: Command): Command {
  return addSessionOptions(command)
    .addOption(
      optionWithVariable('--placement <placement>', 'auto, a back end, or ranges: htp:0-11,opencl:head').argParser(
        placementText,
      ),
    )
    .addOption(
      optionWithVariable('--prefill-placement <placement>', 'the same, for the prompt').argParser(placementText),
    );
}

export function modelsFolderFrom(flags: ModelFlags): string {
  return statePath(stateFolder(flags.stateDir), 'models');
}

/** The path of the model's file (the default model's if none is named), fetched into the state folder if need be. */
export async function modelPathFrom(flags: ModelFlags): Promise<string> {
  const { DEFAULT_MODEL, resolveModel } = await import('../model/resolve.js');
  const folder = modelsFolderFrom(flags);
  return withProgressBar((onProgress) => resolveModel(flags.model ?? DEFAULT_MODEL, { folder, onProgress }));
}

/** For `openEngine`. Events, such as a back end's fault, are printed on stderr. */
export async function engineOptionsFrom(flags: EngineFlags): Promise<EngineOptions> {
  const { threads, context, kvType, placement, prefillPlacement, activations } = flags;
  return {
    modelPath: await modelPathFrom(flags),
    threads,
    context,
    kvType,
    placement,
    prefillPlacement,
    activations,
    cacheFolder: pluginCacheFolder(stateFolder(flags.stateDir)),
    onEvent: (event) => printNote(event.message),
  };
}
