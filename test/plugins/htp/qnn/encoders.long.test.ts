// MiniLM and Whisper's encoder on the emulator, against the CPU.
import { describe, expect, test } from 'vitest';
import { RECORDINGS } from '../../../engine/tasks/transcribe/oracle/cases.js';
import { wordsOf } from '../../../support/audio.js';
import { cosine, TEXTS } from '../../../support/embedders.js';
import { testEngine } from '../../../support/engines.js';
import { realModel } from '../../../support/real-model.js';
import { canEmulate, emulating } from './emulator.js';
import { UNLIKE_CALIBRATION } from './texts.js';

const [miniLm, whisper] = canEmulate
  ? [await realModel('Q8_0', 'all-minilm-l6-v2'), await realModel('Q8_0', 'whisper-tiny')]
  : [];

describe.skipIf(!miniLm || !whisper).each([68, 73])('on an emulated v%i', (hexagon) => {
  async function engines(path: string, context?: number) {
    const qnn = await testEngine(path, { context, placement: 'qnn', plugins: emulating(hexagon) });
    const ranOnQnn = (layers: string) => {
      const { placement, backends } = qnn.status();
      expect(placement).toContain(layers);
      expect(backends.find(({ name }) => name === 'qnn').counters.redone).toBe(0);
    };
    return { qnn, cpu: await testEngine(path, { context }), ranOnQnn };
  }

  test("MiniLM gives the CPU's vectors to a cosine of 0.999", async () => {
    const { qnn, cpu, ranOnQnn } = await engines(miniLm, 128);
    const texts = [...TEXTS, ...Object.values(UNLIKE_CALIBRATION).map((text) => text.slice(0, 120))];
    const [actual, expected] = [await qnn.embed({ texts }), await cpu.embed({ texts })];
    const cosines = texts.map((_, at) => cosine(actual.vectors[at], expected.vectors[at]));
    console.info({ hexagon, cosines });
    expect(Math.min(...cosines)).toBeGreaterThan(0.999);
    ranOnQnn('qnn:0-5,qnn:head');
  });

  test("Whisper-tiny gives the CPU's words", async () => {
    const { qnn, cpu, ranOnQnn } = await engines(whisper);
    const request = { audio: { path: RECORDINGS.jfk.path ?? RECORDINGS.english.path } };
    const [actual, expected] = [await qnn.transcribe(request), await cpu.transcribe(request)];
    console.info({ hexagon, text: actual.text });
    expect(wordsOf(expected.text).length).toBeGreaterThan(5);
    expect(wordsOf(actual.text)).toEqual(wordsOf(expected.text));
    ranOnQnn('qnn:1-12');
  });
});
