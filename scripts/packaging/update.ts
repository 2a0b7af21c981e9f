/** A release for `hexling rollout agent` that runs on the board's own Node, and so is a fraction of the archive's size. */
import { join } from 'node:path';
import { packTree } from './archive.js';
import { type Architecture, manifest, stageWithDependencies } from './stage.js';

/** Builds in the empty folder `work`, and returns the archive's path in `out`. */
export async function buildUpdate(work: string, out: string, architecture: Architecture): Promise<string> {
  const name = `hexling-${manifest.version}-update-${architecture}`;
  await stageWithDependencies(join(work, name), architecture);
  return packTree(work, name, out);
}
