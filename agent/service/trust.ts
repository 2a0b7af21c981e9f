/** The keys that this device trusts. */

import { type Key, readTrustedKeys } from '../protocol/signing/keys.js';
import { type Purpose, type Verified, verify } from '../protocol/signing/signed.js';
import type { Agent, TargetMessage } from './agent.js';

const trusted = new WeakMap<Agent, readonly Key[]>();

/** Reads the key files, at the start or again. If one is unusable this rejects, and the earlier keys stay. */
export async function loadTrustedKeys(agent: Agent, files = agent.config.trust_key_files): Promise<void> {
  const keys = await readTrustedKeys(files);
  trusted.set(agent, keys);
  agent.report(
    'trusted_keys',
    keys.map(({ id }) => id),
  );
}

export function trustedKeys(agent: Agent): readonly Key[] {
  return trusted.get(agent) ?? [];
}

/** Rejects with `untrusted` unless a trusted key signed the message as this kind, for the topic that it came on. */
export function verifyMessage(
  agent: Agent,
  kind: Purpose['kind'],
  { payload, target }: Pick<TargetMessage, 'payload' | 'target'>,
): Promise<Verified> {
  return verify(payload, { kind, target }, trustedKeys(agent));
}
