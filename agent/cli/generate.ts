/** `hexling generate`: one answer, with no broker. */
import { type Command, Option } from 'commander';
import { checkOptions, DEFAULTS, RANGES } from '../engine/request.js';
import type { Completion, GenerationRequest, Image, Prompt } from '../engine/types.js';
import { HexlingError, messageOf } from '../errors.js';
import { SAMPLING_KEYS } from '../model/sampling-keys.js';
import { replyOptionsOf, toolCallMessageOf } from '../service/tasks/reply-options.js';
import { addImageOptions, type ImageFlags, imagesFrom } from './image-input.js';
import { addMmprojOptions, type MmprojFlags } from './mmproj-options.js';
import {
  addEngineOptions,
  commaList,
  type EngineFlags,
  engineOptionsFrom,
  inRange,
  jsonOption,
  repeated,
  wholeNumber,
} from './options.js';
import { printJson, printNote, printText } from './output.js';
import {
  addReplyOptions,
  printToolCalls,
  type ReplyFlags,
  replyFieldsFrom,
  requireWhole,
  thoughtPrinter,
} from './reply-options.js';
import { addSpeculationOptions, type SpeculationFlags, speculationFrom } from './speculation-options.js';

interface Flags
  extends EngineFlags,
    ImageFlags,
    MmprojFlags,
    ReplyFlags,
    SpeculationFlags,
    Omit<GenerationRequest, 'prompt'> {
  readonly prompt?: string;
  readonly promptTokens?: number[];
  readonly system?: string;
  readonly raw?: boolean;
  readonly json?: boolean;
}

const NUMBER_OPTIONS: Record<keyof typeof RANGES, [flags: string, description: string]> = {
  maxTokens: ['--max-tokens <n>', 'most tokens in the answer'],
  temperature: ['--temperature <t>', '0 always takes the likeliest token'],
  topK: ['--top-k <n>', 'draw among this many tokens; 0 for all'],
  topP: ['--top-p <p>', 'draw among the tokens that make up this probability'],
  minP: ['--min-p <p>', 'skip tokens below this share of the likeliest'],
  repeatPenalty: ['--repeat-penalty <x>', 'above 1, discourages recent tokens'],
  repeatLastN: ['--repeat-last-n <n>', 'how many tokens count as recent; -1 for all'],
  presencePenalty: ['--presence-penalty <x>', 'subtracted from tokens that the answer has used'],
  frequencyPenalty: ['--frequency-penalty <x>', 'the same, for each use'],
  seed: ['--seed <n>', 'makes the answer repeatable'],
  logprobs: ['--logprobs <k>', 'with --json, the k likeliest tokens at each step'],
  timeoutMs: ['--timeout-ms <n>', 'fail if the answer takes longer'],
};

const INTERRUPTED = 130;
const ONE_ANSWER = { task: 'chat', parallel: 1, prefixReuse: false } as const;

function promptFrom({ prompt, promptTokens, system, raw }: Flags, images: readonly Image[]): Prompt {
  if (images.length > 0 && (raw || promptTokens))
    throw new HexlingError('usage', '--image needs the chat template; leave out --raw and --prompt-tokens');
  if (promptTokens) return { tokens: promptTokens };
  if (prompt === undefined) throw new HexlingError('usage', 'there is no prompt; give --prompt or --prompt-tokens');
  if (raw) return { text: prompt };
  const instructions = system === undefined ? [] : [{ role: 'system', content: system }];
  return {
    messages: [
      ...instructions,
      { role: 'user', content: prompt, ...(images.length > 0 && { parts: [...images, prompt] }) },
    ],
  };
}

/** Mistakes show before the model is fetched and loaded. */
function requestFrom(flags: Flags, images: readonly Image[]): GenerationRequest {
  const request = { ...flags, prompt: promptFrom(flags, images) };
  try {
    checkOptions(request);
  } catch (error) {
    throw new HexlingError('usage', messageOf(error));
  }
  return request;
}

function toJson(
  { text, reasoning, toolCalls, tokens, promptTokens, finishReason, logprobs, speculation, timings }: Completion,
  placement: string,
): object {
  return {
    text,
    reasoning_content: reasoning,
    tool_calls: toolCalls?.map(toolCallMessageOf),
    tokens,
    prompt_tokens: promptTokens,
    finish_reason: finishReason,
    logprobs: logprobs ?? [],
    placement,
    speculation: { ...speculation, committed: tokens.length },
    timings: {
      image_ms: timings.imageMs,
      first_token_ms: timings.firstTokenMs,
      prefill_tps: timings.prefillTps,
      decode_tps: timings.decodeTps,
      total_ms: timings.totalMs,
    },
  };
}

function printSummary(
  { text, toolCalls, tokens, promptTokens, finishReason, timings }: Completion,
  placement: string,
): void {
  if (!text.endsWith('\n') && (text || !toolCalls)) printText('\n');
  printToolCalls(toolCalls?.map(toolCallMessageOf));
  const seen = timings.imageMs === undefined ? '' : `images in ${(timings.imageMs / 1000).toFixed(1)} s, `;
  const prompt = `${seen}${promptTokens.length} prompt tokens at ${timings.prefillTps.toFixed(1)}/s`;
  printNote(
    `${prompt}, ${tokens.length} generated at ${timings.decodeTps.toFixed(1)}/s, ${finishReason}, ${placement}`,
  );
}

async function generate(flags: Flags): Promise<void> {
  const fields = await replyFieldsFrom(flags);
  const images = await imagesFrom(flags);
  const mmproj = flags.mmproj ?? (images.length > 0 ? undefined : false);
  const request = { ...requestFrom(flags, images), ...replyOptionsOf(fields) };
  const { openEngine } = await import('../engine/engine.js');
  const engine = await openEngine({
    ...(await engineOptionsFrom(flags)),
    ...speculationFrom(flags),
    ...ONE_ANSWER,
    mmproj,
  });
  const interrupt = new AbortController();
  const cancel = (): void => interrupt.abort();
  process.once('SIGINT', cancel);
  try {
    const { onReasoning, end: endThought } = thoughtPrinter();
    const onText = (text: string): void => {
      endThought();
      printText(text);
    };
    const printers = flags.json ? {} : { onText, onReasoning };
    const completion = await engine.generate({ ...request, ...printers, signal: interrupt.signal }).finally(endThought);
    const { placement, prefillPlacement = placement, vision } = engine.status();
    if (flags.json)
      printJson({
        ...toJson(completion, placement),
        prefill_placement: prefillPlacement,
        vision_placement: vision?.placement,
      });
    else printSummary(completion, placement);
    if (!flags.json) requireWhole(fields, completion.finishReason);
    if (interrupt.signal.aborted) process.exitCode = INTERRUPTED;
  } finally {
    process.off('SIGINT', cancel);
    await engine.close();
  }
}

export function register(program: Command): void {
  const command = program
    .command('generate')
    .description('answer one prompt, with no broker')
    .option('--prompt <text>', "a user's message")
    .addOption(new Option('--system <text>', 'a system message before it').conflicts('raw'))
    .option('--raw', 'continue the prompt as it stands, with no chat template')
    .addOption(
      new Option('--prompt-tokens <ids>', 'continue these token ids, such as 1,2,3')
        .argParser(commaList(wholeNumber()))
        .conflicts(['prompt', 'system']),
    )
    .option('--stop <text>', 'end the answer before this text; may be repeated', repeated);
  const defaults: Partial<Record<string, number>> = DEFAULTS;
  for (const [key, range] of Object.entries(RANGES)) {
    const [flags, description] = NUMBER_OPTIONS[key as keyof typeof RANGES];
    const usual = key in SAMPLING_KEYS ? `the model's, or ${defaults[key]}` : defaults[key];
    command.option(flags, usual === undefined ? description : `${description} (default: ${usual})`, inRange(range));
  }
  addSpeculationOptions(addEngineOptions(addReplyOptions(addImageOptions(addMmprojOptions(command)))))
    .addOption(jsonOption())
    .action(generate);
}
