/** Builds the packages that are named, or all of them, and prints their paths. */
import { mkdirSync, mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { parseArgs } from 'node:util';
import { HexlingError } from '../agent/errors.js';
import { packagePath } from '../agent/util/package-path.js';
import { buildArchive } from './packaging/archive.js';
import { buildDeb } from './packaging/deb.js';
import { buildNpmTarball } from './packaging/npm-tarball.js';
import { main } from './packaging/tools.js';
import { buildUpdate } from './packaging/update.js';

const KINDS: Record<string, (work: string, out: string) => Promise<string>> = {
  'deb-arm64': (work, out) => buildDeb(work, out, 'arm64'),
  'deb-amd64': (work, out) => buildDeb(work, out, 'amd64'),
  archive: buildArchive,
  'update-arm64': (work, out) => buildUpdate(work, out, 'arm64'),
  'update-amd64': (work, out) => buildUpdate(work, out, 'amd64'),
  npm: buildNpmTarball,
};

await main(async () => {
  const { values, positionals } = parseArgs({ options: { out: { type: 'string' } }, allowPositionals: true });
  const known = Object.keys(KINDS);
  const unknown = positionals.find((kind) => !known.includes(kind));
  if (unknown) throw new HexlingError('usage', `There is no package ${unknown}. Choose from ${known.join(', ')}.`);
  const out = resolve(values.out ?? packagePath('dist/packages'));
  mkdirSync(out, { recursive: true });
  for (const kind of positionals.length > 0 ? positionals : known) {
    const work = mkdtempSync(join(tmpdir(), 'hexling-package-'));
    try {
      console.log(await KINDS[kind](work, out));
    } finally {
      rmSync(work, { recursive: true, force: true });
    }
  }
});
