/** Whom a message is to be answered to, even one that is malformed or too large. */
import { randomUUID } from 'node:crypto';
import { HexlingError } from '../../errors.js';
import { knownSpelling } from '../../protocol/fields.js';
import type { Incoming } from '../../protocol/mqtt/subscriptions.js';
import { requestId } from '../../protocol/prompt.js';
import { checkReplyTopic } from '../../protocol/topics.js';
import { skimText } from '../../util/text.js';
import { isRecord, parseOrNothing } from '../../util/values.js';
import type { Config } from '../config/schema.js';

/** Where an answer goes. It is stored in the journal, so the correlation data is in base64. */
export interface Route {
  readonly topic: string;
  readonly correlation?: string;
}

export interface Address {
  readonly id: string;
  readonly route: Route;
  /** Why `route` is not all that the sender asked for. */
  readonly error?: HexlingError;
}

const MOST_CORRELATION_BYTES = 1024;
const ADDRESS_MEMBER = /"(id|reply[-_]?to)"\s*:\s*(?:"([^"\\]{1,256})"|(\d{1,15})\b)/gi;
const EDGE_CHARACTERS = 1024;

const addressKey = (key: string): string => knownSpelling(key, ['id', 'reply_to']);

/** By its first bytes alone, since it may be megabytes of audio. */
export function mayBeJson(payload: Buffer): boolean {
  return /^(\s*\{|\s+$)/.test(skimText(payload.subarray(0, EDGE_CHARACTERS)));
}

/** Without parsing it. Tool calls have ids too, so a member that is seen to be outermost wins. */
function skimFields(payload: Buffer): Record<string, unknown> {
  const found: Record<string, string> = {};
  const text = mayBeJson(payload) ? skimText(payload) : '';
  for (const { index, 0: member, 1: key, 2: quoted, 3: number } of text.matchAll(ADDRESS_MEMBER)) {
    const leads = index < EDGE_CHARACTERS && parseOrNothing(`${text.slice(0, index)}${member}}`);
    const trails = text.length - index < EDGE_CHARACTERS && parseOrNothing(`{${text.slice(index)}`);
    if (leads || trails) found[addressKey(key)] = quoted ?? number;
    else found[addressKey(key)] ??= quoted ?? number;
  }
  return found;
}

/** `body` is the payload's value, if it could be read. */
export function addressOf(message: Incoming, body: unknown, target: string, config: Config): Address {
  const fields = isRecord(body)
    ? Object.fromEntries(Object.entries(body).map(([key, value]) => [addressKey(key), value]))
    : skimFields(message.payload);
  const id = requestId.safeParse(fields.id).data ?? randomUUID();
  const { correlationData, responseTopic = fields.reply_to } = message;
  let route: Route = { topic: `${target}/response/${id}` };
  if (correlationData && correlationData.length <= MOST_CORRELATION_BYTES) {
    route = { ...route, correlation: correlationData.toString('base64') };
  }
  if (typeof responseTopic === 'string') {
    try {
      checkReplyTopic(responseTopic, config.topic_root, config.mqtt.reply_prefixes);
    } catch (error) {
      return { id, route, error: error as HexlingError };
    }
    route = { ...route, topic: responseTopic };
  }
  if (!correlationData || route.correlation !== undefined) return { id, route };
  const tooLong = `The correlation data must have at most ${MOST_CORRELATION_BYTES} bytes.`;
  return { id, route, error: new HexlingError('invalid_request', tooLong) };
}
