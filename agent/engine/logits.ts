/** Reading one row of logits. A row may have 250,000 entries and this runs on the event loop, so nothing sorts it. */
import type { RunOutput } from '../backend/backend.js';
import { recycleOutput } from '../backend/output-buffer.js';
import { HexlingError } from '../errors.js';
import type { TokenLogprob } from './types.js';

/** All of a row's logits, or with `ids` only those of some tokens. */
export interface LogitRow {
  readonly logits: Float32Array;
  readonly ids?: Int32Array;
}

/** Row `row` of the `rows` that a run returned. */
export function logitRow({ output, ids }: RunOutput, row: number, rows: number): LogitRow {
  const width = output.length / rows;
  if (!ids) return { logits: output.subarray(row * width, (row + 1) * width) };
  const count = width - 1;
  if (!Number.isFinite(output[row * width + count])) throw brokenLogits();
  return {
    logits: output.subarray(row * width, row * width + count),
    ids: ids.subarray(row * count, (row + 1) * count),
  };
}

/** The likeliest token of each of a run's rows. Their memory is then reused. */
export function takeLikeliest(result: RunOutput, rows = 1): number[] {
  const tokens = Array.from({ length: rows }, (_, row) => {
    const { logits, ids } = logitRow(result, row, rows);
    return ids ? ids[0] : argmax(logits);
  });
  recycleOutput(result.output);
  return tokens;
}

function brokenLogits(): HexlingError {
  return new HexlingError(
    'backend_failed',
    'the model computed NaN or infinite logits, so its file is damaged or a back end overflowed; fetch the model again, or use the placement cpu',
  );
}

/** The first id from `start` whose logit exceeds `floor`, or the row's length. Refuses NaN and Infinity. */
function nextAbove(logits: Float32Array, start: number, floor: number): number {
  const { length } = logits;
  let id = start;
  // NaN fails this comparison too, so finding it costs no second pass.
  while (id < length && logits[id] <= floor) id++;
  if (id < length && !Number.isFinite(logits[id])) throw brokenLogits();
  return id;
}

/** The likeliest token, the lowest id among equals. Refuses NaN and an infinite maximum. */
export function argmax(logits: Float32Array): number {
  let best = -1;
  for (let id = nextAbove(logits, 0, -Infinity); id < logits.length; id = nextAbove(logits, id + 1, logits[id])) {
    best = id;
  }
  if (best < 0) throw brokenLogits();
  return best;
}

/** The `count` likeliest tokens, likeliest first, in one pass. Refuses what `argmax` refuses. */
export function likeliest(logits: Float32Array, count: number): number[] {
  const ids: number[] = [];
  const trim = (): void => {
    ids.sort((a, b) => logits[b] - logits[a] || a - b);
    ids.length = Math.min(ids.length, count);
  };
  let floor = -Infinity;
  for (let id = nextAbove(logits, 0, floor); id < logits.length; id = nextAbove(logits, id + 1, floor)) {
    if (ids.push(id) < 2 * count) continue;
    trim();
    floor = logits[ids[count - 1]];
  }
  if (ids.length === 0) throw brokenLogits();
  trim();
  return ids;
}

/** What to subtract from a logit to get its log-probability. */
export function logSumExp(logits: Float32Array, highest: number): number {
  let sum = 0;
  for (let id = 0; id < logits.length; id++) sum += Math.exp(logits[id] - highest);
  return highest + Math.log(sum);
}

export function topLogprobs(logits: Float32Array, count: number): TokenLogprob[] {
  const ids = likeliest(logits, count);
  const normalizer = logSumExp(logits, logits[ids[0]]);
  return ids.map((id) => ({ id, logprob: logits[id] - normalizer }));
}

/** KL(reference ‖ other) in nats, of two rows of logits. */
export function klDivergence(reference: Float32Array, other: Float32Array): number {
  const referenceNormalizer = logSumExp(reference, reference[argmax(reference)]);
  const otherNormalizer = logSumExp(other, other[argmax(other)]);
  let divergence = 0;
  for (let id = 0; id < reference.length; id++) {
    const logprob = reference[id] - referenceNormalizer;
    if (logprob > -Infinity) divergence += Math.exp(logprob) * (logprob - (other[id] - otherNormalizer));
  }
  return divergence;
}
