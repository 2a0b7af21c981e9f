/** A request's defaults and limits. Messages name options as a prompt message spells them. */
import { HexlingError } from '../errors.js';
import type { EmbeddingRequest, GenerationRequest, Prompt } from './types.js';

export const DEFAULTS = {
  maxTokens: 512,
  temperature: 0.7,
  topK: 40,
  topP: 0.95,
  minP: 0.05,
  repeatPenalty: 1,
  repeatLastN: 64,
  presencePenalty: 0,
  frequencyPenalty: 0,
} as const;

export interface Range {
  readonly whole: boolean;
  readonly min: number;
  readonly max: number;
}

const LONGEST_TIMER_MS = 2 ** 31 - 1;

export const RANGES = {
  maxTokens: { whole: true, min: 1, max: Number.MAX_SAFE_INTEGER },
  temperature: { whole: false, min: 0, max: 100 },
  topK: { whole: true, min: 0, max: Number.MAX_SAFE_INTEGER },
  topP: { whole: false, min: 0, max: 1 },
  minP: { whole: false, min: 0, max: 1 },
  repeatPenalty: { whole: false, min: 0.01, max: 100 },
  repeatLastN: { whole: true, min: -1, max: Number.MAX_SAFE_INTEGER },
  presencePenalty: { whole: false, min: -2, max: 2 },
  frequencyPenalty: { whole: false, min: -2, max: 2 },
  seed: { whole: true, min: Number.MIN_SAFE_INTEGER, max: Number.MAX_SAFE_INTEGER },
  logprobs: { whole: true, min: 0, max: 1000 },
  timeoutMs: { whole: false, min: 1, max: LONGEST_TIMER_MS },
} as const satisfies Partial<Record<keyof GenerationRequest, Range>>;

/** As `maxTokens`: only the context ends the answer. */
export const NO_LIMIT = Number.MAX_SAFE_INTEGER;
/** Of `logitBias`, in either direction. */
export const MOST_BIAS = 100;
export const MAX_STOP_STRINGS = 16;
export const MAX_STOP_LENGTH = 256;
/** In one request for embeddings, as at OpenAI. */
export const MAX_TEXTS = 2048;
/** In one request. A context of the usual size holds 60. */
export const MAX_IMAGES = 256;
export const MAX_TOOLS = 128;
export const TOOL_NAME = /^[\w.-]{1,64}$/;
/** Of a schema, and of an earlier call's arguments. */
export const MAX_NESTING = 64;

function refuse(message: string): never {
  throw new HexlingError('invalid_request', message);
}

export function isWithin(value: unknown, { whole, min, max }: Range): boolean {
  return typeof value === 'number' && value >= min && value <= max && (!whole || Number.isInteger(value));
}

function checkNumber(key: string, value: unknown, range: Range): void {
  if (value === undefined || isWithin(value, range)) return;
  const { whole, min, max } = range;
  const name = key.replace(/[A-Z]/g, (capital) => `_${capital.toLowerCase()}`);
  const given = typeof value === 'number' ? value : `a value of type ${typeof value}`;
  refuse(`${name} must be a ${whole ? 'whole ' : ''}number from ${min} to ${max}, not ${given}`);
}

function checkStop(stop: unknown): void {
  if (stop === undefined) return;
  const usable = (each: unknown): boolean => typeof each === 'string' && each !== '' && each.length <= MAX_STOP_LENGTH;
  if (Array.isArray(stop) && stop.length <= MAX_STOP_STRINGS && stop.every(usable)) return;
  refuse(`stop must be a list of at most ${MAX_STOP_STRINGS} strings, each of 1 to ${MAX_STOP_LENGTH} characters`);
}

export function checkPrompt(prompt: Prompt, vocabSize: number): void {
  const forms =
    typeof prompt === 'object' && prompt ? ['messages', 'text', 'tokens'].filter((key) => key in prompt) : [];
  if (forms.length !== 1) refuse('a prompt must have exactly one of messages, text and tokens');
  if ('messages' in prompt) {
    if (!Array.isArray(prompt.messages) || prompt.messages.length === 0)
      refuse('messages must list at least one message');
    const wrong = prompt.messages.findIndex(
      (message) => typeof message?.role !== 'string' || message.role === '' || typeof message.content !== 'string',
    );
    if (wrong >= 0) refuse(`messages[${wrong}] must have a role and a content, both strings`);
  } else if ('text' in prompt) {
    if (typeof prompt.text !== 'string') refuse("the prompt's text must be a string");
  } else {
    if (!Array.isArray(prompt.tokens)) refuse("the prompt's tokens must be a list of ids");
    const range = { whole: true, min: 0, max: vocabSize - 1 };
    for (const token of prompt.tokens) checkNumber('a prompt token', token ?? null, range);
  }
}

/** Throws `invalid_request` unless every option has its type and is in its range. */
export function checkOptions(request: GenerationRequest): void {
  for (const [key, range] of Object.entries(RANGES)) checkNumber(key, request[key as keyof typeof RANGES], range);
  checkStop(request.stop);
}

export function checkBias({ logitBias }: GenerationRequest, vocabSize: number): void {
  for (const [token, bias] of logitBias ?? []) {
    checkNumber('a token of logitBias', token, { whole: true, min: 0, max: vocabSize - 1 });
    checkNumber('a value of logitBias', bias, { whole: false, min: -MOST_BIAS, max: MOST_BIAS });
  }
}

export function checkTexts({ texts, timeoutMs }: EmbeddingRequest): void {
  checkNumber('timeoutMs', timeoutMs, RANGES.timeoutMs);
  if (texts.length < 1 || texts.length > MAX_TEXTS)
    refuse(`input must have 1 to ${MAX_TEXTS} texts, not ${texts.length}`);
  const empty = texts.indexOf('');
  if (empty >= 0) refuse(`${texts.length > 1 ? `input[${empty}]` : 'the text'} is empty; give some text`);
}
