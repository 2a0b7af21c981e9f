/** From an incoming message to a request, and from a request to what the engine takes. */

import { createHash, randomUUID } from 'node:crypto';
import { HexlingError } from '../../errors.js';
import { knownSpelling, validate } from '../../protocol/fields.js';
import type { Incoming } from '../../protocol/mqtt/subscriptions.js';
import { checkSize, parseJson } from '../../protocol/payload.js';
import { type PromptMessage, promptSchema, requestId } from '../../protocol/prompt.js';
import { checkReplyTopic } from '../../protocol/topics.js';
import { decodeText, skimText } from '../../util/text.js';
import { parseOrNothing } from '../../util/values.js';
import type { Config } from '../config/schema.js';
import type { NamedRequest } from '../models/generate.js';
import { chatMessagesOf, replyOptionsOf } from './reply-options.js';

/** Where an answer goes. It is stored in the journal, so the correlation data is in base64. */
export interface Route {
  readonly topic: string;
  readonly correlation?: string;
}

export interface Request {
  readonly prompt: PromptMessage;
  /** The same for two prompts that ask the same, however and wherever they want it delivered. */
  readonly fingerprint: string;
  readonly route: Route;
  /** By the wall clock, which only a restart makes us rely on. */
  readonly acceptedAt: number;
  readonly sender?: string;
}

export type Reading = { readonly id: string; readonly route: Route } & (
  | { readonly request: Request }
  | { readonly error: HexlingError }
);

const SUBJECT = 'The prompt';
const MOST_USER_CHARACTERS = 256;
const MOST_CORRELATION_BYTES = 1024;
const JSON_START = /^\s*\{/;
const ADDRESS_MEMBER = /"(id|reply[-_]?to)"\s*:\s*(?:"([^"\\]{1,256})"|(\d{1,15})\b)/gi;
const EDGE_CHARACTERS = 1024;

interface Address {
  readonly id?: unknown;
  readonly reply_to?: unknown;
}

const addressKey = (key: string): string => knownSpelling(key, ['id', 'reply_to']);

/** Without parsing it. Tool calls have ids too, so a member that is seen to be outermost wins. */
function skimAddress(text: string): Address {
  const found: Record<string, string> = {};
  for (const { index, 0: member, 1: key, 2: quoted, 3: number } of text.matchAll(ADDRESS_MEMBER)) {
    const leads = index < EDGE_CHARACTERS && parseOrNothing(`${text.slice(0, index)}${member}}`);
    const trails = text.length - index < EDGE_CHARACTERS && parseOrNothing(`{${text.slice(index)}`);
    if (leads || trails) found[addressKey(key)] = quoted ?? number;
    else found[addressKey(key)] ??= quoted ?? number;
  }
  return found;
}

/** The id and reply topic of a payload that may be malformed or too large, so that even then its sender hears of it. */
function addressOf(payload: Buffer, mostBytes: number): Address {
  const text = skimText(payload);
  if (!JSON_START.test(text)) return {};
  if (payload.length > mostBytes) return skimAddress(text);
  try {
    const entries = Object.entries(parseJson(text, SUBJECT) as object);
    return Object.fromEntries(entries.map(([key, value]) => [addressKey(key), value]));
  } catch {
    return skimAddress(text);
  }
}

export function checkPromptSize(bytes: number, mostBytes: number): void {
  checkSize(bytes, mostBytes, SUBJECT, 'Shorten it, or raise prompts.max_bytes.');
}

function promptOf(payload: Buffer, mostBytes: number): PromptMessage {
  checkPromptSize(payload.length, mostBytes);
  const text = decodeText(payload, SUBJECT);
  if (text.trim() === '') throw new HexlingError('invalid_request', `${SUBJECT} is empty. Send text or a JSON object.`);
  const body = JSON_START.test(text) ? parseJson(text, SUBJECT) : { prompt: text.replaceAll('\r\n', '\n').trim() };
  // Fields that change nothing are not worth a write to flash.
  const checked = validate(promptSchema, body, SUBJECT, 'invalid_request');
  const { metadata, stream_options, safety_identifier, service_tier, ...prompt } = checked;
  return prompt;
}

export function fingerprintOf(id: string, prompt: PromptMessage): string {
  const { id: _id, stream, timeout_ms, reply_to, acknowledge, user, prompt_cache_key, ...question } = prompt;
  return createHash('sha256')
    .update(JSON.stringify([id, question]))
    .digest('hex')
    .slice(0, 24);
}

/** Senders are told apart by `user`, and by their reply topic without the request's id. */
function senderOf(id: string, { user }: PromptMessage, { topic }: Route): string {
  const levels = topic.split('/').filter((level) => level !== id);
  return JSON.stringify([levels.join('/'), user?.slice(0, MOST_USER_CHARACTERS)]);
}

/** Never throws over the message: a refusal, too, needs an id and a route. `model` is that of its topic. */
export function readPrompt(message: Incoming, target: string, config: Config, model?: string): Reading {
  const address = addressOf(message.payload, config.prompts.max_bytes);
  const id = requestId.safeParse(address.id).data ?? randomUUID();
  let route: Route = { topic: `${target}/response/${id}` };
  try {
    const { correlationData, responseTopic = address.reply_to } = message;
    if (correlationData && correlationData.length <= MOST_CORRELATION_BYTES) {
      route = { ...route, correlation: correlationData.toString('base64') };
    }
    if (typeof responseTopic === 'string') {
      checkReplyTopic(responseTopic, config.topic_root, config.mqtt.reply_prefixes);
      route = { ...route, topic: responseTopic };
    }
    if (correlationData && route.correlation === undefined) {
      throw new HexlingError(
        'invalid_request',
        `The correlation data must have at most ${MOST_CORRELATION_BYTES} bytes.`,
      );
    }
    const prompt = promptOf(message.payload, config.prompts.max_bytes);
    const identity = { fingerprint: fingerprintOf(id, prompt), sender: senderOf(id, prompt, route) };
    const request = { prompt: model ? { ...prompt, model } : prompt, route, ...identity, acceptedAt: Date.now() };
    return { id, route, request };
  } catch (error) {
    if (error instanceof HexlingError) return { id, route, error };
    throw error;
  }
}

export function generationRequestOf(
  { prompt, fingerprint, sender }: Pick<Request, 'prompt' | 'sender'> & { fingerprint?: string },
  defaults: Config['prompts'],
): NamedRequest {
  return {
    model: prompt.model,
    sender,
    promptCacheKey: prompt.prompt_cache_key || undefined,
    prompt: { messages: chatMessagesOf(prompt) },
    ...replyOptionsOf(prompt),
    maxTokens: prompt.max_completion_tokens ?? prompt.max_tokens ?? defaults.max_tokens,
    temperature: prompt.temperature,
    topK: prompt.top_k,
    topP: prompt.top_p,
    minP: prompt.min_p,
    repeatPenalty: prompt.repeat_penalty,
    presencePenalty: prompt.presence_penalty,
    frequencyPenalty: prompt.frequency_penalty,
    // So that a second run, after a crash or on another board, continues the text that the client has already seen.
    seed: prompt.seed ?? (fingerprint ? Number.parseInt(fingerprint.slice(0, 8), 16) : undefined),
    stop: prompt.stop,
    timeoutMs: prompt.timeout_ms ?? (defaults.timeout_seconds && Math.ceil(defaults.timeout_seconds * 1000)),
  };
}
