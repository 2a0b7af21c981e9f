/** How long a call may take. Deadlines are there to catch a hang, so they assume a device far slower than any real one. */
import { bytesPerStep, savedBytes, stateBytes, weightBytes, weightsOf } from '../../model/layer.js';
import type { Layer } from '../../model/ops.js';
import type { RunRequest } from '../backend.js';

export const CALL_MS = 20_000;
/** Drivers compile kernels when they open, and some again when a kernel first runs. */
export const COMPILE_MS = 120_000;
export const EMULATION_FACTOR = 20;
/** All the extensions that one call can ask for. */
const LONGEST_BUSY_MS = 3_600_000;

const STORAGE_BYTES_PER_MS = 2e3;
const MEMORY_BYTES_PER_MS = 2e5;
const PRODUCTS_PER_MS = 1e6;
const TICK_MS = 500;

export function loadMs(layer: Layer): number {
  return COMPILE_MS + weightsOf(layer).reduce((sum, weight) => sum + weightBytes(weight), 0) / STORAGE_BYTES_PER_MS;
}

export function stateMs(layers: readonly Layer[], positions: number): number {
  return CALL_MS + layers.reduce((sum, layer) => sum + savedBytes(layer, positions), 0) / MEMORY_BYTES_PER_MS;
}

/** What a run of a layer takes. State and attention grow in proportion to the positions. */
interface LayerWork {
  readonly weightBytes: number;
  readonly slotBytes: number;
  readonly positionBytes: number;
  readonly rowProducts: number;
  readonly attendedProducts: number;
}

/** Every step asks several times, and beside a GPU's step, going through the ops is not cheap. */
const knownWork = new WeakMap<Layer, LayerWork>();

function workOf(layer: Layer): LayerWork {
  const known = knownWork.get(layer);
  if (known) return known;
  let [rowProducts, attendedProducts] = [0, 0];
  for (const op of layer.ops) {
    if (op.op === 'matmul') rowProducts += op.weight.rows * op.weight.columns;
    if (op.op === 'attention') attendedProducts += 2 * op.heads * op.headSize;
    if (op.op === 'delta') rowProducts += 3 * op.valueHeads * op.headSize ** 2;
  }
  const slotBytes = stateBytes(layer, 0);
  const positionBytes = stateBytes(layer, 1) - slotBytes;
  const work = { weightBytes: bytesPerStep(layer), slotBytes, positionBytes, rowProducts, attendedProducts };
  knownWork.set(layer, work);
  return work;
}

/** The weights, and each slot's state. Each row of a chain reads about as much again. */
export function stepBytes(
  layers: readonly Layer[],
  { slots, positions, chain = 0 }: Pick<RunRequest, 'slots' | 'positions' | 'chain'>,
): number {
  let [sequences, length, bytes] = [0, 0, 0];
  for (let row = 0; row < slots.length; row++) {
    if (slots[row + 1] === slots[row]) continue;
    sequences++;
    length += positions[row] + 1;
  }
  for (const layer of layers) {
    const work = workOf(layer);
    bytes += work.weightBytes + sequences * work.slotBytes + length * work.positionBytes;
  }
  return bytes * (1 + chain);
}

export function runMs(layers: readonly Layer[], request: RunRequest): number {
  const { positions, chain = 0 } = request;
  const attended = positions.reduce((sum, position) => sum + position + 1, 0);
  let products = 0;
  for (const layer of layers) {
    const work = workOf(layer);
    products += (positions.length + chain) * work.rowProducts + attended * work.attendedProducts;
  }
  return CALL_MS + stepBytes(layers, request) / MEMORY_BYTES_PER_MS + products / PRODUCTS_PER_MS;
}

/** The least time that a run takes under its byte rate. */
export function pacedMs(layers: readonly Layer[], request: RunRequest): number {
  return request.bytesPerSecond ? (1000 * stepBytes(layers, request)) / request.bytesPerSecond : 0;
}

/** Counts down in ticks, so that time for which the agent itself was frozen or busy is not held against a plugin. */
export class Deadline {
  private timer?: NodeJS.Timeout;
  private waitedMs = 0;

  constructor(
    private limitMs: number,
    private readonly onExpiry: (waitedMs: number) => void,
  ) {
    this.tick();
  }

  /** Leaves at least `ms` from now. */
  extend(ms: number): void {
    this.limitMs = Math.max(this.limitMs, Math.min(this.waitedMs + TICK_MS + ms, LONGEST_BUSY_MS));
  }

  cancel(): void {
    clearTimeout(this.timer);
  }

  private tick(): void {
    const ms = Math.min(TICK_MS, this.limitMs / 2);
    this.timer = setTimeout(() => {
      this.waitedMs += ms;
      if (this.waitedMs < this.limitMs) this.tick();
      else this.onExpiry(this.waitedMs);
    }, ms);
  }
}
