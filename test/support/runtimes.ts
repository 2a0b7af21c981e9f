// Other runtimes that the kernels must be right on: later Nodes, and arm64 cores under emulation.
import { execFile } from 'node:child_process';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { PluginBackend } from '../../agent/backend/plugin/plugin-backend.js';
import { packagePath } from '../../agent/util/package-path.js';
import { arm64 } from './arm64.js';
import { CLI } from './cli.js';
import { available, CACHE } from './requirements.js';

/** The command that starts a Node, or undefined when its tests must skip. */
export type Runtime = readonly string[] | undefined;

export function nodeRelease(major: number): Runtime {
  const folder = join(CACHE, `node-${major}`);
  const node = join(folder, 'bin/node');
  const howToGet = `micromamba create -y -p ${folder} -c conda-forge nodejs=${major}`;
  return available(existsSync(node), `Node ${major}`, howToGet) ? [node] : undefined;
}

export function arm64Node(core: 'cortex-a53' | 'cortex-a76'): Runtime {
  return arm64()?.node([], core).flat();
}

export function cpuBackendOn(runtime: Runtime, variant: string): PluginBackend {
  const executable = packagePath('test/support/plugins/cpu.mjs');
  return new PluginBackend('guest', {
    executable,
    launcher: runtime,
    env: { HEXLING_CPU_KERNELS: variant },
    deadlineScale: 100,
  });
}

/** The text with which a model continues `prompt`, on the kernels that the runtime chooses for itself. */
export async function continueOn(runtime: Runtime, model: string, prompt: string, tokens: number): Promise<string> {
  const [command, ...args] = runtime ?? [];
  const generate = [
    'generate',
    '--model',
    model,
    '--placement',
    'cpu',
    '--raw',
    '--prompt',
    prompt,
    '--temperature',
    '0',
  ];
  const { stdout, stderr } = await promisify(execFile)(command, [
    ...args,
    CLI,
    ...generate,
    '--max-tokens',
    `${tokens}`,
    '--json',
  ]);
  if (stderr.includes('unrecognized flag')) throw new Error(stderr);
  return JSON.parse(stdout).text;
}
