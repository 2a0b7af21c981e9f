/** What a release's message says of an archive. */
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { HexlingError } from '../../errors.js';
import { sizeOf } from '../../model/disk.js';
import { hashFile } from '../../model/hub/digest.js';
import type { AgentRelease } from '../../protocol/release.js';
import { measureTree, unpackRelease } from '../../protocol/release-tree.js';

/** It is unpacked as a device will do it, so a bad one is refused here, once. */
export async function describeArchive(path: string, source: string): Promise<AgentRelease> {
  const size = await sizeOf(path);
  if (!size) throw new HexlingError('usage', `${path} is missing or empty. Build it with \`npm run package\`.`);
  const folder = await mkdtemp(join(tmpdir(), 'hexling-release-'));
  try {
    const name = await unpackRelease(path, folder);
    const { tree, size: unpacked_size } = await measureTree(folder);
    return { name, size, sha256: await hashFile(path, 'sha256'), source, tree, unpacked_size };
  } finally {
    await rm(folder, { recursive: true, force: true });
  }
}
