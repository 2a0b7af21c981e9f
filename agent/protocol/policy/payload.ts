/** Reads a policy's payload, signed or not, without judging it. */
import { createHash } from 'node:crypto';
import { HexlingError } from '../../errors.js';
import { decodeText } from '../../util/text.js';
import { isRecord } from '../../util/values.js';
import { integerField } from '../fields.js';
import { parseJson } from '../payload.js';
import { looksSigned, readUnverified } from '../signing/signed.js';

const MOST_BYTES = 16_000;
const SUBJECT = 'The policy';

export function bodyOf(payload: Buffer): unknown {
  if (payload.length > MOST_BYTES) {
    throw new HexlingError('payload_too_large', `${SUBJECT} has ${payload.length} bytes. Keep it under ${MOST_BYTES}.`);
  }
  return looksSigned(payload) ? readUnverified(payload) : parseJson(decodeText(payload, SUBJECT), SUBJECT);
}

/** What a payload says, unchecked. Undefined if it cannot be read. */
export function claimsOf(payload: Buffer): { version?: number; body?: unknown } {
  try {
    const body = bodyOf(payload);
    return { version: isRecord(body) ? integerField(0).safeParse(body.version).data : undefined, body };
  } catch {
    return {};
  }
}

export function digestOf(payload: Uint8Array | string): string {
  return createHash('sha256').update(payload).digest('hex').slice(0, 12);
}
