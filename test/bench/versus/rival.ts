// Installs node-llama-cpp into the test cache. It is a rival in benchmarks, so it is no dependency of the package.
import { execFileSync } from 'node:child_process';
import { existsSync, mkdirSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { CACHE } from '../../support/requirements.js';

export const RIVAL_VERSION = '3.22.3';

/** The folder of its prebuilt libraries. */
export function rivalLibraries(folder: string, arch: string = process.arch): string {
  return join(folder, `node_modules/@node-llama-cpp/linux-${arch}/bins/linux-${arch}`);
}

/** On x86-64 it would pick the widest vectors that the processor has. Unless `widest`, only its AVX2 build is left to it. */
export function installRival(arch: string = process.arch, widest = false): string {
  const folder = join(CACHE, `rival-${arch}${widest ? '-widest' : ''}`);
  const libraries = rivalLibraries(folder, arch);
  if (!existsSync(libraries)) install(folder, arch);
  if (arch === 'x64' && !widest) {
    for (const name of readdirSync(libraries)) if (/^libggml-cpu-(?!haswell)/.test(name)) rmSync(join(libraries, name));
  }
  return folder;
}

function install(folder: string, arch: string): void {
  mkdirSync(folder, { recursive: true });
  writeFileSync(join(folder, 'package.json'), '{"private": true}');
  // Without its install script and optional packages, it neither builds from source nor fetches GPU libraries.
  const packages = ['node-llama-cpp', `@node-llama-cpp/linux-${arch}`].map((name) => `${name}@${RIVAL_VERSION}`);
  execFileSync('npm', ['install', '--omit=optional', '--ignore-scripts', '--force', ...packages], {
    cwd: folder,
    stdio: [0, 2, 2],
  });
}
