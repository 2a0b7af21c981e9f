/** How many tokens a reply may still take, and when its thought must end so that there is room to answer. */
import { DEFAULTS, NO_LIMIT } from './request.js';
import type { GenerationRequest } from './types.js';

/** Of a thought without `maxTokens`, however large the context. Small models can circle for ever. */
const MOST_THOUGHT = 8192;
/** A thought leaves the answer its tokens, up to this share of what the prompt has left of the context. */
const ANSWER_SHARE = 1 / 4;

export class Budget {
  /** Tokens of the thought, with its tags. */
  thought = 0;
  private spent = 0;
  /** How many tokens of `thoughtEnd` have been written. */
  private closed = 0;
  private readonly mostInAll: number;
  private readonly mostInAnswer: number;
  private readonly mostInThought: number;

  /** `room` is what the prompt leaves of the context. A `maxTokens` counts the thought too, as at OpenAI. */
  constructor(
    { maxTokens, answerTokens = DEFAULTS.maxTokens }: Pick<GenerationRequest, 'maxTokens' | 'answerTokens'>,
    room: number,
    private readonly thoughtEnd: readonly number[] = [],
  ) {
    const beforeAnswer = room - Math.min(answerTokens, Math.ceil(room * ANSWER_SHARE)) - thoughtEnd.length;
    this.mostInAll = Math.min(room, maxTokens ?? room);
    this.mostInAnswer = maxTokens ?? answerTokens;
    if (maxTokens === undefined) this.mostInThought = Math.min(MOST_THOUGHT, beforeAnswer);
    else this.mostInThought = maxTokens === NO_LIMIT ? beforeAnswer : Infinity;
  }

  get left(): number {
    return Math.min(this.mostInAll, this.thought + this.mostInAnswer) - this.spent;
  }

  /** The token that a thought must take next, if it goes on for `later` more tokens. */
  closer(later = 0): number | undefined {
    return this.spent + later >= this.mostInThought ? this.thoughtEnd.at(this.closed) : undefined;
  }

  spend(token: number, isThought: boolean): void {
    this.closed = isThought && token === this.closer() ? this.closed + 1 : 0;
    this.spent++;
    if (isThought) this.thought++;
  }
}
