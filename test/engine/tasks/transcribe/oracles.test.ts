// Whisper against transformers, whose results are stored, on the CPU and on OpenCL.
import { readFileSync } from 'node:fs';
import { describe, expect, it, onTestFinished } from 'vitest';
import { DecoderState, WhisperRunner } from '../../../../agent/engine/tasks/transcribe/whisper-runner.js';
import { melFeatures, melLevels } from '../../../../agent/model/media/log-mel.js';
import { openModel } from '../../../../agent/model/model.js';
import type { Whisper } from '../../../../agent/model/whisper/layers.js';
import { LoadedModel } from '../../../../agent/runtime/loaded-model.js';
import { hasPocl, POCL } from '../../../plugins/opencl/devices.js';
import { NOISES, SPEECH, samplesOf, wavOf, wordsOf } from '../../../support/audio.js';
import { scratchFolder } from '../../../support/cli.js';
import { testEngine } from '../../../support/engines.js';
import { realModel } from '../../../support/real-model.js';
import { tinyWhisper } from '../../../support/whisper.js';
import { RECORDINGS, STRIDES, TOKENS } from './oracle/cases.js';

const expected = JSON.parse(readFileSync(new URL('expected/whisper.json', import.meta.url), 'utf8')).cases;

function errorOf(values: Float32Array, kept: number[], stride: number): number {
  expect(kept).toHaveLength(Math.ceil(values.length / stride));
  return Math.hypot(...kept.map((due, index) => values[index * stride] - due)) / Math.hypot(...kept);
}

/** The encoder's last norm is the first op of each layer that reads its output. */
function normed(rows: Float32Array, { layers }: Whisper): Float32Array {
  const { gain, bias } = layers.cross[0].ops[0] as { gain: Float32Array; bias: Float32Array };
  const result = new Float32Array(rows.length);
  for (let at = 0; at < rows.length; at += gain.length) {
    const row = rows.subarray(at, at + gain.length);
    const mean = row.reduce((sum, value) => sum + value) / row.length;
    const spread = Math.sqrt(row.reduce((sum, value) => sum + (value - mean) ** 2, 0) / row.length + 1e-5);
    result.set(
      row.map((value, column) => ((value - mean) / spread) * gain[column] + bias[column]),
      at,
    );
  }
  return result;
}

async function hear(modelPath: string, path: string, placement = 'cpu') {
  const [model, state] = [await openModel(modelPath), new DecoderState()];
  const loaded = await LoadedModel.load(model, state, { placement, threads: 2, plugins: { env: POCL } });
  onTestFinished(() => loaded.close());
  const whisper = model.whisper as Whisper;
  const runner = new WhisperRunner(loaded.runner, whisper, state);
  await runner.hear(melFeatures(melLevels(await samplesOf({ path }), whisper.sizes.bands)));
  return { loaded, runner, encoded: normed(runner.heard, whisper) };
}

it.for([
  ['multilingual', 'cpu'],
  ['english', 'cpu'],
  ['turbo', 'cpu'],
  ['turbo', 'opencl'],
] as const)(
  "a generated %s Whisper on %s has transformers' encoder output and logits",
  async ([name, placement], { skip }) => {
    if (placement === 'opencl' && !hasPocl) skip();
    const { loaded, runner, encoded } = await hear(
      await tinyWhisper(scratchFolder(), name),
      SPEECH.english.path,
      placement,
    );
    const { encoder, logits } = expected[`generated ${name}`];
    expect(errorOf(encoded, encoder, STRIDES.encoder)).toBeLessThan(0.002);
    await runner.logits(TOKENS.slice(0, -1));
    expect(errorOf(await runner.logits(TOKENS), logits, STRIDES.logits)).toBeLessThan(0.002);
    expect(new Set(loaded.runner.actual.decode)).toEqual(new Set([placement]));
  },
);

const [exact, quantized] = [await realModel('F32', 'whisper-tiny'), await realModel('Q8_0', 'whisper-tiny')];

describe.skipIf(!exact || !quantized)('whisper-tiny', () => {
  const open = (path?: string) => testEngine(path as string, { threads: 2 });

  it.for(['jfk', 'english'])(
    "has transformers' encoder output for %s within 0.5%",
    async (name, { skip, annotate }) => {
      const { encoded } = await hear(exact as string, RECORDINGS[name].path ?? skip());
      const error = errorOf(encoded, expected[name].encoder, STRIDES.encoder);
      expect(error).toBeLessThan(0.005);
      await annotate(`off by ${(100 * error).toFixed(3)}%`);
    },
  );

  it.for(Object.keys(RECORDINGS))("gives transformers' language, tokens and times for %s", async (name, { skip }) => {
    const { path = skip(), ...options } = RECORDINGS[name];
    const { language, segments } = expected[name];
    expect(await (await open(exact)).transcribe({ audio: { path }, ...options })).toMatchObject({ language, segments });
  });

  it.for([
    ['english', SPEECH.english.text],
    [
      'jfk',
      'And so my fellow Americans ask not what your country can do for you, ask what you can do for your country',
    ],
  ])('gives the same words in Q8_0 for %s', async ([name, said], { skip }) => {
    const { text } = await (await open(quantized)).transcribe({ audio: { path: RECORDINGS[name].path ?? skip() } });
    expect(wordsOf(text)).toEqual(wordsOf(said));
  });

  it.each(Object.keys(NOISES))('hears no words in %s', async (name) => {
    const transcript = await (await open(quantized)).transcribe({ audio: wavOf(NOISES[name](8)) });
    expect(transcript).toMatchObject({ text: '', segments: [], language: undefined, seconds: 8 });
  });
});
