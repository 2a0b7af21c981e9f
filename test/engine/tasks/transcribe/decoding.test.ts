// What becomes of a window, with a decoder that follows a script.
import { expect, it } from 'vitest';
import { Listener } from '../../../../agent/engine/tasks/transcribe/listener.js';
import { type WhisperTokens, whisperTokens } from '../../../../agent/model/whisper/tokens.js';

const tokens = whisperTokens(51_864) as WhisperTokens;
const WORDS = 'open the second valve and tell me pressure thanks'.split(' ');
const tokenizer = { decode: (ids: readonly number[]) => ids.map((id) => ` ${WORDS[id]}`).join('') };

/** A number is a time in seconds. */
function idsOf(script: string): number[] {
  return script
    .split(' ')
    .map((word) => (WORDS.includes(word) ? WORDS.indexOf(word) : tokens.firstTimestamp + 50 * Number(word)));
}

/** Each attempt follows the next script, or the last. There is sound for `loudSeconds` of the window's 25. */
async function listen(scripts: string[], { loudSeconds = 4, noSpeech = 0, sure = true } = {}) {
  let attempts = 0;
  const decoder = async (read: readonly number[]) => {
    const logits = new Float32Array(51_864).fill(-50);
    // The first call asks whether there is speech.
    if (attempts === 0 && read.length === 1) logits[tokens.noSpeech] = Math.log(noSpeech / (1 - noSpeech));
    if (read.length === 1) attempts++;
    const script = idsOf(scripts[Math.max(0, Math.min(attempts - 2, scripts.length - 1))]);
    if (!sure) logits.fill(-1, 100, 110);
    logits[script[read.length - 1] ?? tokens.end] = 0;
    return logits;
  };
  const rise = new Float32Array(2500).fill(2, 0, 100 * loudSeconds);
  const listener = new Listener({ tokenizer, tokens, nonSpeech: [], mostTokens: 60 }, { translate: false, prompt: [] });
  const { segments, next } = await listener.listen(
    { start: 1000, rise, endsInSpeech: loudSeconds === 25, features: new Float32Array(0) },
    decoder,
  );
  return {
    said: segments.map(({ start, end, text }) => `${start}${text} ${end}`),
    segments,
    next,
    attempts: attempts - 1,
    listener,
  };
}

const GOOD = '0 open the valve 2 2 tell me 4';
const LOOP = `0 open the valve 2 2 ${'thanks '.repeat(80)}4`;

it('counts times from the start of the recording, and goes on after the window', async () => {
  expect(await listen([GOOD])).toMatchObject({
    said: ['10 open the valve 12', '12 tell me 14'],
    next: 3500,
    attempts: 1,
  });
});

it('tries a decoder that loops again, at a higher temperature', async () => {
  const { said, segments } = await listen([LOOP, LOOP, GOOD]);
  expect(said).toEqual(['10 open the valve 12', '12 tell me 14']);
  expect(segments[0].temperature).toBe(0.4);
});

it('keeps what came before a loop that never ends, and hears the rest again', async () => {
  const { said, next, attempts } = await listen([LOOP]);
  expect([said, attempts]).toEqual([['10 open the valve 12'], 6]);
  expect(Math.abs(next - 1200)).toBeLessThanOrEqual(50);
});

it('keeps what someone does repeat', async () => {
  expect((await listen([`0 ${'thanks '.repeat(20)}4`])).said).toEqual([`10${' thanks'.repeat(20)} 14`]);
});

it('hears the rest again when the model stops early, and leaves out what broke off', async () => {
  const { said, next } = await listen(['0 open the valve 8 8 and tell'], { loudSeconds: 20 });
  expect(said).toEqual(['10 open the valve 18']);
  expect(Math.abs(next - 1800)).toBeLessThanOrEqual(50);
});

it('leaves out text that is said to lie in silence', async () => {
  expect((await listen([`${GOOD} 10 thanks 12`])).said).toHaveLength(2);
});

it('believes the model that there is no speech, unless it is sure of the text', async () => {
  expect((await listen([GOOD], { noSpeech: 0.9, sure: false })).said).toEqual([]);
  expect((await listen([GOOD], { noSpeech: 0.9 })).said).toHaveLength(2);
});

it('drops the phrase that the window cuts, and has the next window continue the one before', async () => {
  const { said, next, listener } = await listen(['0 open the 10 10 second valve 20 20 and thanks 25'], {
    loudSeconds: 25,
  });
  expect(said).toEqual(['10 open the 20', '20 second valve 30']);
  expect(Math.abs(next - 2000)).toBeLessThanOrEqual(50);
  const script = [tokens.start, ...idsOf('0 second valve and tell me 14')];
  const reads: number[][] = [];
  const window = {
    start: 2000,
    rise: new Float32Array(1400).fill(2),
    endsInSpeech: false,
    features: new Float32Array(0),
  };
  const { segments } = await listener.listen(window, async (read) => {
    reads.push([...read]);
    return new Float32Array(51_864).fill(-50).with(script[read.length] ?? tokens.end, 0);
  });
  expect(reads[1]).toEqual(script.slice(0, 4));
  expect(segments).toMatchObject([{ start: 30, end: 34, text: ' and tell me' }]);
});
