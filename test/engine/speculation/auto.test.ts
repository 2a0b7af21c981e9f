// The choices of `auto`, on a simulated machine whose steps cost what the test says.
import { expect, it, vi } from 'vitest';
import { KvCache } from '../../../agent/engine/kv-cache.js';
import { MtpSource } from '../../../agent/engine/speculation/mtp-source.js';
import { lookUp } from '../../../agent/engine/speculation/ngram.js';
import { Speculator } from '../../../agent/engine/speculation/speculator.js';
import { SeededRandom } from '../../support/random-weights.js';

vi.mock('../../../agent/engine/speculation/mtp-drafter.js', () => ({
  MtpDrafter: class {
    canDraft = () => true;
    constructor(block) {
      this.draft = block.draft;
    }
  },
}));

const ANSWER = 400;
const random = new SeededRandom('auto');
const unrelated = (count: number, vocabulary = 1e6) => Array.from({ length: count }, () => random.index(vocabulary));

/** In plain steps: a row after the first costs `rowCost`, and a draft of the MTP block `callCost`, and `draftCost` a token. */
function machine(settings: {
  rowCost: number;
  recurrent?: boolean;
  right?: number;
  draftCost?: number;
  callCost?: number;
  stalls?: number[];
}) {
  let [now, truth] = [0, []];
  vi.spyOn(performance, 'now').mockImplementation(() => now);
  async function draft(sequence, count) {
    now += settings.stalls?.shift() ?? 0;
    now += (settings.callCost ?? 0) + count * settings.draftCost;
    const guess = (token) => (random.between(0, 1) < settings.right ? token : -1);
    return truth.slice(sequence.length, sequence.length + count).map(guess);
  }
  const cache = new KvCache({ slots: 2, recurrent: settings.recurrent ?? false, prefixReuse: false });
  const mtp = settings.draftCost && new MtpSource({ draft, shareOfBytes: 0.1 }, 1024);
  const speculator = new Speculator({ cache, maxOutputs: 8, runner: { takesSpeculative: !settings.recurrent }, mtp });
  speculator.configure('auto');

  /** The speed of one answer, over that of plain steps. */
  return async function gainOn(prompt: number[], answer: number[]): Promise<number> {
    truth = [...prompt, ...answer];
    const [sequence, startedAt] = [{ tokens: [...prompt], answered: 0, room: answer.length }, now];
    const { slot } = cache.claim({ tokens: sequence.tokens, messageEnds: [] });
    speculator.plain(sequence, slot);
    [slot.computed, sequence.answered] = [prompt.length - 1, 1];
    while (sequence.room > 0) {
      const scheduled = await speculator.withDraft(sequence, slot, 1);
      const { start, end, draft, checkpoint } = scheduled;
      const wrong = [...draft, -1].findIndex((token, at) => token !== truth[end + at]);
      const committed = truth.slice(end, end + wrong + 1);
      const cost = 1 + settings.rowCost * (end - start + draft.length - 1);
      now += cost;
      sequence.tokens.push(...committed);
      sequence.room -= committed.length;
      if (!checkpoint || wrong === draft.length) slot.computed = end + wrong;
      if (checkpoint) cache.release(checkpoint);
      speculator.learn([scheduled], [committed], cost * random.between(0.9, 1.1));
    }
    cache.release(slot);
    return answer.length / (now - startedAt);
  };
}

it('looks up the longest match, the latest among equals, and continues a repetition', () => {
  expect(lookUp([1, 2, 3, 9, 2, 4, 1, 2], 2)).toEqual({ tokens: [3, 9], matched: 2 });
  expect(lookUp([2, 3, 2, 4, 9, 2], 1)).toEqual({ tokens: [4], matched: 1 });
  expect(lookUp([5, 6, 5, 6], 5).tokens).toEqual([5, 6, 5, 6, 5]);
  expect(lookUp([1, 2, 3], 2)).toEqual({ tokens: [], matched: 0 });
});

it.each([false, true])('drafts far where rows are cheap and an answer quotes (recurrent: %s)', async (recurrent) => {
  const passage = unrelated(ANSWER);
  expect(await machine({ rowCost: 0.05, recurrent })(passage, passage)).toBeGreaterThan(4);
});

it.each([
  ['rows cost as much as steps', { rowCost: 1.2 }, (passage) => passage],
  ['matches are chance', { rowCost: 0.5 }, () => unrelated(ANSWER, 12)],
  [
    'the MTP block is always wrong',
    { rowCost: 0.2, recurrent: true, right: 0, draftCost: 0.2 },
    () => unrelated(ANSWER),
  ],
  ['the MTP block is dear', { rowCost: 0.5, recurrent: true, right: 0.7, draftCost: 0.6 }, () => unrelated(ANSWER)],
])('loses under 3%% when %s', async (_, settings, answerTo) => {
  const gainOn = machine(settings);
  for (let request = 0; request < 4; request++) {
    const passage = unrelated(ANSWER);
    expect(await gainOn(passage, answerTo(passage))).toBeGreaterThan(0.97);
  }
});

it('takes the MTP block up again when it has come to pay', async () => {
  const settings = { rowCost: 0.05, recurrent: true, right: 0, draftCost: 0.1 };
  const gainOn = machine(settings);
  expect(await gainOn([1], unrelated(ANSWER))).toBeLessThan(1);
  settings.right = 0.7;
  expect(await gainOn([1], unrelated(ANSWER))).toBeGreaterThan(1.4);
});

it.each([[[]], [[900, 50, 50]]])(
  'drafts long chains where a call costs more than a token, after stalls of %j',
  async (stalls) => {
    // By the length of the draft, from 1: 1.27, 1.58, 1.75, 1.85, 1.89, 1.90.
    const gainOn = machine({ rowCost: 0.005, right: 0.7, callCost: 0.28, draftCost: 0.05, stalls });
    await gainOn([1], unrelated(16));
    for (let request = 0; request < 3; request++) expect(await gainOn([1], unrelated(ANSWER))).toBeGreaterThan(1.7);
  },
);
