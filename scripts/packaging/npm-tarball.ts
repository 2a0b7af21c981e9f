/** The npm tarball. It brings both architectures' plugins, so installing it needs no compiler and runs no script. */
import { cpSync } from 'node:fs';
import { join } from 'node:path';
import { packagePath } from '../../agent/util/package-path.js';
import { manifest, stageProgram } from './stage.js';
import { run } from './tools.js';

/** Builds in the empty folder `work`, and returns the tarball's path in `out`. */
export async function buildNpmTarball(work: string, out: string): Promise<string> {
  await stageProgram(work, ['arm64', 'amd64']);
  // npm runs no install script of a bundled package. koffi's would be needless: its binaries are our dependencies too.
  for (const name of manifest.bundleDependencies) {
    cpSync(packagePath('node_modules', name), join(work, 'node_modules', name), { recursive: true });
  }
  run('npm', ['pack', '--pack-destination', out, work], { cwd: work });
  return join(out, `${manifest.name}-${manifest.version}.tgz`);
}
