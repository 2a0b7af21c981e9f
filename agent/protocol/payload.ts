/** From a payload's bytes to text and values. */
import type { z } from 'zod';
import { HexlingError, messageOf } from '../errors.js';
import { endOfString, wrapNumbers } from '../util/exact-numbers.js';
import { decodeText } from '../util/text.js';
import { isRecord, parseOrNothing } from '../util/values.js';

/** Of any message but a request, whose limit is configured. */
export const MOST_MESSAGE_BYTES = 1_000_000;
const MOST_DEPTH = 128;
const MOST_VALUES = 50_000;

/** "At least", since a payload far over the limit is cut as it arrives. */
export function checkSize(bytes: number, mostBytes: number, subject: string, remedy: string): void {
  if (bytes <= mostBytes) return;
  throw new HexlingError(
    'payload_too_large',
    `${subject} has at least ${bytes} bytes, and this device takes ${mostBytes}. ${remedy}`,
  );
}

/** Parsed and validated, a value costs far more memory than its text, and depth overflows recursive readers. */
function checkShape(text: string, subject: string): void {
  let [depth, values] = [0, 0];
  for (let index = 0; index < text.length; index++) {
    const character = text[index];
    if (character === '"') index = endOfString(text, index);
    else if (character === ']' || character === '}') depth--;
    else if (character === ',' || character === '[' || character === '{') {
      if (character !== ',' && ++depth > MOST_DEPTH) {
        throw new HexlingError('invalid_request', `${subject} must nest at most ${MOST_DEPTH} deep. Flatten it.`);
      }
      if (++values > MOST_VALUES) {
        throw new HexlingError('payload_too_large', `${subject} has more than ${MOST_VALUES} values. Shorten it.`);
      }
    }
  }
}

export function parseJson(text: string, subject: string): unknown {
  checkShape(text, subject);
  try {
    return JSON.parse(text);
  } catch (error) {
    // The parser's message may quote the payload, which must not reach a log.
    const position = /at position \d+/.exec(messageOf(error))?.[0];
    const remedy = 'Check its quotes, commas and braces.';
    throw new HexlingError(
      'invalid_request',
      `${subject} is not valid JSON${position ? ` ${position}` : ''}. ${remedy}`,
    );
  }
}

/** As `parseJson`, with exact numbers in the objects under `keys`, or without those everywhere. */
export function parseExactly(text: string, subject: string, keys?: readonly string[]): unknown {
  const value = parseJson(text, subject);
  const wrapped = wrapNumbers(text, keys);
  return wrapped.length === text.length ? value : JSON.parse(wrapped);
}

/** A JSON object that came inside a string, with that object, so that its sender can be told. */
export class WrappedJson extends HexlingError {
  constructor(
    readonly body: Record<string, unknown>,
    message: string,
  ) {
    super('invalid_request', message);
  }
}

/** Refuses a plain text that was meant as JSON, which a model would otherwise answer as if it were prose. */
export function checkPlainText(text: string, subject: string): void {
  if (/^\[\s*\{\s*"(role|content|messages|prompt)"\s*:/.test(text) && parseOrNothing(text)) {
    const remedy = 'Send one object, with any messages under "messages".';
    throw new HexlingError('invalid_request', `${subject} is a JSON list. ${remedy}`);
  }
  // As Windows' shell passes single quotes on, and as Python prints bytes.
  const unquoted = /^b?'(\{.*\})'$/s.exec(text)?.[1] ?? /^"(\{\s*".*\})"$/s.exec(text)?.[1];
  let inner = parseOrNothing(unquoted ?? (text.startsWith('"') ? text : ''));
  while (typeof inner === 'string') inner = parseOrNothing(inner);
  if (!isRecord(inner)) return;
  const fault = unquoted ? 'is JSON in quotes. Leave them out' : 'is JSON that was encoded twice. Encode it once';
  throw new WrappedJson(inner, `${subject} ${fault}, so that it starts with {.`);
}

/** For readers of what devices publish: anything else on the topic is passed over. */
export function readMessage<T>(schema: z.ZodType<T>, payload: Buffer): T | undefined {
  if (payload.length > MOST_MESSAGE_BYTES) return undefined;
  try {
    return schema.parse(parseJson(decodeText(payload, 'The message'), 'The message'));
  } catch {
    return undefined;
  }
}

/** Cuts text between characters, into pieces of at most `mostBytes` each once escaped for JSON. */
export function splitText(text: string, mostBytes: number): string[] {
  const escapedBytes = (piece: string): number => Buffer.byteLength(JSON.stringify(piece)) - 2;
  const pieces: string[] = [];
  for (let start = 0; start < text.length; ) {
    let length = Math.min(mostBytes, text.length - start);
    for (let bytes = escapedBytes(text.slice(start, start + length)); bytes > mostBytes && length > 2; ) {
      length = Math.max(2, Math.floor((length * mostBytes) / bytes));
      bytes = escapedBytes(text.slice(start, start + length));
    }
    const splitsPair = (text.codePointAt(start + length - 1) ?? 0) > 0xffff;
    const end = start + length - Number(splitsPair);
    pieces.push(text.slice(start, end));
    start = end;
  }
  return pieces;
}
