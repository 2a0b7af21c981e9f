/** Builds what is out of date into dist/: the agent's JavaScript and the WebAssembly kernels. */
import { execFileSync } from 'node:child_process';
import { chmodSync } from 'node:fs';
import { packagePath } from '../agent/util/package-path.js';
import { buildKernels } from './build-kernels.js';
import { buildPlugins } from './build-plugins.js';
import { writeBuildNotices } from './packaging/notices.js';
import { recordBuild } from './record-build.js';

execFileSync(packagePath('node_modules/.bin/tsc'), ['-p', packagePath('tsconfig.build.json')], { stdio: [0, 2, 2] });
chmodSync(packagePath('dist/agent/cli/main.js'), 0o755);
for (const [kind, { reason, remedy }] of await buildPlugins(packagePath('plugins'), packagePath('dist/plugins'))) {
  console.error(`The ${kind} plugin was not built, so its layers run on the CPU: ${reason}; ${remedy}`);
}
await buildKernels();
recordBuild();
writeBuildNotices();
