/** The keys that this device trusts. */
import { type Key, readTrustedKeys } from '../protocol/signing/keys.js';
import { type Purpose, type Verified, verify } from '../protocol/signing/signed.js';
import type { Presence } from './presence.js';

export class Trust {
  keys: readonly Key[] = [];

  constructor(private readonly presence: Presence) {}

  /** Reads the key files, at the start or again. If one is unusable this rejects, and the earlier keys stay. */
  async load(files: readonly string[]): Promise<void> {
    this.keys = await readTrustedKeys(files);
    const ids = this.keys.map(({ id }) => id);
    this.presence.report('trusted_keys', ids);
  }

  /** Rejects with `untrusted` unless a trusted key signed the payload for this purpose. */
  verify(payload: Buffer, purpose: Purpose): Promise<Verified> {
    return verify(payload, purpose, this.keys);
  }
}
