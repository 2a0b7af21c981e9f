/**
 * One pass over the weights for several requests. A prefill chunk, a decode step and the check of a draft are the same
 * thing: the tokens that the model has not read yet, and logits for the last of them.
 */
import { recycleOutput } from '../../backend/output-buffer.js';
import { type LogitRow, logitRow } from '../logits.js';
import type { Pipeline } from '../pipeline.js';
import type { Step } from '../region-runner.js';
import type { Sequence } from './sequences.js';
import type { Slot } from './slot-pool.js';

/** One request's rows: its unread tokens up to `end`, then its draft. */
export interface Share {
  readonly sequence: Sequence;
  readonly end: number;
  readonly draft: readonly number[];
  /** Keeps the recurrent state from before the pass, in case the draft is wrong. Without, its rows are speculative. */
  readonly spare?: Slot;
  /** Takes the last block's output for the rows that turn out to be true, from position `start`. */
  readonly onHidden?: (start: number, rows: Float32Array) => void;
}

export interface PassResult {
  /** Without sampling, which costs the same however a token came about. */
  readonly ms: number;
  /** The tokens that each share added to its answer. */
  readonly committed: readonly number[][];
}

export type PassPipeline = Pick<Pipeline, 'run' | 'keep' | 'checkpoint' | 'rollBack' | 'countTokens'>;

export function rowCount({ sequence, end, draft }: Share): number {
  return end - sequence.slot.length + draft.length;
}

function outputCount({ sequence, end, draft }: Share): number {
  return end === sequence.generation.sequence.length ? 1 + draft.length : 0;
}

function stepOf(shares: readonly Share[]): Step {
  const [slots, positions, tokens, outputs, speculative]: number[][] = [[], [], [], [], []];
  let [promptRows, best] = [0, 0];
  for (const share of shares) {
    const { generation, slot } = share.sequence;
    for (const [index, token] of [...generation.sequence.slice(slot.length, share.end), ...share.draft].entries()) {
      slots.push(slot.id);
      positions.push(slot.length + index);
      tokens.push(token);
    }
    for (let row = tokens.length - outputCount(share); row < tokens.length; row++) outputs.push(row);
    if (outputCount(share) > 0) best = Math.max(best, generation.shortlistFor(outputCount(share)));
    if (!share.spare) speculative.push(...outputs.slice(outputs.length - share.draft.length));
    if (generation.answered === 0) promptRows += rowCount(share);
  }
  return {
    slots: Int32Array.from(slots),
    positions: Int32Array.from(positions),
    tokens: Int32Array.from(tokens),
    outputs: Int32Array.from(outputs),
    speculative: Int32Array.from(speculative),
    promptRows,
    best,
    wantsHidden: shares.some((share) => share.onHidden),
  };
}

/**
 * Every token is drawn from the model's own logits, just as without a draft. The draft only decides whether the next
 * row of logits follows the right token, so it cannot change an answer.
 */
async function commit(
  { sequence: { generation }, draft }: Share,
  logitsOf: (row: number) => LogitRow,
): Promise<number[]> {
  const before = generation.sequence.length;
  generation.drafted += draft.length;
  try {
    for (let row = 0; row <= draft.length; row++) {
      await generation.ready();
      if (!generation.advance(logitsOf(row), draft[row])) break;
    }
  } catch (error) {
    generation.fail(error);
  }
  return generation.sequence.slice(before);
}

/** If it rejects, no answer has changed and no slot has moved on. */
export async function runPass(pipeline: PassPipeline, shares: readonly Share[]): Promise<PassResult> {
  const step = stepOf(shares);
  const startedAt = performance.now();
  for (const { sequence, spare } of shares) if (spare) await pipeline.checkpoint(sequence.slot.id, spare.id);
  const result = await pipeline.run(step);
  let ms = performance.now() - startedAt;
  const { hidden = new Float32Array(0) } = result;
  const width = hidden.length / step.slots.length;

  const committed: number[][] = [];
  let [firstRow, firstOutput] = [0, 0];
  for (const share of shares) {
    const { sequence, end, draft, spare } = share;
    const { generation, slot } = sequence;
    generation.fed = end;
    const outputs = outputCount(share);
    const logitsOf = (row: number): LogitRow => logitRow(result, firstOutput + row, step.outputs.length);
    const tokens = outputs > 0 ? await commit(share, logitsOf) : [];
    committed.push(tokens);
    const accepted = Math.max(0, tokens.length - 1);
    if (accepted > 0) pipeline.countTokens(accepted);
    const trueRows = end + accepted - slot.length;
    share.onHidden?.(slot.length, hidden.subarray(firstRow * width, (firstRow + trueRows) * width));
    firstRow += rowCount(share);
    firstOutput += outputs;
    if (!spare || accepted === draft.length) {
      slot.length = pipeline.keep(slot.id, end + accepted);
      continue;
    }
    // A recurrent state goes back to before the pass. The accepted tokens are read again as part of the next one.
    const rollBackAt = performance.now();
    await pipeline.rollBack(slot.id, spare.id).catch((error: unknown) => {
      slot.length = 0;
      generation.fail(error);
    });
    ms += performance.now() - rollBackAt;
  }
  recycleOutput(result.output);
  return { ms, committed };
}
