import { expect, it } from 'vitest';
import { type Window, Windows } from '../../../agent/model/media/windows.js';
import { joined, NOISES, SPEECH, samplesOf, silence } from '../../support/audio.js';

const speech = await samplesOf(SPEECH.english);

async function windowsOf(samples: Float32Array): Promise<Window[]> {
  async function* pieces() {
    for (let at = 0; at < samples.length; at += 7777) yield samples.subarray(at, at + 7777);
  }
  const [windows, all] = [new Windows(80), [] as Window[]];
  windows.open(pieces());
  for (let each = await windows.next(0); each; each = await windows.next(each.start + each.rise.length)) all.push(each);
  return all;
}

it.each(['silence', 'hiss', 'rumble', 'hum'] as const)('gives the model nothing of %s', async (name) => {
  expect((await windowsOf(NOISES[name](35.003))).length).toBe(0);
});

it('finds speech that is faint, late, or under a hiss that is as loud', async () => {
  const hiss = NOISES.hiss(6);
  for (const hard of [speech.map((value) => value / 300), speech.map((value, at) => value + hiss[at] / 2)]) {
    expect(await windowsOf(hard)).toHaveLength(1);
  }
  const [{ start }] = await windowsOf(joined([silence(59.7), speech]));
  expect(Math.abs(start - 5920)).toBeLessThan(50);
});

it('ends windows between sentences, and leaves no gap', async () => {
  const sentence = joined([speech, silence(0.3)]);
  const windows = await windowsOf(joined(Array(12).fill(sentence)));
  expect(windows).toHaveLength(3);
  for (const [index, { start }] of windows.slice(1).entries()) {
    expect(start).toBe(windows[index].start + windows[index].rise.length);
    expect((160 * start) % sentence.length).toBeGreaterThan(4.8 * 16_000);
  }
});
