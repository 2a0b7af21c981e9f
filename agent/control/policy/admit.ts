/** Judges a policy message by its size, signature, form and version. Whether it can be followed is the keeper's part. */
import { isDeepStrictEqual } from 'node:util';
import { HexlingError } from '../../errors.js';
import type { Floor } from '../../store/version-floors.js';
import { decodeText } from '../../util/text.js';
import { isRecord } from '../../util/values.js';
import type { TargetMessage } from '../agent.js';
import { integerField } from '../protocol/fields.js';
import { parseJson } from '../protocol/payload.js';
import type { Key } from '../signing/keys.js';
import { looksSigned, readUnverified, verify } from '../signing/signed.js';
import type { Entry } from './record.js';
import { digestOf } from './report.js';
import { PolicyError, parsePolicy } from './schema.js';

const MOST_BYTES = 16_000;
const SUBJECT = 'The policy';

function bodyOf(payload: Buffer): unknown {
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

export interface Trust {
  readonly keys: readonly Key[];
  readonly demandsSignature: boolean;
}

/** Resolves with undefined for a withdrawal. `known` is the target's last good policy, or what is left of it. */
export async function admit(
  { payload, target }: TargetMessage,
  known: Entry | Floor | undefined,
  { keys, demandsSignature }: Trust,
): Promise<Entry | undefined> {
  if (payload.length === 0) {
    if (!demandsSignature || !known) return undefined;
    const remedy = 'Use `hexling policy withdraw` with --key.';
    throw new HexlingError('untrusted', `An empty payload is not signed, so it withdraws no policy. ${remedy}`);
  }
  // A device with no keys takes unsigned policies, so it has no reason to refuse a signed one.
  const verifies = demandsSignature || (keys.length > 0 && looksSigned(payload));
  const verified = verifies ? await verify(payload, { kind: 'policy', target }, keys) : undefined;
  const policy = parsePolicy(verified ? verified.body : bodyOf(payload));
  const { version } = policy;

  // Only a trusted key can use up the versions of signed policies.
  const binds = known && (!verified || keys.some(({ id }) => id === known.signed_by));
  const differs = known && ('policy' in known ? !isDeepStrictEqual(policy, known.policy) : version !== known.version);
  if (binds && version <= known.version && differs) {
    const accepted = version < known.version ? `version ${known.version}` : 'another policy of that version';
    const reason = `has version ${version}, and this device has accepted ${accepted} on this topic`;
    throw new PolicyError('version', `${SUBJECT} ${reason}. Give it a higher one.`);
  }
  return { version, digest: digestOf(payload), ...(verified && { signed_by: verified.keyId }), policy };
}
