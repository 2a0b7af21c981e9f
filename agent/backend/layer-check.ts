/** Compares a back end with the CPU on one of a model's own layers, at its real size and with its real weights. */
import { cacheOwnerOf, isRowWise, isStatefulOp, opStateBytes, weightsOf } from '../model/layer.js';
import type { Layer } from '../model/ops.js';
import { floatToHalf } from '../model/quant/half.js';
import { median } from '../util/median.js';
import {
  asHeldBy,
  type Backend,
  type Capabilities,
  type LayerState,
  type RunRequest,
  type SessionOptions,
} from './backend.js';
import { CpuBackend } from './cpu/cpu-backend.js';
import { isFinitelyValued } from './output-check.js';
import { noise } from './self-test-layers.js';
import { addsToInput, choosesWrongly, contributions, distance, requestsFor } from './trial-runs.js';

/** After a whole chunk: decode steps, and the sizes of a draft and of a few sequences, which have their own kernels. */
const LATER_STEPS = [1, 1, 1, 4, 7];
const CONTEXT = 256;

/** As shares of what the layer adds: the median row, the worst row, and the worst single value. */
export type Errors = Readonly<Record<'median' | 'worst' | 'value', number>>;

/** Against floats, a block's rounding to int8 can land in one outlier channel, so its single values have no bound. */
const BOUNDS: Readonly<Record<'block' | 'rowWise', Errors>> = {
  block: { median: 0.08, worst: 0.4, value: Number.POSITIVE_INFINITY },
  rowWise: { median: 0.04, worst: 0.08, value: 0.5 },
};

/** A block may add next to nothing, and 16-bit floats still round its input. This is about 5% of a value of that. */
const LEAST_ADDED = 0.03;

export interface Comparison {
  /** For each size of step, as a wrong decode kernel would hide among a chunk's rows. */
  readonly errors: readonly Errors[];
  /** Completes a sentence that starts with the back end's name. Absent if it agrees. */
  readonly failure?: string;
}

/** The session in which to open a back end for `compareLayer`. */
export function checkSession(session: SessionOptions): SessionOptions {
  return { ...session, slots: 1, threads: 1, context: Math.min(session.context, CONTEXT) };
}

/** Keys and values for the ops that only read them. */
function crossState(layer: Layer): LayerState {
  const ops = layer.ops.filter(isStatefulOp).map((op) => {
    const count = op.op === 'attention' ? opStateBytes(op, 0) / 2 : 0;
    return {
      elementType: 'f16' as const,
      bytes: new Uint8Array(new Uint16Array(noise(count, 1).map(floatToHalf)).buffer),
    };
  });
  return { length: 0, ops };
}

/** The returned rows, by the size of their step. A layer that reads the cache of another runs after that one, its `owner`. */
async function run(
  backend: Backend,
  layer: Layer,
  requests: readonly RunRequest[],
  owner?: Layer,
): Promise<Map<number, Float32Array[]>> {
  for (const each of owner ? [owner, layer] : [layer]) await backend.load({ ...each, name: `${each.name} (trial)` });
  if (layer.ops.some((op) => op.op === 'attention' && op.cache === 'cross')) {
    await backend.restore(layer.id, 0, crossState(layer));
  }
  const steps = new Map<number, Float32Array[]>();
  for (const request of requests) {
    if (owner) await backend.run({ ...request, first: owner.id, last: owner.id });
    const size = request.slots.length;
    steps.set(size, [...(steps.get(size) ?? []), ...(await contributions(backend, layer, [request]))]);
  }
  return steps;
}

function errorsOf(got: readonly Float32Array[], due: readonly Float32Array[], floor: number): Errors {
  let value = 0;
  const rows = due.map((row, index) => {
    const typical = Math.max(floor, distance(row) / Math.sqrt(row.length));
    // A few wrong logits among 150,000 hardly move the row's distance.
    for (const [column, each] of row.entries()) {
      value = Math.max(value, Math.abs(got[index][column] - each) / (typical + Math.abs(each)));
    }
    return distance(row, got[index]) / Math.sqrt(row.length) / typical;
  });
  return { median: median(rows), worst: Math.max(...rows), value };
}

function excessOf({ median, worst, value }: Errors, bounds: Errors): string | undefined {
  const percent = (share: number): string => `${(100 * share).toFixed(1)}%`;
  if (!Number.isFinite(worst)) return 'the result is not a number';
  if (median > bounds.median || worst > bounds.worst) return `the result is off by up to ${percent(worst)}`;
  return value > bounds.value ? `single values are off by up to ${percent(value)}` : undefined;
}

/**
 * `backend` is open in `session` and has no layers, and is left so. `layers` are the model's. The two sides run one
 * after the other, so that the layer's weights are in memory once.
 */
export async function compareLayer(
  backend: Backend,
  capabilities: Capabilities,
  session: SessionOptions,
  layer: Layer,
  layers: readonly Layer[] = [],
): Promise<Comparison> {
  const owner = layers.find(({ id }) => id === cacheOwnerOf(layer));
  const limits = { ...session, maxRows: Math.min(session.maxRows, capabilities.maxRows) };
  const runsWhole = layer.ops.some((op) => op.op === 'attention' && op.cache === 'none');
  const chunk = runsWhole ? limits.maxRows : Math.ceil(session.context / 2);
  const requests = requestsFor(layer, [chunk, ...LATER_STEPS], limits, capabilities.takesSpeculative);

  const cpu = new CpuBackend();
  const due = await cpu
    .open(session)
    .then(() => run(cpu, asHeldBy(capabilities, layer), requests, owner && asHeldBy(capabilities, owner)))
    .finally(() => cpu.close());
  // Such weights are the model's fault, which its first request will report.
  if (![...due.values()].flat().every(isFinitelyValued)) return { errors: [] };
  const got = await run(backend, layer, requests, owner);
  const misses = await choosesWrongly(backend, capabilities, layer, requests[requests.length - 1]);
  for (const each of owner ? [layer, owner] : [layer]) await backend.drop(each.id);

  const floor = addsToInput(layer) ? LEAST_ADDED : Number.EPSILON;
  const errors = [...due].map(([size, rows]) => errorsOf(got.get(size) ?? [], rows, floor));
  const bounds = isRowWise(layer) && !addsToInput(layer) ? BOUNDS.rowWise : BOUNDS.block;
  const faults = errors.flatMap((each, step) => {
    const [excess, rows] = [excessOf(each, bounds), [...due.keys()][step]];
    return excess ? `in steps of ${rows} row${rows === 1 ? '' : 's'}, ${excess}` : [];
  });
  if (misses) faults.push('it does not choose the highest logits');
  if (faults.length === 0) return { errors };
  const types = [...new Set(weightsOf(layer).map(({ type }) => type))].join(', ');
  return { errors, failure: `disagrees with the CPU on layer ${layer.name} (${types}): ${faults[0]}` };
}
