/** `reported.versions` */
import { release } from 'node:os';
import { join } from 'node:path';
import { CPU } from '../../backend/names.js';
import { discoverPlugins } from '../../backend/plugin/discovery.js';
import { readSystemFile } from '../../device/system-file.js';
import { hashFile } from '../../model/hub/digest.js';
import { packageVersion } from '../../util/package-version.js';
import type { Agent } from '../agent.js';

const KERNEL_MODULES = ['fastrpc', 'frpc_adsprpc', 'msm', 'msm_kgsl'];
const HASH_CHARACTERS = 16;

export async function reportVersions(agent: Agent): Promise<void> {
  agent.report('versions', { agent: packageVersion(), node: process.versions.node, kernel: release() });
  const plugins: Record<string, string> = {};
  for (const [kind, path] of discoverPlugins()) {
    plugins[kind] = (await hashFile(path, 'sha256').catch(() => 'unreadable')).slice(0, HASH_CHARACTERS);
  }
  const drivers: Record<string, string> = {};
  for (const name of KERNEL_MODULES) {
    const read = async (file: string) =>
      (await readSystemFile(join(agent.config.sysfs_root, 'module', name, file)))?.trim();
    const version = (await read('version')) || (await read('srcversion'));
    if (version) drivers[name] = version;
  }
  // Only a running plugin knows its driver. What it said stays, for a driver matters most once it has failed.
  const refresh = (): void => {
    for (const { name, device } of agent.models.statuses().flatMap(({ backends }) => backends))
      if (name !== CPU) drivers[name] = device;
    agent.report('versions', { plugins, drivers: { ...drivers } });
  };
  refresh();
  agent.models.on('changed', refresh);
  agent.events.on('event', () => setImmediate(refresh));
}
