/** Notes the commit in dist/, for benchmark records: an installed package has no checkout to ask. */
import { spawnSync } from 'node:child_process';
import { existsSync, writeFileSync } from 'node:fs';
import { BUILD_INFO_PATH, type BuildInfo, UNKNOWN_BUILD } from '../agent/util/build-info.js';
import { packagePath } from '../agent/util/package-path.js';

function git(...args: string[]): string | undefined {
  const { status, stdout } = spawnSync('git', ['--no-optional-locks', ...args], {
    cwd: packagePath(),
    encoding: 'utf8',
  });
  return status === 0 ? stdout.trim() : undefined;
}

export function recordBuild(): void {
  // Without its own .git, git would answer for whatever project the package lies in.
  const commit = existsSync(packagePath('.git')) ? git('rev-parse', 'HEAD') : undefined;
  const info: BuildInfo = commit ? { commit, dirty: git('status', '--porcelain') !== '' } : UNKNOWN_BUILD;
  writeFileSync(BUILD_INFO_PATH, JSON.stringify(info));
}
