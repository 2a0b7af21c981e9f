/** The offline archive, for arm64 boards that have neither Node nor dpkg. */
import { createHash } from 'node:crypto';
import { cpSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { packagePath } from '../../agent/util/package-path.js';
import { stageNodeRuntime } from './node-runtime.js';
import { checksums, manifest, normalize, stageWithDependencies } from './stage.js';
import { run } from './tools.js';

/** Builds in the empty folder `work`, and returns the archive's path in `out`. */
export async function buildArchive(work: string, out: string): Promise<string> {
  const name = `hexling-${manifest.version}-linux-arm64`;
  const folder = join(work, name);
  await stageWithDependencies(folder, 'arm64');
  stageNodeRuntime(join(folder, 'runtime'));
  cpSync(packagePath('scripts/packaging/archive/hexling'), join(folder, 'bin/hexling'));
  cpSync(packagePath('scripts/packaging/archive/install.sh'), join(folder, 'install.sh'));
  const sums = checksums(folder, 'sha256');
  writeFileSync(join(folder, 'SHA256SUMS'), sums);
  // Two builds of one version are installed side by side if they differ.
  const digest = createHash('sha256').update(sums).digest('hex').slice(0, 12);
  writeFileSync(join(folder, 'release'), `${manifest.version}-${digest}\n`);
  return packTree(work, name, out);
}

/** Packs the folder `name` of `work`, and returns the archive's path. */
export function packTree(work: string, name: string, out: string): string {
  const path = join(out, `${name}.tar.gz`);
  const asRoot = ['--owner=0', '--group=0', '--numeric-owner'];
  run('tar', ['--sort=name', ...asRoot, '-czf', path, '-C', work, name], { env: normalize(work) });
  return path;
}
