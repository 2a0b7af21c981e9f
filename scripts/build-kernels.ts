/** Compiles asm/ into one WebAssembly module per variant, unless dist/asm already holds these sources' build. */
import { execFile } from 'node:child_process';
import { createHash } from 'node:crypto';
import { existsSync, mkdirSync, readdirSync, readFileSync, renameSync, writeFileSync } from 'node:fs';
import { promisify } from 'node:util';
import { VARIANTS, type Variant } from '../agent/backend/cpu/variants.js';
import { packagePath } from '../agent/util/package-path.js';

const TRANSFORM = 'scripts/inline-kernels.mjs';
const STAMP = packagePath('dist/asm/sources.sha256');

function sourceHash(): string {
  const sources = readdirSync(packagePath('asm'), { recursive: true, encoding: 'utf8' })
    .filter((name) => name.endsWith('.ts'))
    .map((name) => `asm/${name}`);
  const hash = createHash('sha256');
  for (const path of [
    ...sources.sort(),
    TRANSFORM,
    'scripts/build-kernels.ts',
    'node_modules/assemblyscript/package.json',
  ]) {
    hash.update(readFileSync(packagePath(path)));
  }
  return hash.digest('hex');
}

async function compile(variant: Variant): Promise<void> {
  const target = packagePath(`dist/asm/kernels-${variant}.wasm`);
  const unfinished = `${target}.${process.pid}.wasm`;
  await promisify(execFile)(process.execPath, [
    packagePath('node_modules/assemblyscript/bin/asc.js'),
    ...['index.ts', '--baseDir', packagePath('asm'), '--outFile', unfinished, '--transform', packagePath(TRANSFORM)],
    ...['-O3', '--noAssert', '--runtime', 'stub', '--use', 'abort=', '--use', `VARIANT=${VARIANTS.indexOf(variant)}`],
    ...['--enable', variant === 'plain' ? 'simd,threads' : 'simd,threads,relaxed-simd'],
    ...['--importMemory', '--sharedMemory', '--initialMemory', '1', '--maximumMemory', '65536'],
    '--disableWarning',
  ]);
  renameSync(unfinished, target);
}

export async function buildKernels(): Promise<void> {
  const hash = sourceHash();
  if (existsSync(STAMP) && readFileSync(STAMP, 'utf8') === hash) return;
  process.stderr.write('Compiling the WebAssembly kernels\n');
  mkdirSync(packagePath('dist/asm'), { recursive: true });
  await Promise.all(VARIANTS.map(compile));
  writeFileSync(STAMP, hash);
}
