/** A runtime that is one library of an npm package, as a back end's registration pins it, and where that is. */
import { readFile } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { HexlingError } from '../../errors.js';
import { packagePath } from '../../util/package-path.js';
import { folderOf, folderVariable, requireInstalled } from './receipt.js';

export interface NpmRuntime {
  /** For people. */
  readonly title: string;
  readonly name: string;
  readonly version: string;
  /** Of the package's tarball. */
  readonly size: number;
  readonly sha256: string;
  /** Paths in the package: the library for each architecture of Linux, and the licence. */
  readonly libraries: Readonly<Record<string, string>>;
  readonly licence: string;
}

export function libraryFor({ title, libraries }: NpmRuntime, architecture: string): string {
  if (process.platform === 'linux' && Object.hasOwn(libraries, architecture)) return libraries[architecture];
  const machines = `Linux on ${Object.keys(libraries).join(' and ')}, not ${process.platform} on ${architecture}`;
  throw new HexlingError('unavailable', `${title} is installed for ${machines}; use another back end`);
}

async function versionIn(folder: string): Promise<string | undefined> {
  const manifest = await readFile(join(folder, 'package.json'), 'utf8').catch(() => '{}');
  return JSON.parse(manifest).version;
}

/** The installed library. Failing that, a checkout has the whole package, unless a variable names another folder. */
export async function findLibrary(
  kind: string,
  runtime: NpmRuntime,
  stateDir?: string,
  env = process.env,
): Promise<string> {
  const library = libraryFor(runtime, process.arch);
  const folder = folderOf(kind, runtime.version, process.arch, stateDir, env);
  try {
    await requireInstalled(folder, kind, runtime.title);
    return join(folder, basename(library));
  } catch (error) {
    const whole = packagePath('node_modules', runtime.name);
    if (env[folderVariable(kind)] || (await versionIn(whole)) !== runtime.version) throw error;
    return join(whole, library);
  }
}
