/** Whether a delivered release may run. */
import { HexlingError } from '../../errors.js';
import { type AgentRelease, releaseSchema } from '../../protocol/release.js';
import { measureTree } from '../../protocol/release-tree.js';
import type { Key } from '../../protocol/signing/keys.js';
import { readUnverified } from '../../protocol/signing/signed.js';
import type { Delivered, ReleaseStore } from '../../store/release-record.js';
import { openList, verifyRole } from '../trust/chain.js';

/** For a release whose message has been verified before. */
export function describe({ message }: Delivered): AgentRelease {
  return releaseSchema.parse(readUnverified(Buffer.from(message.token)));
}

export async function hasTree(folder: string, { tree }: AgentRelease): Promise<boolean> {
  return (await measureTree(folder).catch(() => undefined))?.tree === tree;
}

/** Trusts nothing in the state folder, which the service can write: only the root key, which it cannot. */
export async function verifyDelivered(store: ReleaseStore, release: Delivered, root: Key | undefined): Promise<void> {
  if (!root) throw new HexlingError('untrusted', 'The device has no root key, so no delivered release runs.');
  const { target, token } = release.message;
  const { keys } = await openList(release.list, root);
  const { body } = await verifyRole(Buffer.from(token), { kind: 'agent', target }, keys);
  if (await hasTree(store.pathOf(release), releaseSchema.parse(body))) return;
  throw new HexlingError('io_failed', `The files of release ${release.name} are not those that were signed.`);
}
