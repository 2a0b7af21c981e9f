/** The files that every kind of package shares, gathered outside the checkout. */

import { createHash } from 'node:crypto';
import { chmodSync, cpSync, existsSync, lstatSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join, relative } from 'node:path';
import { HexlingError } from '../../agent/errors.js';
import { BUILD_INFO_PATH } from '../../agent/util/build-info.js';
import { packagePath } from '../../agent/util/package-path.js';
import { buildPlugins } from '../build-plugins.js';
import { writePackageNotices } from './notices.js';
import { run } from './tools.js';

/** By Debian's name. */
const ARCHITECTURES = {
  arm64: { node: 'arm64', triplet: 'aarch64-linux-gnu' },
  amd64: { node: 'x64', triplet: 'x86_64-linux-gnu' },
} as const;

export type Architecture = keyof typeof ARCHITECTURES;

interface Manifest {
  readonly name: string;
  readonly version: string;
  readonly description: string;
  readonly engines: { readonly node: string };
  readonly files: readonly string[];
  readonly bundleDependencies: readonly string[];
}

export const manifest: Manifest = JSON.parse(readFileSync(packagePath('package.json'), 'utf8'));

const pluginsOf = (architecture: Architecture): string => `dist/plugins-${ARCHITECTURES[architecture].node}`;

/** A checkout does without a plugin that it cannot build. A package must not. */
async function addPlugins(folder: string, architecture: Architecture): Promise<void> {
  const { node, triplet } = ARCHITECTURES[architecture];
  const built = packagePath('dist/packaging', architecture);
  const CC = node === process.arch ? 'cc' : `${triplet}-gcc`;
  // Not the builder's own flags, which may ask for a sanitizer or for its own CPU.
  const env = { ...process.env, CC, CFLAGS: '-O2', LDFLAGS: '-s' };
  for (const [kind, { reason }] of await buildPlugins(packagePath('plugins'), built, env)) {
    const remedy = 'docs/deployment.md lists what packaging needs';
    throw new HexlingError('unavailable', `Cannot build the ${kind} plugin for ${architecture}: ${reason}; ${remedy}.`);
  }
  const plugins = join(folder, pluginsOf(architecture));
  cpSync(built, plugins, { recursive: true });
  const libraries = filesUnder(plugins).filter((path) => /\.so(\.\d+)?$/.test(path));
  for (const path of libraries) chmodSync(join(plugins, path), 0o644);
}

/** What npm would pack, with plugins for these architectures in place of this machine's. Build first. */
export async function stageProgram(folder: string, architectures: readonly Architecture[]): Promise<void> {
  const copied = [...manifest.files, 'README.md', 'LICENSE'].filter((path) => !/^dist\/(agent|plugins)/.test(path));
  for (const path of copied.filter((each) => existsSync(packagePath(each)))) {
    cpSync(packagePath(path), join(folder, path), { recursive: true });
  }
  // Compiled afresh: dist/ keeps the output of sources that are gone.
  const output = ['--outDir', join(folder, 'dist'), '--incremental', 'false', '--tsBuildInfoFile', 'null'];
  run(packagePath('node_modules/.bin/tsc'), ['-p', packagePath('tsconfig.build.json'), ...output]);
  cpSync(BUILD_INFO_PATH, join(folder, relative(packagePath(), BUILD_INFO_PATH)));
  run('chmod', ['755', join(folder, 'dist/agent/cli/main.js')]);
  const built = { ...manifest, scripts: undefined };
  writeFileSync(join(folder, 'package.json'), `${JSON.stringify(built, null, 2)}\n`);
  for (const architecture of architectures) await addPlugins(folder, architecture);
}

/** Files of dependencies that no board reads: every megabyte goes to each of them over its link. */
const UNUSED = [
  /\.(map|[cm]?ts|html)$/,
  /(^|\/)(readme|changelog|history)\.md$/i,
  /(^|node_modules\/)(@[^/]+\/)?[^@/]+\/(tests?|docs?|benchmarks?|examples?)$/,
  /(^|\/)\./,
  /^@koromix\/[^/]+\/musl_/,
  // The audio decoders' copies for browsers.
  /-decoder[^/]*\.min\.js$/,
  // Formats of pictures that the agent does not load.
  /^wasm-vips\/lib\/vips-\w+\.wasm$/,
];

/** The program with the locked versions of its dependencies, so that a board needs no registry. */
export async function stageWithDependencies(folder: string, architecture: Architecture): Promise<void> {
  await stageProgram(folder, [architecture]);
  const lock = join(folder, 'package-lock.json');
  cpSync(packagePath('package-lock.json'), lock);
  const platform = ['--os=linux', '--libc=glibc', `--cpu=${ARCHITECTURES[architecture].node}`];
  const quietly = ['--ignore-scripts', '--no-bin-links', '--no-audit', '--no-fund', '--prefer-offline'];
  run('npm', ['ci', '--prefix', folder, '--omit=dev', ...platform, ...quietly], { cwd: folder });
  rmSync(lock);
  const modules = join(folder, 'node_modules');
  for (const entry of readdirSync(modules, { recursive: true, encoding: 'utf8' })) {
    if (UNUSED.some((pattern) => pattern.test(entry))) rmSync(join(modules, entry), { force: true, recursive: true });
  }
  for (const path of filesUnder(modules)) chmodSync(join(modules, path), 0o644);
  writePackageNotices(folder);
}

/** Relative paths, in order. */
export function filesUnder(folder: string): string[] {
  const paths = readdirSync(folder, { recursive: true, encoding: 'utf8' });
  return paths.filter((path) => lstatSync(join(folder, path)).isFile()).sort();
}

/** As `md5sum` and `sha256sum` print them. */
export function checksums(folder: string, algorithm: string, paths = filesUnder(folder)): string {
  const digest = (path: string): string =>
    createHash(algorithm)
      .update(readFileSync(join(folder, path)))
      .digest('hex');
  return paths.map((path) => `${digest(path)}  ${path}\n`).join('');
}

/** A field of the last commit, in the format of `git log`. Undefined outside a checkout. */
export function ofLastCommit(format: string): string | undefined {
  if (!existsSync(packagePath('.git'))) return undefined;
  return run('git', ['-C', packagePath(), 'log', '-1', `--format=${format}`]).trim();
}

/** In seconds. */
export const BUILD_TIME = Number(process.env.SOURCE_DATE_EPOCH ?? ofLastCommit('%ct') ?? Math.floor(Date.now() / 1000));

/** The same modes and, for one commit, the same times, whoever builds. Gives the environment for the archiver. */
export function normalize(folder: string): NodeJS.ProcessEnv {
  const time = String(BUILD_TIME);
  run('chmod', ['-R', 'u=rwX,go=rX', folder]);
  run('find', [folder, '-exec', 'touch', '--no-dereference', `--date=@${time}`, '{}', '+']);
  return { ...process.env, SOURCE_DATE_EPOCH: time };
}
