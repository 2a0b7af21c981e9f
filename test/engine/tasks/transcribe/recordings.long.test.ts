// Real weights on long recordings, on OpenCL, and beside whisper.cpp.
import { execFileSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { convertModel } from '../../../../agent/model/convert/convert.js';
import { SAMPLE_RATE } from '../../../../agent/model/media/log-mel.js';
import { hasPocl, POCL } from '../../../plugins/opencl/devices.js';
import { joined, SPEECH, samplesOf, silence, speak, wavOf, wordErrors, wordsOf } from '../../../support/audio.js';
import { scratchFolder } from '../../../support/cli.js';
import { testEngine } from '../../../support/engines.js';
import { SeededRandom } from '../../../support/random-weights.js';
import { realModel } from '../../../support/real-model.js';
import { CACHE, tool } from '../../../support/requirements.js';
import { writeWhisperBin } from '../../../support/whisper.js';

const modelPath = (await realModel('Q8_0', 'whisper-tiny')) ?? '';
const flite = tool('flite', 'apt install flite') ?? '';
const whisperCli = tool('whisper-cli', `micromamba create -y -p ${CACHE}/whisper.cpp -c conda-forge whisper.cpp`) ?? '';

// Words that the smallest model hears well from this voice, so that a mistake is the windows' and not the model's.
const PARTS = [
  ['The manager', 'My sister', 'The engineer', 'Our customer', 'The president', 'Your brother', 'The student'],
  ['delivered', 'discovered', 'remembered', 'described', 'collected', 'requested'],
  ['the important', 'another', 'the beautiful', 'a different', 'the expensive'],
  ['computer', 'machine', 'telephone', 'package', 'television', 'newspaper'],
  ['yesterday', 'on Saturday', 'in the morning', 'in September', 'at the station', 'after dinner'],
];

async function recordingOf(seconds: number, longestPause: number) {
  const random = new SeededRandom(longestPause);
  const [sentences, pieces]: [string[], Float32Array[]] = [[], []];
  for (let length = 0; length < seconds * SAMPLE_RATE; ) {
    sentences.push(`${PARTS.map((choices) => choices[random.index(choices.length)]).join(' ')}.`);
    const spoken = await speak(flite, sentences[sentences.length - 1]);
    const isSound = (value: number) => Math.abs(value) > 0.01;
    for (const piece of [
      spoken.subarray(spoken.findIndex(isSound), spoken.findLastIndex(isSound)),
      silence(longestPause * random.between(0, 1) ** 3),
    ]) {
      pieces.push(piece);
      length += piece.length;
    }
  }
  const path = join(scratchFolder(), 'talk.wav');
  writeFileSync(path, wavOf(joined(pieces)));
  return { path, said: sentences.join(' ') };
}

/** Matches what was said only if no word is lost or repeated. A word that is not in the script may stand for one that is. */
function patternOf(heard: string): RegExp {
  const known = new Set(wordsOf(PARTS.flat().join(' ')));
  return new RegExp(
    `^${wordsOf(heard)
      .map((word) => (known.has(word) ? `${word} ` : '(?:\\w+ )?'))
      .join('')}$`,
  );
}

describe.skipIf(!modelPath)('whisper-tiny', () => {
  it.skipIf(!flite).for([
    ['ten minutes', 600, 3],
    ['two minutes without a pause', 120, 0],
  ] as const)('loses and repeats no word in %s, in flat memory', async ([, seconds, longestPause], { annotate }) => {
    const { path, said } = await recordingOf(seconds, longestPause);
    const engine = await testEngine(modelPath, { threads: 2 });
    const memory: number[] = [];
    const { text } = await engine.transcribe({
      audio: { path },
      onProgress: () => memory.push(process.memoryUsage.rss() / 1e6),
    });
    const [errors, words] = [wordErrors(text, said), wordsOf(said).length];
    const growth = Math.max(...memory.slice(3)) - memory[3];
    await annotate(`${errors} of ${words} words misheard; ${growth.toFixed(0)} MB of growth after the third window`);
    expect(`${wordsOf(said).join(' ')} `).toMatch(patternOf(text));
    expect(errors / words).toBeLessThan(0.02);
    expect(growth).toBeLessThan(20);
  });

  it.skipIf(!hasPocl)('hears the same on OpenCL', async () => {
    const engine = await testEngine(modelPath, { placement: 'opencl', plugins: { env: POCL } });
    expect(wordsOf((await engine.transcribe({ audio: SPEECH.english })).text)).toEqual(wordsOf(SPEECH.english.text));
    expect(engine.status().placement).not.toContain('cpu');
  });

  it.skipIf(!whisperCli)("hears what whisper.cpp hears, from that program's own kind of file", async () => {
    const [bin, gguf, wav] = ['ggml-tiny.bin', 'tiny.gguf', 'speech.wav'].map((name) => join(scratchFolder(), name));
    writeFileSync(wav, wavOf(await samplesOf(SPEECH.english)));
    await convertModel(await writeWhisperBin(modelPath, bin), gguf, 'Q8_0');
    const theirs = execFileSync(whisperCli, ['-m', bin, '-f', wav, '-t', '2', '-bs', '1', '-nt', '-np', '-ng'], {
      encoding: 'utf8',
    });
    const ours = await (await testEngine(gguf)).transcribe({ audio: { path: wav } });
    expect(wordsOf(theirs)).toEqual(wordsOf(SPEECH.english.text));
    expect(wordsOf(ours.text)).toEqual(wordsOf(theirs));
  });
});
