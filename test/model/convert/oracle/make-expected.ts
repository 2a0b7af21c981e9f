// Rewrites ../expected/transformers.json. With torch and transformers: PYTHON=python3 npx tsx THIS_FILE
import { execFileSync } from 'node:child_process';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { CHECKPOINTS, type CheckpointName, ORACLE_TOKENS, writeCheckpoint } from '../../../support/checkpoints.js';
import { realModelFolder } from '../../../support/real-model.js';

const TEXT =
  'The capital of France is Paris. In 1969, two astronauts walked on the Moon, and millions of people watched them on';

const scratch = mkdtempSync(join(tmpdir(), 'hexling-oracle-'));
const generated = (Object.keys(CHECKPOINTS) as CheckpointName[]).map((name) => ({
  name,
  folder: writeCheckpoint(join(scratch, name), name),
  tokens: ORACLE_TOKENS,
  every: 5,
}));
const real = [
  { name: 'real', folder: await realModelFolder(), text: TEXT, every: 1 },
  { name: 'real-granite', folder: await realModelFolder('granite-4.0-350m'), text: TEXT, every: 1 },
];
const input = JSON.stringify([...generated, ...real]);
const script = fileURLToPath(new URL('logprobs.py', import.meta.url));
writeFileSync(
  new URL('../expected/transformers.json', import.meta.url),
  execFileSync(process.env.PYTHON ?? 'python3', [script], { input }),
);
rmSync(scratch, { recursive: true });
