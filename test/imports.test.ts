// Imports point one way: cli → service → operator → tools → protocol → engine → runtime → placement → backend → model.
// `device` and `store` use none of those.
import { readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, it } from 'vitest';
import { packagePath } from '../agent/util/package-path.js';

const LAYERS = [
  'cli',
  'service',
  'operator',
  'tools',
  'protocol',
  'engine',
  'runtime',
  'placement',
  'backend',
  'model',
];
const BASES = ['device', 'store'];

/** Files in util/ or directly in agent/ are for everybody, but for the package's entry point, which is above them all. */
function rankOf(path: string): number {
  if (path.startsWith('index.')) return 0;
  if (!path.includes('/') || path.startsWith('util/')) return LAYERS.length + 1;
  const [folder] = path.split('/');
  if (BASES.includes(folder)) return LAYERS.length;
  expect(LAYERS, `${path} is outside the known folders`).toContain(folder);
  return LAYERS.indexOf(folder);
}

function upwardImports(path: string, source: string): string[] {
  return [...source.matchAll(/(?:from |import\(?\s*)'(\.[^']+)'/g)]
    .map(([, specifier]) => join(dirname(path), specifier))
    .filter((target) => rankOf(target) < rankOf(path))
    .map((target) => `${path} imports ${target}`);
}

it('finds no import that points upward', () => {
  const files = readdirSync(packagePath('agent'), { recursive: true, encoding: 'utf8' }).filter((path) =>
    path.endsWith('.ts'),
  );
  expect(files).toContain('cli/main.ts');
  expect(files.flatMap((path) => upwardImports(path, readFileSync(packagePath('agent', path), 'utf8')))).toEqual([]);
});

it('would find one of any form', () => {
  const source = "import type { A } from '../engine/a.js';\nawait import('../cli/b.js');\nimport '../errors.js';";
  expect(upwardImports('store/c.ts', source)).toEqual([
    'store/c.ts imports engine/a.js',
    'store/c.ts imports cli/b.js',
  ]);
});
