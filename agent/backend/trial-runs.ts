/** Runs of one layer on made-up rows, by which a back end is compared with the CPU. */
import { isHead, isRecurrent, outputWidth, sideWidthOf } from '../model/layer.js';
import { type Layer, RESIDUAL } from '../model/ops.js';
import type { Backend, Capabilities, RunRequest, SessionOptions } from './backend.js';
import { BackendFault } from './fault.js';
import { noise } from './self-test-layers.js';

/** Of a step's rows, where the back end takes such. The last is then taken back. */
const SPECULATIVE_ROWS = 3;
const TOP_K = 40;

/** One request for each of `steps`, a number of rows, as far as the session and the layer's tables allow. */
export function requestsFor(
  layer: Layer,
  steps: readonly number[],
  session: SessionOptions,
  takesSpeculative = false,
): RunRequest[] {
  const tableRows = (byPosition: boolean): number[] =>
    layer.ops.flatMap((op) => (op.op === 'embed' && !!op.byPosition === byPosition ? op.weight.rows : []));
  const runsWhole = layer.ops.some((op) => op.op === 'attention' && op.cache === 'none');
  const end = Math.min(runsWhole ? session.maxRows : session.context, ...tableRows(true));
  const tokenCount = Math.min(2 ** 31, ...tableRows(false));
  const sideWidth = sideWidthOf([layer]);
  const requests: RunRequest[] = [];
  let start = 0;
  for (const wanted of steps) {
    const rows = Math.min(wanted, session.maxRows, end - start);
    if (rows <= 0) continue;
    const returned = isHead(layer) ? Math.min(rows, session.maxOutputs) : rows;
    const positions = Int32Array.from({ length: rows }, (_, row) => start + row);
    const takesBack = takesSpeculative && isRecurrent(layer) && rows > SPECULATIVE_ROWS;
    requests.push({
      first: layer.id,
      last: layer.id,
      slots: new Int32Array(rows),
      positions,
      // From the table's last row on, and scattered over all of it.
      tokens: positions.map((position) => tokenCount - 1 - ((position * 100_003) % tokenCount)),
      input: noise(rows * layer.inputWidth, 200 + start),
      side: sideWidth > 0 ? noise(rows * sideWidth, 100 + start) : undefined,
      outputs: Int32Array.from({ length: returned }, (_, index) => rows - returned + index),
      speculative: takesBack ? positions.slice(-SPECULATIVE_ROWS).map((position) => position - start) : undefined,
    });
    if (!runsWhole) start += takesBack ? rows - 1 : rows;
  }
  return requests;
}

/** Not if it ends by scaling the stream: Gemma 4 keeps as little as 2% of it, and the input would hide any error. */
export function addsToInput(layer: Layer): boolean {
  const last = layer.ops[layer.ops.length - 1];
  return layer.inputWidth > 0 && layer.output === RESIDUAL && !(last.op === 'add' && !last.addend && last.scale !== 1);
}

/** Each returned row, less its input where the layer adds to that. */
export async function contributions(backend: Backend, layer: Layer, requests: RunRequest[]): Promise<Float32Array[]> {
  const width = outputWidth(layer);
  const rows: Float32Array[] = [];
  for (const request of requests) {
    const { output, counters } = await backend.run(request);
    // Or the CPU would be compared with itself.
    if (counters.redone > 0) {
      const detail = `had the CPU redo a trial of ${layer.name}; update its driver and plugin, or place the layers elsewhere`;
      throw new BackendFault(backend.name, 'wrong_values', detail);
    }
    for (const [index, row] of request.outputs.entries()) {
      const values = output.subarray(index * width, (index + 1) * width);
      const added = (value: number, column: number): number => value - request.input[row * width + column];
      rows.push(addsToInput(layer) ? values.map(added) : values);
    }
  }
  return rows;
}

/** Euclidean, from `other` or from zero. */
export function distance(row: Float32Array, other?: Float32Array): number {
  return Math.sqrt(row.reduce((sum, value, column) => sum + (value - (other?.[column] ?? 0)) ** 2, 0));
}

/** Whether a head's top-k differs from the top of its own whole row. The checks of a live run cannot see that. */
export async function choosesWrongly(
  backend: Backend,
  { maxTopK = 0 }: Capabilities,
  layer: Layer,
  rows: RunRequest,
): Promise<boolean> {
  const topK = isHead(layer) ? Math.min(TOP_K, maxTopK, outputWidth(layer)) : 0;
  if (topK === 0) return false;
  const request = { ...rows, outputs: rows.outputs.slice(-1) };
  const { output: whole } = await backend.run(request);
  const order = [...whole.keys()].sort((a, b) => whole[b] - whole[a] || a - b);
  const due = [...order.slice(0, topK), ...[...order.slice(0, topK), order[order.length - 1]].map((id) => whole[id])];
  const { ids = [], output } = await backend.run({ ...request, topK });
  return [...ids, ...output].join() !== due.join();
}
