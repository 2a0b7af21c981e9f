// Makes `npm install --global GIT_URL` work. Plain JavaScript, because it runs before anything is installed.
//
// npm prepares its temporary clone with a second npm, which inherits --global. That one replaces the package's folder
// with a link to the clone, which is then deleted. This puts the folder back.
//
// The first npm must not be unpacking dependencies into that folder meanwhile. It unpacks a package that has
// `bundleDependencies` before all others, which is why package.json names one.
import { existsSync, mkdirSync, realpathSync, unlinkSync } from 'node:fs';
import { basename, join } from 'node:path';
import { fileURLToPath } from 'node:url';

const clone = realpathSync(fileURLToPath(new URL('..', import.meta.url)));
const installed = join(process.env.npm_config_global_prefix ?? '', 'lib/node_modules/hexling');

if (basename(clone).startsWith('git-clone') && existsSync(installed) && realpathSync(installed) === clone) {
  unlinkSync(installed);
  mkdirSync(installed);
}
