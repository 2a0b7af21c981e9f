// When results agree. int8 activations amplify rounding, so each scale has its own rule: exact, one layer, whole model.
// The `assert` functions throw plain errors, so that scripts outside vitest can use them.
import type { Backend, SessionOptions } from '../../agent/backend/backend.js';
import type { Model } from '../../agent/model/model.js';
import { part } from '../reference/ops.js';
import { SeededRandom } from './random-weights.js';

export const MAX_LAYER_ERROR = 0.04;
const MAX_KL_DIVERGENCE = 0.01;
const MIN_TOP_MATCH = 0.9;
export const MIN_TOKENS = 128;

function rowsOf(actual: Float32Array, expected: Float32Array, width: number): number[] {
  if (actual.length !== expected.length || actual.length === 0 || actual.length % width !== 0) {
    throw new Error(`cannot compare ${actual.length} values with ${expected.length} in rows of ${width}`);
  }
  return Array.from({ length: actual.length / width }, (_, row) => row);
}

/** Exact: the same bits, and no NaN. */
export function assertIdentical(actual: Float32Array, expected: Float32Array): void {
  const at = rowsOf(actual, expected, 1).find((i) => !Object.is(actual[i], expected[i]) || Number.isNaN(actual[i]));
  if (at !== undefined) throw new Error(`value ${at} is ${actual[at]}, not ${expected[at]}`);
}

/** One op: each value within its own bound. */
export function assertWithin(actual: Float32Array, expected: Float32Array, bounds: ArrayLike<number>, width = 1): void {
  if (actual.length !== expected.length) throw new Error(`got ${actual.length} values, not ${expected.length}`);
  const at = actual.findIndex((value, i) => !(Math.abs(value - expected[i]) <= bounds[i]));
  if (at < 0) return;
  const place = `row ${Math.floor(at / width)}, value ${at % width}`;
  throw new Error(`${place} is ${actual[at]}, not ${expected[at]} ± ${bounds[at].toPrecision(3)}`);
}

const distance = (a: Float32Array, b?: Float32Array) =>
  Math.sqrt(a.reduce((sum, x, i) => sum + (x - (b?.[i] ?? 0)) ** 2, 0));

/** The median row's error as a share of what the layer adds to `input`. Leave `input` out for the embedding or head. */
export function layerError(actual: Float32Array, expected: Float32Array, width: number, input?: Float32Array): number {
  if (!actual.every(Number.isFinite)) return Number.POSITIVE_INFINITY;
  const errors = rowsOf(actual, expected, width).map((row) => {
    const wanted = part(expected, row, width);
    return distance(part(actual, row, width), wanted) / distance(wanted, input && part(input, row, width));
  });
  return errors.sort((a, b) => a - b)[errors.length >> 1];
}

export function assertLayerAgrees(
  actual: Float32Array,
  expected: Float32Array,
  width: number,
  input?: Float32Array,
): void {
  const error = layerError(actual, expected, width, input);
  if (!(error <= MAX_LAYER_ERROR))
    throw new Error(`the median row is off by ${(100 * error).toFixed(1)}% of what the layer adds`);
}

export interface ModelAgreement {
  /** The mean of KL(expected ‖ actual). */
  readonly klDivergence: number;
  readonly topMatch: number;
  /** The largest difference of a log-probability, among tokens likelier than one in a thousand. */
  readonly worstLogprob: number;
}

function logSoftmax(logits: Float32Array): Float64Array {
  const highest = logits.reduce((a, b) => Math.max(a, b));
  const total = highest + Math.log(logits.reduce((sum, logit) => sum + Math.exp(logit - highest), 0));
  return Float64Array.from(logits).map((logit) => logit - total);
}

const top = (values: Float64Array) => values.reduce((best, value, i) => (value > values[best] ? i : best), 0);

/** Both are rows of logits, or of log-probabilities. */
export function modelAgreement(actual: Float32Array, expected: Float32Array, vocabSize: number): ModelAgreement {
  const rows = rowsOf(actual, expected, vocabSize);
  let [divergence, matches, worstLogprob] = [0, 0, 0];
  for (const row of rows) {
    const [p, q] = [logSoftmax(part(expected, row, vocabSize)), logSoftmax(part(actual, row, vocabSize))];
    for (let id = 0; id < vocabSize; id++) {
      divergence += Math.exp(p[id]) * (p[id] - q[id]);
      if (p[id] > Math.log(1e-3)) worstLogprob = Math.max(worstLogprob, Math.abs(p[id] - q[id]));
    }
    if (top(p) === top(q)) matches++;
  }
  return { klDivergence: divergence / rows.length, topMatch: matches / rows.length, worstLogprob };
}

export function assertModelAgrees(actual: Float32Array, expected: Float32Array, vocabSize: number): ModelAgreement {
  if (expected.length < MIN_TOKENS * vocabSize) throw new Error(`agreement needs at least ${MIN_TOKENS} tokens`);
  const found = modelAgreement(actual, expected, vocabSize);
  if (found.klDivergence <= MAX_KL_DIVERGENCE && found.topMatch >= MIN_TOP_MATCH) return found;
  throw new Error(`the models disagree: mean KL divergence ${found.klDivergence}, same top token ${found.topMatch}`);
}

export function randomTokens(count: number, vocabSize: number, seed = 0): number[] {
  const random = new SeededRandom(seed);
  return Array.from({ length: count }, () => random.index(vocabSize));
}

/** Opens `backend`, gives the logits after each token, and closes it. `maxRows` is the chunk size. */
export async function modelLogits(
  backend: Backend,
  { layers, vocabSize }: Model,
  tokens: readonly number[],
  options: Partial<SessionOptions> = {},
): Promise<Float32Array> {
  const wanted = options.maxRows ?? 64;
  const session = { context: tokens.length, slots: 1, maxRows: wanted, maxOutputs: wanted, threads: 1 };
  try {
    const chunk = Math.min(wanted, (await backend.open({ ...session, activations: 'int8', ...options })).maxRows);
    for (const layer of layers) await backend.load(layer);
    const logits = new Float32Array(tokens.length * vocabSize);
    for (let start = 0; start < tokens.length; start += chunk) {
      const rows = Int32Array.from(tokens.slice(start, start + chunk));
      const request = {
        first: 0,
        last: layers.length - 1,
        slots: new Int32Array(rows.length),
        positions: rows.map((_, row) => start + row),
        tokens: rows,
        input: new Float32Array(0),
        outputs: rows.map((_, row) => row),
      };
      const embedded = layers[0].sideOutput && (await backend.run({ ...request, last: 0 }));
      const rest = embedded ? { first: 1, input: embedded.output, side: embedded.side } : {};
      const { output } = await backend.run({ ...request, ...rest });
      logits.set(output, start * vocabSize);
    }
    return logits;
  } finally {
    await backend.close();
  }
}
