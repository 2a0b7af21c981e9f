/** Chooses the length of a draft that commits the most tokens for its cost. */
import type { CostCurve } from './cost-curve.js';
import { MOST_ROWS, type StepCosts } from './step-costs.js';

export interface Prospect {
  /** Of each token that could be drafted, given that those before it are accepted. */
  readonly chances: readonly number[];
  /** Of drafting that many tokens, in plain steps. Absent where that is free. */
  readonly draftCost?: Pick<CostCurve, 'of'>;
  /** Rows that the step reads anyway: the last token, and those that a recurrent model has to read again. */
  readonly unread: number;
  /** Whether a rejection has the whole step read again. */
  readonly rereads: boolean;
}

export interface Choice {
  readonly length: number;
  /** Expected speed, over that of plain steps. */
  readonly gain: number;
}

/** Of at least one token, even at a loss, unless there are none to draft. */
export function bestDraft({ chances, draftCost, unread, rereads }: Prospect, costs: Pick<StepCosts, 'of'>): Choice {
  const rowCost = (costs.of(MOST_ROWS) - 1) / (MOST_ROWS - 1);
  let best = { length: 0, gain: 0 };
  let [allAccepted, tokens, rowsAgain] = [1, 1, 0];
  for (const [index, chance] of chances.entries()) {
    const length = index + 1;
    if (rereads) rowsAgain += allAccepted * (1 - chance) * (unread + index);
    allAccepted *= chance;
    tokens += allAccepted;
    const check = Math.max(0, costs.of(unread + length) - costs.of(unread));
    const gain = tokens / (1 + check + (draftCost?.of(length) ?? 0) + rowsAgain * rowCost);
    if (gain > best.gain) best = { length, gain };
  }
  return best;
}
