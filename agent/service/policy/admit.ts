/** Judges a policy message by its size, signature, form and version. Whether it can be followed is the reconciler's part. */
import { isDeepStrictEqual } from 'node:util';
import { HexlingError } from '../../errors.js';
import { bodyOf, digestOf } from '../../protocol/policy/payload.js';
import { PolicyError, parsePolicy } from '../../protocol/policy/schema.js';
import { looksSigned } from '../../protocol/signing/signed.js';
import type { Floor } from '../../store/version-floors.js';
import type { TargetMessage } from '../agent.js';
import type { Trust } from '../trust/trust.js';
import type { Entry } from './record.js';

/** Resolves with undefined for a withdrawal. `known` is the target's last good policy, or what is left of it. */
export async function admit(
  { payload, target }: TargetMessage,
  known: Entry | Floor | undefined,
  trust: Trust,
  demandsSignature: boolean,
): Promise<Entry | undefined> {
  if (payload.length === 0) {
    if (!demandsSignature || !known) return undefined;
    const remedy = 'Use `hexling policy withdraw` with --key.';
    throw new HexlingError('untrusted', `An empty payload is not signed, so it withdraws no policy. ${remedy}`);
  }
  // A device with no keys takes unsigned policies, so it has no reason to refuse a signed one.
  const verifies = demandsSignature || (trust.isConfigured && looksSigned(payload));
  const verified = verifies ? await trust.verify(payload, { kind: 'policy', target }) : undefined;
  const policy = parsePolicy(verified ? verified.body : bodyOf(payload));
  const { version } = policy;

  // Only a trusted key can use up the versions of signed policies.
  const binds = known && (!verified || trust.allows('policy', known.signed_by));
  const differs = known && ('policy' in known ? !isDeepStrictEqual(policy, known.policy) : version !== known.version);
  const digest = digestOf(payload);
  // The very message that was accepted mends a record that was damaged since.
  const isRepeat = known && 'digest' in known && known.digest === digest;
  if (binds && version <= known.version && differs && !isRepeat) {
    const accepted = version < known.version ? `version ${known.version}` : 'another policy of that version';
    const reason = `has version ${version}, and this device has accepted ${accepted} on this topic`;
    throw new PolicyError('version', `The policy ${reason}. Give it a higher one.`);
  }
  if (verified) return { version, digest, signed_by: verified.keyId, policy };
  const previous = known && 'policy' in known && !known.signed_by && (differs ? known.policy : known.previous);
  return { version, digest, ...(previous && { previous }), policy };
}
