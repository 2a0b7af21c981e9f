/** The log-probabilities of the tokens that make up an answer's text, without its thought, calls or stop string. */
import type { Tokenizer } from '../model/tokenizer/tokenizer.js';
import { likeliest, logSumExp } from './logits.js';
import type { GenerationRequest, SpeltLogprob, TextLogprob } from './types.js';

interface Pending {
  readonly score: TextLogprob;
  /** In `unread`. A token that only begins a character counts as that character's first unit. */
  readonly start: number;
  readonly end: number;
}

// Drawing is synchronous, so all requests can share one copy.
let rawRow = new Float32Array(0);

export class TextLogprobs {
  readonly all: TextLogprob[] = [];
  private readonly decoder = new TextDecoder('utf-8', { ignoreBOM: true });
  private pending: Pending[] = [];
  /** What the model has written, and the text has neither taken nor passed over. */
  private unread = '';

  constructor(
    private readonly tokenizer: Pick<Tokenizer, 'bytesOf' | 'spellingOf'>,
    private readonly alternatives: number,
  ) {}

  /** The request, with each piece of its text accompanied by the tokens that begin in it. */
  watch(request: GenerationRequest): GenerationRequest {
    const onText = (text: string): void => {
      const scores = this.take(text);
      request.onText?.(text, scores);
    };
    return { ...request, onText };
  }

  /** Scores the token that `draw` takes, by the logits as they were before it changed them. */
  score(logits: Float32Array, draw: () => number): number {
    if (rawRow.length !== logits.length) rawRow = new Float32Array(logits.length);
    rawRow.set(logits);
    const token = draw();
    const bytes = this.tokenizer.bytesOf(token);
    if (bytes.length === 0) return token;
    const ids = likeliest(rawRow, Math.max(1, this.alternatives));
    const normalizer = logSumExp(rawRow, rawRow[ids[0]]);
    const scored = (id: number): SpeltLogprob => this.spelt(id, rawRow[id] - normalizer);
    const score = { ...scored(token), alternatives: ids.slice(0, this.alternatives).map(scored) };
    const start = this.unread.length;
    this.unread += this.decoder.decode(bytes, { stream: true });
    this.pending.push({ score, start, end: Math.max(start + 1, this.unread.length) });
    return token;
  }

  /** What came so far was the opening of a thought. */
  discard(): void {
    [this.pending, this.unread] = [[], ''];
  }

  private take(text: string): TextLogprob[] {
    const from = this.unread.indexOf(text);
    if (from < 0) return [];
    const to = from + text.length;
    const scores = this.pending.filter(({ start, end }) => end > from && start < to).map(({ score }) => score);
    this.pending = this.pending.flatMap(({ score, start, end }) =>
      start < to ? [] : { score, start: start - to, end: end - to },
    );
    this.unread = this.unread.slice(to);
    this.all.push(...scores);
    return scores;
  }

  private spelt(id: number, logprob: number): SpeltLogprob {
    return { token: this.tokenizer.spellingOf(id), logprob, bytes: this.tokenizer.bytesOf(id) };
  }
}
