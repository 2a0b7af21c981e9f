/** Chooses each next token of one request: biases, penalties, temperature, top-k, top-p, min-p, then a seeded draw. */
import { createHash, randomInt } from 'node:crypto';
import { Candidates } from './candidates.js';
import { argmax, likeliest } from './logits.js';
import { DEFAULTS } from './request.js';
import type { SamplingOptions } from './types.js';

/** Up to here, a top-k is found in one pass without weighing every token. */
const MOST_TOP_K = 1024;
/** Relative to the likeliest token. A million tokens below this weigh 1e-6 together. */
const NEGLIGIBLE_WEIGHT = 1e-12;

// Sampling is synchronous, so all requests can share one list.
const candidates = new Candidates();

/** In [0, 1). It depends on the seed and the place in the answer alone, so batching and replay cannot change it. */
function randomFraction(seed: number, index: number): number {
  return createHash('sha256').update(`${seed}:${index}`).digest().readUIntBE(0, 6) / 2 ** 48;
}

/** Ties go to the lower index, which must then be the lower id. */
function inOrderOfIds(logits: Float32Array, ids: Int32Array): [Float32Array, Int32Array] {
  const order = ids.map((_, index) => index).sort((a, b) => ids[a] - ids[b]);
  return [Float32Array.from(order, (index) => logits[index]), order.map((index) => ids[index])];
}

function change(logits: Float32Array, ids: Int32Array | undefined, id: number, to: (logit: number) => number): void {
  const index = ids ? ids.indexOf(id) : id;
  if (index >= 0) logits[index] = to(logits[index]);
}

export class Sampler {
  private readonly settings: Required<SamplingOptions>;
  private readonly recent: number[];
  private readonly timesAnswered = new Map<number, number>();
  private answered = 0;

  /** `ofModel` stands in for the options that are left out. */
  constructor(options: SamplingOptions, promptTokens: readonly number[], ofModel: SamplingOptions = {}) {
    const setting = (key: keyof SamplingOptions & keyof typeof DEFAULTS): number =>
      options[key] ?? ofModel[key] ?? DEFAULTS[key];
    this.settings = {
      temperature: setting('temperature'),
      topK: setting('topK'),
      topP: setting('topP'),
      minP: setting('minP'),
      repeatPenalty: setting('repeatPenalty'),
      repeatLastN: setting('repeatLastN') < 0 ? Infinity : setting('repeatLastN'),
      presencePenalty: setting('presencePenalty'),
      frequencyPenalty: setting('frequencyPenalty'),
      logitBias: new Map([...(ofModel.logitBias ?? []), ...(options.logitBias ?? [])]),
      seed: options.seed ?? randomInt(2 ** 47),
    };
    this.recent = promptTokens.slice(Math.max(0, promptTokens.length - this.settings.repeatLastN));
  }

  /**
   * How many of a row's highest logits decide each of the next `tokens` draws; Infinity if it may take all. A bias or
   * penalty that only lowers logits can push each token that it touches out of the top, and so let one more in.
   */
  topKFor(tokens: number): number {
    const { temperature, topK, repeatPenalty, repeatLastN, presencePenalty, frequencyPenalty, logitBias } =
      this.settings;
    const drawnFrom = temperature === 0 ? 1 : topK;
    const favours = [...logitBias.values()].some((bias) => bias > 0);
    const raises = favours || repeatPenalty < 1 || presencePenalty < 0 || frequencyPenalty < 0;
    if (drawnFrom === 0 || drawnFrom > MOST_TOP_K || raises) return Infinity;
    const answered = presencePenalty > 0 || frequencyPenalty > 0 ? this.timesAnswered.size + tokens - 1 : 0;
    return drawnFrom + answered + logitBias.size + (repeatPenalty > 1 ? repeatLastN : 0);
  }

  /**
   * Draws the answer's next token from a whole row, or from a top-k with its tokens. Penalties may be written into
   * `row`; an entry of -Infinity is never drawn. `mask` sees the row with its biases, and without penalties.
   */
  next(row: Float32Array, topIds?: Int32Array, mask?: (row: Float32Array) => void): number {
    const [logits, ids] = topIds ? inOrderOfIds(row, topIds) : [row];
    for (const [id, bias] of this.settings.logitBias) change(logits, ids, id, (logit) => logit + bias);
    mask?.(logits);
    this.penalize(logits, ids);
    const index = this.settings.temperature === 0 ? argmax(logits) : this.draw(logits);
    const token = ids ? ids[index] : index;
    this.answered++;
    this.timesAnswered.set(token, (this.timesAnswered.get(token) ?? 0) + 1);
    if (this.recent.push(token) > this.settings.repeatLastN) this.recent.shift();
    return token;
  }

  private penalize(logits: Float32Array, ids?: Int32Array): void {
    const { repeatPenalty, presencePenalty, frequencyPenalty } = this.settings;
    if (repeatPenalty !== 1) {
      for (const id of new Set(this.recent))
        change(logits, ids, id, (logit) => logit * (logit > 0 ? 1 / repeatPenalty : repeatPenalty));
    }
    if (presencePenalty !== 0 || frequencyPenalty !== 0) {
      for (const [id, times] of this.timesAnswered)
        change(logits, ids, id, (logit) => logit - (presencePenalty + times * frequencyPenalty));
    }
  }

  private draw(logits: Float32Array): number {
    const { topK, topP, minP, seed } = this.settings;
    if (topK > 0 && topK <= MOST_TOP_K) this.weighShortList(logits);
    else this.weighAll(logits);
    if (topP < 1) candidates.keepWeight(topP * candidates.total());
    candidates.dropLighterThan(Math.max(minP, NEGLIGIBLE_WEIGHT));
    return candidates.pick(randomFraction(seed, this.answered));
  }

  private weighShortList(logits: Float32Array): void {
    const { topK, temperature } = this.settings;
    const ids = likeliest(logits, topK);
    candidates.clear(ids.length);
    for (const id of ids) candidates.add(id, Math.exp((logits[id] - logits[ids[0]]) / temperature));
  }

  private weighAll(logits: Float32Array): void {
    const { topK, topP, minP, temperature } = this.settings;
    const highest = logits[argmax(logits)];
    // Top-p is a share of the whole, so it needs the weight of what min-p will drop.
    const lowest = highest + temperature * Math.log(Math.max(topP < 1 ? 0 : minP, NEGLIGIBLE_WEIGHT));
    candidates.clear(logits.length);
    for (let id = 0; id < logits.length; id++) {
      if (logits[id] >= lowest) candidates.add(id, Math.exp((logits[id] - highest) / temperature));
    }
    if (topK > 0) candidates.keepCount(topK);
  }
}
