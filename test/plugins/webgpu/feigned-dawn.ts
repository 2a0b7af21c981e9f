import { createHash } from 'node:crypto';
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { KNOWN_BACKENDS } from '../../../agent/backend/registry.js';
import { folderOf, receiptIn } from '../../../agent/backend/runtimes/receipt.js';

/** Leaves what `install webgpu` would, with an empty library. */
export async function feignDawn(stateDir: string): Promise<void> {
  const folder = folderOf('webgpu', KNOWN_BACKENDS.get('webgpu').runtime.version, process.arch, stateDir);
  mkdirSync(folder, { recursive: true });
  writeFileSync(join(folder, 'dawn.node'), '');
  await receiptIn(folder).write({ 'dawn.node': { size: 0, sha256: createHash('sha256').digest('hex') } });
}
