/** The Debian package. */
import { cpSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { packagePath } from '../../agent/util/package-path.js';
import { type Architecture, checksums, filesUnder, manifest, normalize, stageWithDependencies } from './stage.js';
import { run } from './tools.js';

const CONFIGURATION = 'etc/hexling/hexling.yaml';

/** From the checkout to the package. */
const FILES = {
  'systemd/hexling.service': 'usr/lib/systemd/system/hexling.service',
  'systemd/hexling.sysusers': 'usr/lib/sysusers.d/hexling.conf',
  'systemd/60-hexling.rules': 'usr/lib/udev/rules.d/60-hexling.rules',
  'systemd/hexling.yaml': CONFIGURATION,
};

const LINKS = {
  'usr/bin/hexling': '../lib/hexling/dist/agent/cli/main.js',
  'usr/share/doc/hexling/docs': '../../../lib/hexling/docs',
};

/** The newest version of the C library's symbols that any of the programs asks for. */
function glibcNeededBy(contents: readonly Buffer[]): string {
  const programs = contents.filter((bytes) => bytes.toString('latin1', 0, 4) === '\x7fELF');
  const minors = programs.flatMap((bytes) => [...bytes.toString('latin1').matchAll(/\0GLIBC_2\.(\d+)/g)]);
  return `2.${Math.max(...minors.map(([, minor]) => Number(minor)))}`;
}

function controlOf(architecture: Architecture, contents: readonly Buffer[]): string {
  const node = manifest.engines.node.replace('>=', '');
  return `Package: hexling
Version: ${manifest.version.replace('-', '~')}
Architecture: ${architecture}
Maintainer: ${process.env.DEBFULLNAME ?? 'Hexling'} <${process.env.DEBEMAIL ?? 'root@localhost'}>
Installed-Size: ${contents.reduce((sum, bytes) => sum + Math.ceil(bytes.length / 1024), 0)}
Depends: nodejs (>= ${node}), libc6 (>= ${glibcNeededBy(contents)}), systemd
Recommends: ca-certificates, libatomic1
Suggests: ocl-icd-libopencl1
Section: misc
Priority: optional
Description: ${manifest.description}
 Runs a language model as a systemd service, on the CPU, the Adreno GPU
 and the Hexagon NPU, and takes prompts, policies and signed model updates
 from an MQTT broker.
`;
}

/** Builds in the empty folder `work`, and returns the package's path in `out`. */
export async function buildDeb(work: string, out: string, architecture: Architecture): Promise<string> {
  await stageWithDependencies(join(work, 'usr/lib/hexling'), architecture);
  for (const [from, to] of Object.entries(FILES)) cpSync(packagePath(from), join(work, to));
  const files = filesUnder(work);
  const contents = files.map((path) => readFileSync(join(work, path)));
  for (const [path, target] of Object.entries(LINKS)) {
    mkdirSync(dirname(join(work, path)), { recursive: true });
    symlinkSync(target, join(work, path));
  }

  const control = join(work, 'DEBIAN');
  cpSync(packagePath('scripts/packaging/debian'), control, { recursive: true });
  const unchanging = files.filter((path) => path !== CONFIGURATION);
  writeFileSync(join(control, 'md5sums'), checksums(work, 'md5', unchanging));
  writeFileSync(join(control, 'conffiles'), `/${CONFIGURATION}\n`);
  writeFileSync(join(control, 'control'), controlOf(architecture, contents));

  const path = join(out, `hexling_${manifest.version}_${architecture}.deb`);
  run('dpkg-deb', ['--root-owner-group', '-Zxz', '-z1', '--build', work, path], { env: normalize(work) });
  return path;
}
