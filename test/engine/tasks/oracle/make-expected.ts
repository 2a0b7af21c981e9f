// Rewrites ../expected/vectors.json. With sentence-transformers: PYTHON=python3 npx tsx THIS_FILE
import { execFileSync } from 'node:child_process';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { writeFiles } from '../../../support/checkpoints.js';
import { EMBEDDERS, type EmbedderName, embedderFiles, REAL_EMBEDDERS, TEXTS } from '../../../support/embedders.js';
import { realModelFolder } from '../../../support/real-model.js';
import { REAL_TEXTS, TO_TOKENIZE } from './texts.js';

const scratch = mkdtempSync(join(tmpdir(), 'hexling-oracle-'));
const cases: object[] = [];
for (const name of Object.keys(EMBEDDERS) as EmbedderName[]) {
  const folder = writeFiles(join(scratch, name), embedderFiles(name));
  cases.push({ name, folder, texts: TEXTS, tokenize: TO_TOKENIZE });
}
for (const name of REAL_EMBEDDERS) {
  cases.push({ name, folder: await realModelFolder(name), texts: REAL_TEXTS, tokenize: TO_TOKENIZE });
}
const script = fileURLToPath(new URL('vectors.py', import.meta.url));
writeFileSync(
  new URL('../expected/vectors.json', import.meta.url),
  execFileSync(process.env.PYTHON ?? 'python3', [script], { input: JSON.stringify(cases) }),
);
rmSync(scratch, { recursive: true });
