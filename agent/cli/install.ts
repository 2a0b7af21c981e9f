/** `hexling install`: fetches a back end's optional runtime. For qnn it shows Qualcomm's licence and asks for consent. */
import { basename, join } from 'node:path';
import { createInterface } from 'node:readline';
import { Argument, type Command } from 'commander';
import { KNOWN_BACKENDS } from '../backend/registry.js';
import type { NpmRuntime } from '../backend/runtimes/npm-location.js';
import { HexlingError } from '../errors.js';
import { jsonOption, oneOf, stateDirOption } from './options.js';
import { printJson, printLine, printNote } from './output.js';
import { withProgressBar } from './progress-bar.js';

interface Flags {
  readonly acceptLicense?: boolean;
  readonly from?: string;
  readonly indexUrl?: string;
  readonly arch?: string;
  readonly stateDir?: string;
  readonly json?: boolean;
}

interface Installed {
  readonly path: string;
  readonly version: string;
  readonly license: string;
  readonly changed: boolean;
}

async function askConsent(licence: Uint8Array): Promise<void> {
  const { licenceText } = await import('../backend/qnn-runtime/licence.js');
  printNote(`\n${await licenceText(licence)}\n`);
  if (!process.stdin.isTTY) {
    const remedy = 'read the licence above and, if you accept it, run this again with --accept-license';
    throw new HexlingError('usage', `nothing was installed, as there is no terminal to ask on; ${remedy}`);
  }
  process.stderr.write("Do you accept Qualcomm's licence? [yes/no] ");
  const lines = createInterface({ input: process.stdin });
  const { value: answer = '' } = await lines[Symbol.asyncIterator]().next();
  lines.close();
  if (/^y(es)?$/i.test(answer.trim())) return;
  throw new HexlingError(
    'unavailable',
    'the licence was not accepted, so nothing was kept; the other back ends need none',
  );
}

async function installQnn(flags: Flags, arch: string): Promise<Installed> {
  const { installRuntime } = await import('../backend/qnn-runtime/install.js');
  const { runtimeFolder } = await import('../backend/qnn-runtime/location.js');
  const { LICENCE, RUNTIME_VERSION, wheelsFor } = await import('../backend/qnn-runtime/pins.js');
  const { from, indexUrl } = flags;
  const [wheels, folder] = [wheelsFor(arch), runtimeFolder(flags.stateDir, arch)];
  const consent = flags.acceptLicense ? async () => {} : askConsent;
  const changed = await withProgressBar((onProgress) =>
    installRuntime({ folder, wheels, from, indexUrl, consent, onProgress }),
  );
  return { path: folder, version: RUNTIME_VERSION, license: join(folder, LICENCE), changed };
}

async function installFromNpm(kind: string, runtime: NpmRuntime, flags: Flags, arch: string): Promise<Installed> {
  const { installLibrary } = await import('../backend/runtimes/npm-install.js');
  const { folderOf } = await import('../backend/runtimes/receipt.js');
  const { from, indexUrl } = flags;
  const folder = folderOf(kind, runtime.version, arch, flags.stateDir);
  const changed = await withProgressBar((onProgress) =>
    installLibrary(runtime, arch, { folder, from, indexUrl, onProgress }),
  );
  const version = `${runtime.title}, from ${runtime.name} ${runtime.version}`;
  return { path: folder, version, license: join(folder, basename(runtime.licence)), changed };
}

async function install(kind: string, flags: Flags): Promise<void> {
  const [{ arch = process.arch }, runtime] = [flags, KNOWN_BACKENDS.get(kind)?.runtime];
  // Root may be installing for the service's user, and a runtime holds no secret.
  process.umask(0o022);
  const { path, version, license, changed } = await (runtime
    ? installFromNpm(kind, runtime, flags, arch)
    : installQnn(flags, arch));
  printNote(`${changed ? 'Installed' : 'Already installed:'} ${version}, under the licence in ${license}`);
  const check = `hexling doctor --backend ${kind}${flags.stateDir ? ', with the same --state-dir' : ''}`;
  const isEmulator = kind === 'qnn' && arch === 'x64';
  printNote(
    isEmulator ? `On x86-64 it is an emulator. Check it: HEXLING_HTP_EMULATOR=1 ${check}` : `Check it: ${check}`,
  );
  if (flags.json) printJson({ path, version, arch, license, changed });
  else printLine(path);
}

export function register(program: Command): void {
  const kinds = ['qnn', ...[...KNOWN_BACKENDS].flatMap(([kind, { runtime }]) => (runtime ? kind : []))];
  program
    .command('install')
    .description('fetch the runtime that a back end needs')
    .addArgument(new Argument('<runtime>', kinds.join(' or ')).argParser(oneOf(kinds)))
    .option('--accept-license', "accept Qualcomm's licence for qnn without being asked")
    .option('--from <folder>', "take qnn's two wheels, or the npm package's tarball, from this folder")
    .option('--index-url <url>', "a package index in place of pip's (for qnn), or a registry in place of npm's")
    .option('--arch <arch>', 'install for arm64 or x64, if not for this machine', oneOf(['arm64', 'x64']))
    .addOption(stateDirOption())
    .addOption(jsonOption())
    .action(install);
}
