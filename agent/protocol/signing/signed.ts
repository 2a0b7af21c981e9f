/**
 * Signed messages: compact JWS with Ed25519. The signed header names the message's kind and its target, so that one
 * cannot be passed off as another kind, or to another device, group or fleet. Freshness is each kind's own business.
 */
import { CompactSign, compactVerify, decodeProtectedHeader } from 'jose';
import { HexlingError } from '../../errors.js';
import { decodeText } from '../../util/text.js';
import { quoted } from '../fields.js';
import { parseJson } from '../payload.js';
import { type Key, publicPartOf } from './keys.js';

export interface Purpose {
  readonly kind: 'model' | 'command' | 'policy' | 'config' | 'agent' | 'trust' | 'rollout';
  /** `hexling/devices/<device>` or `hexling/groups/<group>` */
  readonly target: string;
}

export interface Verified {
  readonly body: unknown;
  readonly keyId: string;
  /** The body that this one replaced, where its kind keeps that. */
  readonly previous?: unknown;
}

// RFC 9864 gave the same algorithm a second name.
const ALGORITHMS = ['EdDSA', 'Ed25519'];
const MOST_BYTES = 64_000;

export const SUBJECTS: Readonly<Record<Purpose['kind'], string>> = {
  model: 'manifest',
  command: 'command',
  policy: 'policy',
  config: 'configuration',
  agent: 'release',
  trust: 'trust list',
  rollout: "rollout's record",
};

const typeOf = (kind: Purpose['kind']): string => `hexling-${kind}+json`;
const tokenOf = (payload: Uint8Array): string => decodeText(payload, 'The message').trim();

/** `previous` goes in the header, where devices pass over it. */
export function sign(body: unknown, { kind, target }: Purpose, key: Key, previous?: unknown): Promise<string> {
  return new CompactSign(Buffer.from(JSON.stringify(body)))
    .setProtectedHeader({ alg: ALGORITHMS[0], typ: typeOf(kind), kid: key.id, target, previous })
    .sign(key.object);
}

/** Whether it has the shape of a signed message. */
export function looksSigned(payload: Uint8Array): boolean {
  try {
    return payload.length <= MOST_BYTES && /^[\w-]+\.[\w-]+\.[\w-]*$/.test(tokenOf(payload));
  } catch {
    return false;
  }
}

/** The body with no check at all: for showing, or for addressing a refusal. Undefined if there is none. */
export function readUnverified(payload: Uint8Array): unknown {
  if (payload.length > MOST_BYTES) return undefined;
  try {
    return parseJson(Buffer.from(tokenOf(payload).split('.')[1], 'base64url').toString(), 'The message');
  } catch {
    return undefined;
  }
}

/** With no check at all, as above. */
export function claimedHeader(payload: Uint8Array): { signer?: string; target?: string } {
  try {
    const { kid, target } = decodeProtectedHeader(tokenOf(payload));
    return { ...(typeof kid === 'string' && { signer: kid }), ...(typeof target === 'string' && { target }) };
  } catch {
    return {};
  }
}

/** Rejects with `untrusted` unless one of `keys` signed the payload for just this purpose. */
export async function verify(payload: Uint8Array, { kind, target }: Purpose, keys: readonly Key[]): Promise<Verified> {
  const subject = SUBJECTS[kind];
  const refuse = (reason: string): HexlingError => new HexlingError('untrusted', `The ${subject} ${reason}.`);
  if (keys.length === 0) throw refuse('is refused because this device trusts no key. Start it with --trust-key');
  if (!looksSigned(payload))
    throw refuse(`is not signed: it must be a JWS of at most ${MOST_BYTES} bytes. Send it with --key`);
  const token = tokenOf(payload);
  for (const key of keys) {
    const verified = await compactVerify(token, key.object, { algorithms: ALGORITHMS }).catch(() => undefined);
    if (!verified) continue;
    const header = verified.protectedHeader;
    if (header.typ !== typeOf(kind)) {
      throw refuse(`was signed as ${quoted(String(header.typ))}. Sign it as ${typeOf(kind)}`);
    }
    if (header.target !== target) {
      throw refuse(`was signed for ${quoted(String(header.target))}. Sign it for ${target}`);
    }
    const body = parseJson(decodeText(verified.payload, `The ${subject}`), `The ${subject}`);
    return { body, keyId: key.id, previous: header.previous };
  }
  const { signer } = claimedHeader(payload);
  const trusted = keys.map(({ id }) => id);
  if (signer === undefined || trusted.includes(signer)) {
    throw refuse('has a wrong signature: it was altered on the way, or forged. Sign it again with a trusted key');
  }
  throw refuse(
    `names the key ${quoted(signer)}, which this device does not trust. Sign it with ${trusted.join(' or ')}`,
  );
}

/** Undefined unless the operator's own `key` signed the payload for just this purpose. */
export function verifyOwn(payload: Uint8Array, purpose: Purpose, key: Key): Promise<Verified | undefined> {
  return verify(payload, purpose, [publicPartOf(key)]).catch(() => undefined);
}
