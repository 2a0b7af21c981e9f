/** From a payload's bytes to text and values. */
import type { z } from 'zod';
import { HexlingError, messageOf } from '../../errors.js';
import { decodeText } from '../../util/text.js';

export function parseJson(text: string, subject: string): unknown {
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

/** For readers of what devices publish: anything else on the topic is passed over. */
export function readMessage<T>(schema: z.ZodType<T>, payload: Buffer): T | undefined {
  try {
    return schema.parse(JSON.parse(decodeText(payload, 'The message')));
  } catch {
    return undefined;
  }
}

/** Cuts text between characters, into pieces of at most `mostBytes` each once escaped for JSON. */
export function splitText(text: string, mostBytes: number): string[] {
  const escapedBytes = (piece: string): number => Buffer.byteLength(JSON.stringify(piece)) - 2;
  if (escapedBytes(text) <= mostBytes) return [text];
  const pieces: string[] = [];
  let room = 0;
  for (const character of text) {
    const bytes = escapedBytes(character);
    if (bytes > room) {
      pieces.push('');
      room = mostBytes;
    }
    pieces[pieces.length - 1] += character;
    room -= bytes;
  }
  return pieces;
}
