/** From an incoming message to the request that the journal keeps. */
import { createHash } from 'node:crypto';
import { HexlingError } from '../../errors.js';
import type { Task } from '../../model/task.js';
import { validate } from '../../protocol/fields.js';
import type { Incoming } from '../../protocol/mqtt/subscriptions.js';
import { checkPlainText, WrappedJson } from '../../protocol/payload.js';
import { type Announcement, announcementSchema } from '../../protocol/upload.js';
import type { MediaOwner } from '../../store/media-folder.js';
import { isRecord } from '../../util/values.js';
import type { Config } from '../config/schema.js';
import {
  addMedium,
  checkAudioSize,
  checkPayloadSize,
  checkTextSize,
  jsonOf,
  type Limits,
  type Media,
  type Question,
  readQuestion,
  textOf,
} from '../tasks/question.js';
import { addressOf, mayBeJson, type Route } from './address.js';

export interface Identity {
  /** The same for two requests that ask the same, however and wherever they want it delivered. */
  readonly fingerprint: string;
  /** The fingerprint of its announcement, if it was uploaded. A resend is known by it, and not uploaded again. */
  readonly announced?: string;
  readonly route: Route;
}

export type Request = Question &
  Identity &
  MediaOwner & {
    /** By the wall clock, which only a restart makes us rely on. */
    readonly acceptedAt: number;
    readonly sender?: string;
  };

/** What a message's topic says. */
export interface Arrival {
  readonly task: Task;
  readonly target: string;
  readonly model?: string;
  /** It came on the topic of a model that this device lacks, as only a wildcard brings it. */
  readonly isStray?: boolean;
}

export interface Announced {
  readonly announcement: Announcement;
  readonly announced: string;
  readonly sender: string;
}

type Contents = { readonly request: Request; readonly media: Media } | Announced | { readonly error: HexlingError };

export type Reading = { readonly id: string; readonly route: Route } & Contents;

const MOST_USER_CHARACTERS = 256;

export function limitsOf({ prompts }: Config, task: Task = 'chat'): Limits {
  const subject = task === 'chat' ? 'The prompt' : 'The request';
  return {
    textBytes: prompts.max_bytes,
    mediaBytes: prompts.max_media_bytes,
    mediaKey: 'prompts.max_media_bytes',
    subject,
  };
}

/** A payload that is not JSON is the one field that its task cannot do without. */
function bodyOf(task: Task, payload: Buffer, limits: Limits): unknown {
  if (task === 'transcribe' && !mayBeJson(payload)) {
    checkAudioSize(payload.length, limits);
    return { audio: payload.toString('base64') };
  }
  const text = textOf(task, payload, limits);
  if (/^\s*\{/.test(text)) return jsonOf(task, text, limits);
  const typed = text.replaceAll('\r\n', '\n').trim();
  if (typed === '')
    throw new HexlingError('invalid_request', `${limits.subject} is empty. Send text or a JSON object.`);
  checkPlainText(typed, limits.subject);
  return task === 'embed' ? { input: typed } : { prompt: typed };
}

export function fingerprintOf(id: string, prompt: object): string {
  const fields: Record<string, unknown> = { ...prompt };
  const { id: _id, stream, timeout_ms, reply_to, acknowledge, user, prompt_cache_key, ...question } = fields;
  return createHash('sha256')
    .update(JSON.stringify([id, question]))
    .digest('hex')
    .slice(0, 24);
}

/** Senders are told apart by `user`, and by their reply topic without the request's id. */
function senderOf(id: string, user: string | undefined, { topic }: Route): string {
  const levels = topic.split('/').filter((level) => level !== id);
  return JSON.stringify([levels.join('/'), user?.slice(0, MOST_USER_CHARACTERS)]);
}

/** What is worth a write to the journal: no fields that change nothing, and no long input. */
function toKeep(question: Question, media: Media, limits: Limits): Question {
  if (question.task === 'transcribe') return question;
  if (question.task === undefined) {
    const { metadata, stream_options, safety_identifier, service_tier, modalities, ...prompt } = question.prompt;
    return { prompt };
  }
  const { input, ...fields } = question.prompt;
  checkTextSize(Buffer.byteLength(JSON.stringify(fields)), limits);
  const json = Buffer.from(JSON.stringify(input));
  if (json.length <= limits.textBytes) return question;
  return { task: 'embed', prompt: { ...fields, input: [] }, texts: addMedium(media, json) };
}

function orError<T>(read: () => T): T | { error: HexlingError } {
  try {
    return read();
  } catch (error) {
    if (error instanceof HexlingError) return { error };
    throw error;
  }
}

/**
 * Never throws over the message: a refusal, too, needs an id and a route. With `uploaded`, the message is the
 * announcement of those bytes.
 */
export function readRequest(message: Incoming, arrival: Arrival, config: Config, uploaded?: Buffer): Reading {
  const { task, target, model } = arrival;
  const limits = limitsOf(config, task);
  const parsed = orError(() => ({ body: bodyOf(task, message.payload, limits) }));
  const addressed = 'body' in parsed ? parsed.body : parsed.error instanceof WrappedJson && parsed.error.body;
  const { id, route, error } = addressOf(message, addressed, target, config);
  if (error) return { id, route, error };
  if ('error' in parsed) return { id, route, ...parsed };

  const requestOf = (body: unknown, announced?: string): Contents => {
    const asked = readQuestion(task, body, message.payload.length + (uploaded?.length ?? 0), limits);
    const { media } = asked;
    const kept = toKeep(asked.question, media, limits);
    const fingerprint = fingerprintOf(id, { ...kept.prompt, texts: 'texts' in kept ? kept.texts : undefined });
    if (model) kept.prompt.model = model;
    const origin = { route, sender: senderOf(id, kept.prompt.user, route), acceptedAt: Date.now() };
    const request = { ...kept, fingerprint, announced, ...origin, ...(media.size > 0 && { media: [...media.keys()] }) };
    return { request, media };
  };

  const contentsOf = (body: unknown): Contents => {
    if (!isRecord(body) || body.upload === undefined) return requestOf(body);
    checkTextSize(message.payload.length, limits);
    const announcement = validate(announcementSchema, body, limits.subject, 'invalid_request');
    const announced = fingerprintOf(id, announcement);
    const { upload, ...fields } = announcement;
    checkPayloadSize(task, upload.size, limits);
    if (uploaded) return requestOf({ ...(bodyOf(task, uploaded, limits) as object), ...fields }, announced);
    return { announcement, announced, sender: senderOf(id, announcement.user, route) };
  };
  return { id, route, ...orError(() => contentsOf(parsed.body)) };
}
