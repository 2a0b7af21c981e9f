/** Where Hexling keeps what outlives a process. */
import { homedir } from 'node:os';
import { isAbsolute, join, resolve } from 'node:path';

/** For a path that no shell has seen. */
export function expandHome(path: string): string {
  return path.replace(/^~(?=\/|$)/, homedir);
}

/** The folder asked for, else HEXLING_STATE_DIR, else systemd's `StateDirectory=`, else the user's XDG state folder. */
export function stateFolder(requested?: string, env: NodeJS.ProcessEnv = process.env): string {
  const chosen = requested || env.HEXLING_STATE_DIR || env.STATE_DIRECTORY?.split(':')[0];
  if (chosen) return resolve(expandHome(chosen));
  const base = env.XDG_STATE_HOME;
  return join(base && isAbsolute(base) ? base : join(homedir(), '.local/state'), 'hexling');
}

/** The state folder's layout: models and caches are shared, and each device id has a folder of its own. */
export function statePath(
  folder: string,
  area: 'models' | 'cache' | 'runtimes' | 'devices',
  ...rest: string[]
): string {
  return join(folder, area, ...rest);
}

export function pluginCacheFolder(folder: string): string {
  return statePath(folder, 'cache', 'plugins');
}

/** The state folder that a `pluginCacheFolder` is in, or undefined for a folder from elsewhere. */
export function stateFolderAround(cacheFolder: string): string | undefined {
  const folder = resolve(cacheFolder, '../..');
  return pluginCacheFolder(folder) === resolve(cacheFolder) ? folder : undefined;
}
