/** Long work on a grammar, cut into short turns of the event loop. */
import { setImmediate as nextTurn } from 'node:timers/promises';
import { type Grammar, TooComplex } from './expression.js';

const MOST_TURNS = 24;

/** Grammars are walked by recursion, so the stack is one of their limits. */
export function explainOverflow(error: unknown): unknown {
  return error instanceof RangeError ? new TooComplex() : error;
}

/** When a turn's allowance runs out, `work` starts again in the next, and gets further because it remembers its parts. */
export async function inTurns<T>(grammar: Grammar, work: () => T): Promise<T> {
  for (let turn = 1; ; turn++) {
    try {
      return work();
    } catch (error) {
      if (!grammar.isSpent || turn === MOST_TURNS) throw explainOverflow(error);
    }
    await nextTurn();
    grammar.renew();
  }
}
