// The choices of `auto`, on a simulated machine whose passes cost what the test says.
import { expect, it, vi } from 'vitest';
import { SlotPool } from '../../../agent/engine/batching/slot-pool.js';
import { MtpSource } from '../../../agent/engine/speculation/mtp-source.js';
import { lookUp } from '../../../agent/engine/speculation/ngram.js';
import { Speculator } from '../../../agent/engine/speculation/speculator.js';
import { SeededRandom } from '../../support/random-weights.js';

vi.mock('../../../agent/engine/speculation/mtp-drafter.js', () => ({
  MtpDrafter: class {
    canDraft = () => true;
    constructor(layers) {
      this.draft = layers.draft;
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
  const pool = new SlotPool({ slots: 2, recurrent: settings.recurrent ?? false, prefixReuse: false });
  const mtp = settings.draftCost && new MtpSource({ draft, shareOfBytes: 0.1 }, 1024);
  const speculator = new Speculator({ pool, maxOutputs: 8, pipeline: { takesSpeculative: false }, mtp });
  speculator.configure('auto');

  /** The speed of one answer, over that of plain steps. */
  return async function gainOn(prompt: number[], answer: number[]): Promise<number> {
    truth = [...prompt, ...answer];
    const [generation, startedAt] = [{ sequence: [...prompt], answered: 0, room: answer.length }, now];
    const { slot } = pool.claim(generation.sequence);
    const sequence = { generation, slot, snapshots: [] };
    speculator.share(sequence);
    [slot.length, generation.answered] = [prompt.length - 1, 1];
    while (generation.room > 0) {
      const share = await speculator.shareWithDraft(sequence, 1);
      const wrong = [...share.draft, -1].findIndex((token, at) => token !== truth[share.end + at]);
      const committed = truth.slice(share.end, share.end + wrong + 1);
      const rows = share.end - slot.length + share.draft.length;
      const cost = 1 + settings.rowCost * (rows - 1);
      now += cost;
      generation.sequence.push(...committed);
      generation.room -= committed.length;
      if (!share.spare || wrong === share.draft.length) slot.length = share.end + wrong;
      if (share.spare) pool.release(share.spare);
      speculator.learn([share], [rows], [committed], cost * random.between(0.9, 1.1));
    }
    pool.release(slot);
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
