/** Which back ends are worth a look, known without starting any: a board without accelerators pays nothing for `auto`. */
import { discoverPlugins } from '../../backend/plugin/discovery.js';
import type { PluginOptions } from '../../backend/plugin/plugin-backend.js';
import { KNOWN_BACKENDS } from '../../backend/registry.js';
import { findLibrary } from '../../backend/runtimes/npm-location.js';
import { folderOf, requireInstalled } from '../../backend/runtimes/receipt.js';
import { findDeviceNodes } from '../../device/device-nodes.js';
import { messageOf } from '../../errors.js';
import { stateFolderAround } from '../../store/state-folder.js';

/** Each installed kind of plugin, with the reason to pass it over, if there is one. */
export async function installedKinds(options: PluginOptions): Promise<Map<string, string | undefined>> {
  const env = { ...process.env, ...options.env };
  const stateDir = options.cacheFolder && stateFolderAround(options.cacheFolder);
  const nodes = await findDeviceNodes(env.HEXLING_DEV_ROOT || undefined);
  const isAskedFor = (kind: string): boolean => {
    const { variable = '', value = env[variable] } = KNOWN_BACKENDS.get(kind)?.standIn ?? {};
    return Boolean(env[variable]) && env[variable] === value;
  };
  const absence = (kind: string): string | undefined => {
    const { unit, standIn } = KNOWN_BACKENDS.get(kind) ?? {};
    const wanted = unit?.toUpperCase();
    if (!standIn || isAskedFor(kind) || nodes.some(({ purpose }) => purpose === wanted)) return undefined;
    const { variable, value } = standIn;
    return `this machine has no ${wanted} device node; set ${variable}=${value ?? 'NAME'} to try it anyway`;
  };
  const lack = async (kind: string): Promise<string | undefined> => {
    const { runtime } = KNOWN_BACKENDS.get(kind) ?? {};
    if (!runtime) return undefined;
    // A checkout's copy is for its tests. It must not send `npm start` to whatever GPU a laptop has.
    const found: Promise<unknown> = isAskedFor(kind)
      ? findLibrary(kind, runtime, stateDir, env)
      : requireInstalled(folderOf(kind, runtime.version, process.arch, stateDir, env), kind, runtime.title);
    return found.then(() => undefined, messageOf);
  };
  const kinds = new Map<string, string | undefined>();
  for (const kind of discoverPlugins(options.folders).keys()) kinds.set(kind, absence(kind) ?? (await lack(kind)));
  return kinds;
}
