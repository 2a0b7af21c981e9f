// Plain JavaScript, because it runs before anything is installed.
import { spawnSync } from 'node:child_process';
import { statSync } from 'node:fs';
import { fileURLToPath } from 'node:url';

const root = fileURLToPath(new URL('..', import.meta.url));

/** @param {string} path @returns {number} */
function modified(path) {
  return statSync(`${root}${path}`, { throwIfNoEntry: false })?.mtimeMs ?? 0;
}

// `npm install` has just brought everything up to date, and writes the lock file last.
const isStale =
  process.env.npm_command !== 'install' && modified('node_modules/.package-lock.json') < modified('package-lock.json');

if (isStale || !modified('node_modules/.bin/tsx')) {
  // The npm that runs this hands its own options down.
  const here = ['--global=false', '--location=project', '--prefix', root, '--dry-run=false'];
  // A project's installation refuses this one, and ours runs no script.
  const env = { ...process.env, npm_config_allow_scripts: undefined };
  // npm's report goes to stderr: stdout is for results.
  const { status } = spawnSync('npm', ['ci', ...here, '--include=dev', '--ignore-scripts'], {
    cwd: root,
    env,
    stdio: [0, 2, 2],
  });
  process.exitCode = status ?? 1;
}
