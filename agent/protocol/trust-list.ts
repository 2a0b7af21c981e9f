/** The signed body on `TARGET/trust`: the keys that devices trust, and what each may sign. Only the root key signs it. */
import { z } from 'zod';
import { versionField } from './manifest.js';
import { type Key, keyFromText } from './signing/keys.js';

export const ROLES = ['model', 'policy', 'command', 'config', 'agent'] as const;
export const MOST_KEYS = 64;

export type Role = (typeof ROLES)[number];

export const trustListSchema = z.object({
  version: versionField,
  keys: z
    .array(
      z.object({
        /** The 32 bytes of an Ed25519 public key, in base64url. */
        key: z.string().regex(/^[\w-]{43}$/, 'must be an Ed25519 public key in base64url'),
        // Any text, so that a list with a role of a later release still revokes keys here.
        roles: z.array(z.string()),
      }),
    )
    .max(MOST_KEYS),
});

export type TrustList = z.output<typeof trustListSchema>;

export interface TrustedKey extends Key {
  readonly roles: readonly string[];
}

export function keysOf({ keys }: TrustList): Promise<TrustedKey[]> {
  return Promise.all(keys.map(async ({ key, roles }) => ({ ...(await keyFromText(key)), roles })));
}
