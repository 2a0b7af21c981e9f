// Rewrites ../expected/transformers.json. With torch, transformers and Pillow: PYTHON=python3 npx tsx THIS_FILE
import { execFileSync } from 'node:child_process';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { writeFiles } from '../../../support/checkpoints.js';
import { realModelFolder } from '../../../support/real-model.js';
import { REAL_VISION_MODEL, visionCheckpoint } from '../../../support/vision-models.js';
import { CASES, STEPS } from './cases.js';

const scratch = mkdtempSync(join(tmpdir(), 'hexling-oracle-'));
const real = await realModelFolder(REAL_VISION_MODEL);
const cases = Object.entries(CASES).map(([name, { model, pieces }]) => ({
  name,
  steps: STEPS,
  folder: model === 'real' ? real : writeFiles(join(scratch, name), visionCheckpoint(model)),
  pieces: pieces().map((piece) =>
    typeof piece === 'string' ? piece : { ...piece, data: Buffer.from(piece.data).toString('base64') },
  ),
}));
const script = fileURLToPath(new URL('logprobs.py', import.meta.url));
const output = execFileSync(process.env.PYTHON ?? 'python3', [script], { input: JSON.stringify(cases) });
writeFileSync(new URL('../expected/transformers.json', import.meta.url), output);
rmSync(scratch, { recursive: true });
