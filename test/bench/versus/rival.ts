// Installs node-llama-cpp into the test cache. It is a rival in benchmarks, so it is no dependency of the package.
import { execFileSync } from 'node:child_process';
import { existsSync, mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { CACHE } from '../../support/requirements.js';

export const RIVAL_VERSION = '3.22.3';

/** The folder of its prebuilt libraries. */
export function rivalLibraries(folder: string, arch: string = process.arch): string {
  return join(folder, `node_modules/@node-llama-cpp/linux-${arch}/bins/linux-${arch}`);
}

export function installRival(arch: string = process.arch): string {
  const folder = join(CACHE, `rival-${arch}`);
  if (existsSync(rivalLibraries(folder, arch))) return folder;
  mkdirSync(folder, { recursive: true });
  writeFileSync(join(folder, 'package.json'), '{"private": true}');
  // Without its install script and optional packages, it neither builds from source nor fetches GPU libraries.
  const packages = ['node-llama-cpp', `@node-llama-cpp/linux-${arch}`].map((name) => `${name}@${RIVAL_VERSION}`);
  execFileSync('npm', ['install', '--omit=optional', '--ignore-scripts', '--force', ...packages], {
    cwd: folder,
    stdio: [0, 2, 2],
  });
  return folder;
}
