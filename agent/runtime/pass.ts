/**
 * Takes a batch through layers that keep no state, a few at a time. Its rows cannot be cut, but between two steps other
 * models get the device, and a fault costs one step.
 */
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import type { Backends } from './backends.js';
import { type Batch, everyRow } from './batch.js';
import type { Runner } from './runner.js';

/** A step is cut to about this long, though never to less than a layer. */
export const LONGEST_STEP_MS = 200;

/** A step that is shorter than this holds up nobody. */
const LEAST_YIELD_MS = 20;

/**
 * Takes steps until one has a result. An encoder's attention cannot be cut and takes as long as many tokens of a chat,
 * so while another model is at work, that one gets as much time again.
 */
export async function stepUntil(
  { device, closed }: Backends,
  signal: AbortSignal | undefined,
  step: () => Promise<Float32Array | undefined>,
): Promise<Float32Array> {
  for (;;) {
    const { result, owedMs } = await device.compute(closed, async (contended) => {
      signal?.throwIfAborted();
      const startedAt = performance.now();
      return { result: await step(), owedMs: contended ? performance.now() - startedAt : 0 };
    });
    await (owedMs > LEAST_YIELD_MS ? sleep(owedMs, undefined, { signal }) : nextTurn());
    if (result) return result;
  }
}

export class Pass {
  /** Of a row in a layer, in the latest step. */
  private rowMs = Number.POSITIVE_INFINITY;

  constructor(private readonly runner: Runner) {}

  /** The rows that `batch` asks for, after the last layer of its part. Undefined once they are no longer wanted. */
  async run(batch: Batch, isWanted: () => boolean): Promise<Float32Array | undefined> {
    const { runner } = this;
    const { device, closed } = runner.backends;
    const [start, end] = batch.part ?? [0, runner.graph.layers.length - 1];
    const rows = batch.slots.length;
    let { input } = batch;
    for (let first = start; first <= end; ) {
      // The two ends cost next to nothing, so neither has a step to itself.
      const count = Math.max(1, Math.floor(LONGEST_STEP_MS / (this.rowMs * rows))) + (first === start ? 1 : 0);
      const last = first + count >= end ? end : first + count - 1;
      await device.compute(closed, async () => {
        if (!isWanted()) return;
        await runner.settle(first === start);
        const startedAt = performance.now();
        const outputs = last === end ? batch.outputs : everyRow(rows);
        const result = await runner.run({ ...batch, part: [first, last], input, outputs });
        if (!result) return;
        const inner = Math.min(last, end - 1) - Math.max(first, start + 1) + 1;
        this.rowMs = (performance.now() - startedAt) / (rows * Math.max(1, inner));
        [input, first] = [result.output, last + 1];
      });
      if (!isWanted()) return undefined;
    }
    return input;
  }
}
