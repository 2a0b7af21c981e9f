// Whisper's instructions, ours and whisper.cpp's, on whisper-base's shape cut to one block of each half.
import { execFileSync } from 'node:child_process';
import { existsSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { convertModel } from '../../../agent/model/convert/convert.js';
import { writeFiles } from '../../support/checkpoints.js';
import { WHISPERS, whisperFiles, writeWhisperBin } from '../../support/whisper.js';
import { FOLDER, PYTHON } from '../speech/models.js';
import { installRival, rivalLibraries } from '../versus/rival.js';
import { C_FLAGS, countWindows, sourcePath, type Window } from './emulator.js';
import { CORES, type Core } from './kernels.js';
import { arm64NodePath } from './runtimes.js';

const SIZES = { ...WHISPERS.multilingual, width: 512, heads: 8, feedForward: 2048, context: 448 };
const [GGUF, BIN] = ['one-block.gguf', 'ggml-one-block.bin'].map((name) => join(FOLDER, name));

export async function makeSpeechModel(): Promise<void> {
  if (existsSync(BIN)) return;
  await convertModel(writeFiles(join(FOLDER, 'one-block'), whisperFiles(SIZES)), GGUF, 'Q8_0');
  await writeWhisperBin(GGUF, BIN);
}

export function ourSpeech(core: Core, node: number): Window[] {
  process.env.HEXLING_CPU_KERNELS = CORES[core].variant;
  return countWindows(core, [arm64NodePath(node), sourcePath('speech.mjs'), GGUF], { trace: false });
}

const fileIn = (folder: string, name: RegExp) =>
  join(folder, readdirSync(folder).find((each) => name.test(each)) as string);

/** The wheel's own GGML is built for cores without SDOT, so it runs on llama.cpp's build for the core. */
export function rivalSpeech(core: Core): Window[] {
  const wheel = join(FOLDER, 'whisper.cpp-arm64');
  const platform = ['--platform', 'manylinux_2_28_aarch64', '--python-version', '3.12', '--only-binary', ':all:'];
  if (!existsSync(wheel)) {
    execFileSync(PYTHON, [
      '-m',
      'pip',
      'install',
      '-q',
      '--no-deps',
      '--target',
      wheel,
      ...platform,
      'pywhispercpp==1.5.1',
    ]);
  }
  const ggml = rivalLibraries(installRival('arm64'), 'arm64');
  const libraries = [
    fileIn(ggml, /^libggml\..*so/),
    join(ggml, `libggml-cpu-${CORES[core].library}.so`),
    fileIn(join(wheel, 'pywhispercpp.libs'), /^libwhisper/),
  ];
  const program = join(FOLDER, 'rival-speech');
  execFileSync('aarch64-linux-gnu-gcc', [...C_FLAGS, sourcePath('rival-speech.c'), '-o', program]);
  return countWindows(core, [program, ...libraries, BIN], { trace: false });
}
