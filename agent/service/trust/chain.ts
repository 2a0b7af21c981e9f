/** From the root key to a list of keys, and from such a key to a message. It holds no state. */
import { z } from 'zod';
import { HexlingError } from '../../errors.js';
import { type Key, readTrustedKeys } from '../../protocol/signing/keys.js';
import { type Purpose, SUBJECTS, type Verified, verify } from '../../protocol/signing/signed.js';
import { keysOf, type Role, type TrustedKey, type TrustList, trustListSchema } from '../../protocol/trust-list.js';

export const signedListSchema = z.object({ target: z.string(), token: z.string() });

export type SignedList = z.output<typeof signedListSchema>;

export async function readRootKey(file: string | undefined): Promise<Key | undefined> {
  const keys = await readTrustedKeys(file === undefined ? [] : [file]);
  if (keys.length > 1) throw new HexlingError('usage', `${file} holds ${keys.length} keys. The root is one key.`);
  return keys[0];
}

export async function openList(
  { target, token }: SignedList,
  root: Key,
): Promise<{ list: TrustList; keys: TrustedKey[] }> {
  const list = trustListSchema.parse((await verify(Buffer.from(token), { kind: 'trust', target }, [root])).body);
  return { list, keys: await keysOf(list) };
}

export async function verifyRole(
  payload: Buffer,
  purpose: Purpose & { kind: Role },
  keys: readonly TrustedKey[],
): Promise<Verified> {
  const { kind } = purpose;
  const verified = await verify(payload, purpose, keys);
  if (keys.some(({ id, roles }) => id === verified.keyId && roles.includes(kind))) return verified;
  const reason = `was signed by the key ${verified.keyId}, which lacks the role ${kind}`;
  throw new HexlingError(
    'untrusted',
    `The ${SUBJECTS[kind]} ${reason}. Give it that role with \`hexling trust push\`.`,
  );
}
