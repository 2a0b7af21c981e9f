// One Whisper's weights, in the file that each side reads.
import { execFileSync } from 'node:child_process';
import { existsSync, mkdirSync } from 'node:fs';
import { join } from 'node:path';
import type { WeightType } from '../../../agent/model/weight-types.js';
import { realModel, realModelFolder } from '../../support/real-model.js';
import { CACHE } from '../../support/requirements.js';
import { writeWhisperBin } from '../../support/whisper.js';

export const PYTHON = process.env.PYTHON ?? 'python3';
export const FOLDER = join(CACHE, 'speech-bench');

mkdirSync(FOLDER, { recursive: true });

export async function modelFiles(name: string, type: WeightType): Promise<{ gguf: string; bin: string }> {
  const [gguf, bin] = [(await realModel(type, name)) ?? process.exit(1), join(FOLDER, `ggml-${name}-${type}.bin`)];
  if (!existsSync(bin)) await writeWhisperBin(gguf, bin);
  return { gguf, bin };
}

export async function forFasterWhisper(name: string): Promise<string> {
  const folder = join(FOLDER, `${name}-ctranslate2`);
  if (existsSync(join(folder, 'model.bin'))) return folder;
  const options = ['--output_dir', folder, '--force', '--quantization', 'int8', '--copy_files', 'tokenizer.json'];
  const source = (await realModelFolder(name)) as string;
  execFileSync(PYTHON, ['-m', 'ctranslate2.converters.transformers', '--model', source, ...options]);
  return folder;
}
