/** Finding plugins: executables named `hexling-NAME` in the plugin folders. */
import { accessSync, constants, existsSync, readdirSync, statSync } from 'node:fs';
import { delimiter, join, resolve } from 'node:path';
import { packagePath } from '../../util/package-path.js';
import { BackendFault } from '../fault.js';
import { CPU, KIND_PATTERN } from '../names.js';
import { buildFailureOf } from './build-record.js';

const PREFIX = 'hexling-';

/** The folders of HEXLING_PLUGIN_DIR, which go first, then the package's own: built in a checkout, or shipped. */
function pluginFolders(): string[] {
  const chosen = (process.env.HEXLING_PLUGIN_DIR ?? '').split(delimiter).filter(Boolean);
  const shipped = packagePath(`dist/plugins-${process.arch}`);
  return [...chosen.map((folder) => resolve(folder)), existsSync(shipped) ? shipped : packagePath('dist/plugins')];
}

function filesIn(folder: string): string[] {
  try {
    return readdirSync(folder).filter((name) => statSync(join(folder, name), { throwIfNoEntry: false })?.isFile());
  } catch {
    return [];
  }
}

/** Paths by kind of back end. */
export function discoverPlugins(folders: readonly string[] = pluginFolders()): Map<string, string> {
  const found = new Map<string, string>();
  for (const folder of folders) {
    for (const file of filesIn(folder).sort()) {
      const kind = file.slice(PREFIX.length);
      const isPlugin = file.startsWith(PREFIX) && KIND_PATTERN.test(kind) && kind !== CPU && kind !== 'auto';
      if (isPlugin && !found.has(kind)) found.set(kind, join(folder, file));
    }
  }
  return found;
}

/** A plugin's executable, or a fault that says why there is none. */
export async function findPlugin(kind: string, folders: readonly string[] = pluginFolders()): Promise<string> {
  const path = discoverPlugins(folders).get(kind);
  if (!path) {
    const failure = await buildFailureOf(kind, folders);
    if (failure) throw new BackendFault(kind, 'missing', `was not built: ${failure.reason}; ${failure.remedy}`);
    const remedy = 'put it there, or name its folder in HEXLING_PLUGIN_DIR';
    throw new BackendFault(
      kind,
      'missing',
      `is not installed: no ${PREFIX}${kind} in ${folders.join(', ')}; ${remedy}`,
    );
  }
  try {
    accessSync(path, constants.R_OK | constants.X_OK);
  } catch {
    throw new BackendFault(kind, 'missing', `is not executable; run chmod a+rx ${path}`);
  }
  return path;
}
