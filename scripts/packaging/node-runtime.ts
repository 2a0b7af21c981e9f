/** Debian's arm64 Node with every library that it needs, made to run from any folder. */
import { cpSync, existsSync, mkdirSync, readdirSync, readFileSync, realpathSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { packagePath } from '../../agent/util/package-path.js';
import { makeArm64Root } from './arm64-root.js';
import { run } from './tools.js';

/**
 * Debian keeps some of Node's own JavaScript in files, at paths compiled into the library. They are overwritten with
 * paths of the same length under descriptor 9, which the script `node` opens on the archive's copies.
 */
const DEBIAN_SHARE = '/usr/share/nodejs/';
const OUR_SHARE = '/proc/self/fd/9/./';

/** A library that is loaded later, such as a driver, may ask for these, and they must match our C library. */
const GLIBC_PARTS = ['libdl.so.2', 'libpthread.so.0', 'librt.so.1', 'libresolv.so.2', 'libutil.so.1'];
/** QNN's runtime needs it. Node does not, so a board may lack it. */
const ATOMICS = 'libatomic.so.1';

function neededBy(path: string): string[] {
  const section = run('readelf', ['--dynamic', path], { env: { ...process.env, LC_ALL: 'C' } });
  return [...section.matchAll(/\(NEEDED\).*\[(.+)\]/g)].map(([, name]) => name);
}

function relocateBuiltIns(library: string, root: string, share: string): void {
  const bytes = readFileSync(library);
  for (let at = bytes.indexOf(DEBIAN_SHARE); at >= 0; at = bytes.indexOf(DEBIAN_SHARE, at + 1)) {
    if (bytes[at - 1] !== 0) continue;
    const path = bytes.toString('latin1', at, bytes.indexOf(0, at));
    cpSync(realpathSync(join(root, path)), join(share, path.slice(DEBIAN_SHARE.length)));
    bytes.write(OUR_SHARE, at, 'latin1');
  }
  writeFileSync(library, bytes);
}

/** Each Debian package's notice. */
function addLicences(root: string, folder: string): void {
  const docs = join(root, 'usr/share/doc');
  for (const name of readdirSync(docs).filter((each) => existsSync(join(docs, each, 'copyright')))) {
    cpSync(realpathSync(join(docs, name, 'copyright')), join(folder, name));
  }
  // The notices refer to these texts.
  cpSync('/usr/share/common-licenses', join(folder, 'common'), { recursive: true, dereference: true });
}

export function stageNodeRuntime(folder: string): void {
  const root = makeArm64Root();
  const lib = join(folder, 'lib');
  mkdirSync(lib, { recursive: true });
  cpSync(join(root, 'usr/bin/node'), join(lib, 'node'));
  const names = new Set([...neededBy(join(lib, 'node')), ...GLIBC_PARTS, ATOMICS]);
  for (const name of names) {
    const copy = join(lib, name);
    cpSync(realpathSync(join(root, 'usr/lib/aarch64-linux-gnu', name)), copy);
    for (const needed of neededBy(copy)) names.add(needed);
    if (name.startsWith('libnode.')) relocateBuiltIns(copy, root, join(folder, 'share'));
  }
  cpSync(packagePath('scripts/packaging/archive/node'), join(folder, 'node'));
  addLicences(root, join(folder, 'licences'));
}
