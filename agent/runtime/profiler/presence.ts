/** Which back ends are worth a look, known without starting any: a board without accelerators pays nothing for `auto`. */
import { discoverPlugins } from '../../backend/plugin/discovery.js';
import type { PluginOptions } from '../../backend/plugin/plugin-backend.js';
import { KNOWN_BACKENDS } from '../../backend/registry.js';
import { findLibrary } from '../../backend/runtimes/npm-location.js';
import { findDeviceNodes } from '../../device/device-nodes.js';
import { messageOf } from '../../errors.js';
import { stateFolderAround } from '../../store/state-folder.js';

/** Each installed kind of plugin, with the reason to pass it over, if there is one. */
export async function installedKinds(options: PluginOptions): Promise<Map<string, string | undefined>> {
  const env = { ...process.env, ...options.env };
  const stateDir = options.cacheFolder && stateFolderAround(options.cacheFolder);
  const nodes = await findDeviceNodes(env.HEXLING_DEV_ROOT || undefined);
  const absence = (kind: string): string | undefined => {
    const { unit, standIn } = KNOWN_BACKENDS.get(kind) ?? {};
    const wanted = unit?.toUpperCase();
    if (!standIn || nodes.some(({ purpose }) => purpose === wanted)) return undefined;
    const { variable, value } = standIn;
    if (env[variable] && env[variable] === (value ?? env[variable])) return undefined;
    return `this machine has no ${wanted} device node; set ${variable}=${value ?? 'NAME'} to try it anyway`;
  };
  const lack = async (kind: string): Promise<string | undefined> => {
    const { runtime } = KNOWN_BACKENDS.get(kind) ?? {};
    return runtime && findLibrary(kind, runtime, stateDir, env).then(() => undefined, messageOf);
  };
  const kinds = new Map<string, string | undefined>();
  for (const kind of discoverPlugins(options.folders).keys()) kinds.set(kind, absence(kind) ?? (await lack(kind)));
  return kinds;
}
