/** The notices of other people's code in a package. They say nothing of Hexling's own terms. */
import { existsSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { HexlingError } from '../../agent/errors.js';
import { packagePath } from '../../agent/util/package-path.js';

export const NOTICES = 'dist/THIRD-PARTY-NOTICES.txt';

interface Library {
  readonly name: string;
  readonly version: string;
  readonly license?: string;
  readonly author?: string | { readonly name: string };
}

interface Locked {
  readonly inBundle?: boolean;
}

const NOTICE_FILE = /^(licen[cs]e|copying|copyright|notice|third-party)/i;
/** Its standard library is compiled into the kernels. */
const COMPILER = packagePath('node_modules/assemblyscript');

/** Libraries that a package has compiled into WebAssembly, and gives no notice of. */
const EMBEDDED: Record<string, string> = {
  '@wasm-audio-decoders/common': 'puff',
  '@wasm-audio-decoders/flac': 'libFLAC',
  '@wasm-audio-decoders/opus-ml': 'libopus',
  'mpg123-decoder': 'mpg123',
  'opus-decoder': 'libopus',
};

const kept = (name: string): string => packagePath('scripts/packaging/notices', `${name}.txt`);

/** For a package that names its licence and leaves the text out. */
const STANDARD_TEXTS: Record<string, string> = { MIT: kept('MIT'), 'Apache-2.0': join(COMPILER, 'LICENSE') };

/** Notices only refer to these, and their terms ask for a copy. */
const GNU_TEXTS = ['LGPL-2.1', 'LGPL-3', 'GPL-3'];

function section(title: string, paths: readonly string[], lead = ''): string {
  const texts = paths.map((path) => readFileSync(path, 'utf8').trim());
  return `${'='.repeat(80)}\n${title}\n\n${lead}${texts.join('\n\n')}\n\n`;
}

function noticeOf(folder: string): string {
  const { name, version, license, author }: Library = JSON.parse(readFileSync(join(folder, 'package.json'), 'utf8'));
  const title = `${name} ${version} (${license ?? 'see below'})`;
  const embedded = name in EMBEDDED ? section(`${EMBEDDED[name]}, within ${name}`, [kept(EMBEDDED[name])]) : '';
  const files = readdirSync(folder, { withFileTypes: true }).filter((each) => each.isFile());
  const own = files.filter((file) => NOTICE_FILE.test(file.name)).map((file) => join(folder, file.name));
  if (own.length > 0) return section(title, own.sort()) + embedded;
  const standard = STANDARD_TEXTS[license ?? ''];
  if (!standard || !author) {
    throw new HexlingError('unavailable', `${title} comes with no notice. Add one in scripts/packaging/notices.ts.`);
  }
  return section(title, [standard], `Copyright ${typeof author === 'string' ? author : author.name}\n\n`) + embedded;
}

/** Of the compiler, and of the locked packages that are wanted and installed in `folder`. */
function noticesUnder(folder: string, isWanted: (locked: Locked) => boolean): string[] {
  const lock: { packages: Record<string, Locked> } = JSON.parse(readFileSync(packagePath('package-lock.json'), 'utf8'));
  const installed = Object.entries(lock.packages)
    .filter(([path, locked]) => path !== '' && isWanted(locked) && existsSync(join(folder, path, 'package.json')))
    .map(([path]) => join(folder, path));
  return [COMPILER, ...installed].map(noticeOf);
}

function write(folder: string, sections: readonly string[]): void {
  const lead = 'This package of Hexling includes the following works of others, each under its own terms.\n\n';
  writeFileSync(join(folder, NOTICES), lead + [...new Set(sections)].join(''));
}

/** For a package whose dependencies npm fetches at installation. */
export function writeBuildNotices(): void {
  write(
    packagePath(),
    noticesUnder(packagePath(), ({ inBundle }) => inBundle === true),
  );
}

/** For the program in `folder`, with the dependencies that are installed there. */
export function writePackageNotices(folder: string): void {
  const gnu = GNU_TEXTS.map((name) => section(`The text of the GNU ${name}`, [`/usr/share/common-licenses/${name}`]));
  write(folder, [...noticesUnder(folder, () => true), ...gnu]);
}
