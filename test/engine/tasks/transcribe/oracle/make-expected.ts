// Rewrites ../expected/whisper.json. With transformers, and HEXLING_TEST_DATA set: PYTHON=python3 npx tsx THIS_FILE
import { execFileSync } from 'node:child_process';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { SPEECH, samplesOf } from '../../../../support/audio.js';
import { writeFiles } from '../../../../support/checkpoints.js';
import { realModelFolder } from '../../../../support/real-model.js';
import { WHISPERS, type WhisperName, whisperFiles } from '../../../../support/whisper.js';
import { RECORDINGS, STRIDES, TOKENS } from './cases.js';

const scratch = mkdtempSync(join(tmpdir(), 'hexling-oracle-'));
const cases: object[] = [];

async function add(name: string, folder: string | undefined, path: string, rest: object): Promise<void> {
  const samples = join(scratch, `${name}.f32`);
  writeFileSync(samples, await samplesOf({ path }));
  cases.push({ name, folder, samples, ...rest });
}

for (const name of Object.keys(WHISPERS) as WhisperName[]) {
  await add(`generated ${name}`, writeFiles(join(scratch, name), whisperFiles(name)), SPEECH.english.path, {
    tokens: TOKENS,
  });
}
for (const [name, { path, ...rest }] of Object.entries(RECORDINGS)) {
  await add(name, await realModelFolder('whisper-tiny'), path as string, rest);
}
const script = fileURLToPath(new URL('whisper.py', import.meta.url));
writeFileSync(
  new URL('../expected/whisper.json', import.meta.url),
  execFileSync(process.env.PYTHON ?? 'python3', [script], { input: JSON.stringify({ cases, strides: STRIDES }) }),
);
rmSync(scratch, { recursive: true });
