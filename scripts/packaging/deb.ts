/** The Debian package. */
import { cpSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { packagePath } from '../../agent/util/package-path.js';
import { NOTICES } from './notices.js';
import {
  type Architecture,
  BUILD_TIME,
  checksums,
  filesUnder,
  manifest,
  normalize,
  ofLastCommit,
  stageWithDependencies,
} from './stage.js';
import { run } from './tools.js';

const CONFIGURATION = 'etc/hexling/hexling.yaml';
const PROGRAM = 'usr/lib/hexling';
const DOCUMENTS = 'usr/share/doc/hexling';
const VERSION = manifest.version.replace('-', '~');
const MAINTAINER = `${process.env.DEBFULLNAME ?? ofLastCommit('%an') ?? 'Hexling'} <${process.env.DEBEMAIL ?? ofLastCommit('%ae') ?? 'root@localhost'}>`;

/** From the checkout to the package. */
const FILES = {
  'systemd/hexling.service': 'usr/lib/systemd/system/hexling.service',
  'systemd/hexling.sysusers': 'usr/lib/sysusers.d/hexling.conf',
  'systemd/60-hexling.rules': 'usr/lib/udev/rules.d/60-hexling.rules',
  'systemd/hexling.yaml': CONFIGURATION,
  'scripts/packaging/hexling.lintian-overrides': 'usr/share/lintian/overrides/hexling',
  'scripts/packaging/hexling.copyright': `${DOCUMENTS}/copyright`,
};

const LINKS = {
  'usr/bin/hexling': '../lib/hexling/dist/agent/cli/main.js',
  [`${DOCUMENTS}/docs`]: '../../../lib/hexling/docs',
  [`${DOCUMENTS}/THIRD-PARTY-NOTICES.txt`]: `../../../lib/hexling/${NOTICES}`,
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
Version: ${VERSION}
Architecture: ${architecture}
Maintainer: ${MAINTAINER}
Installed-Size: ${contents.reduce((sum, bytes) => sum + Math.ceil(bytes.length / 1024), 0)}
Depends: nodejs (>= ${node}), libc6 (>= ${glibcNeededBy(contents)}), systemd
Recommends: ca-certificates, libatomic1
Suggests: ocl-icd-libopencl1, libvulkan1, mesa-vulkan-drivers
Section: misc
Priority: optional
Description: ${manifest.description.replace(/^An? /, '')}
 Runs a language model as a systemd service, on the CPU, the Adreno GPU
 and the Hexagon NPU, and takes prompts, policies and signed model updates
 from an MQTT broker.
`;
}

function changelog(): Buffer {
  const date = new Date(1000 * BUILD_TIME).toUTCString().replace('GMT', '+0000');
  return gzipSync(
    `hexling (${VERSION}) unstable; urgency=medium\n\n  * See /${PROGRAM}/CHANGELOG.md.\n\n -- ${MAINTAINER}  ${date}\n`,
    { level: 9 },
  );
}

/** The package depends on Debian's Node, which another one may precede on the path. */
function pinNode(script: string): void {
  writeFileSync(script, readFileSync(script, 'utf8').replace(/^#!.*/, '#!/usr/bin/node'));
}

/** Builds in the empty folder `work`, and returns the package's path in `out`. */
export async function buildDeb(work: string, out: string, architecture: Architecture): Promise<string> {
  await stageWithDependencies(join(work, PROGRAM), architecture);
  pinNode(join(work, PROGRAM, 'dist/agent/cli/main.js'));
  for (const [from, to] of Object.entries(FILES)) cpSync(packagePath(from), join(work, to));
  writeFileSync(join(work, DOCUMENTS, 'changelog.gz'), changelog());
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
