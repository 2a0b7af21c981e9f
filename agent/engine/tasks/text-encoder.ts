/** Runs texts of an embedding model together, each in its own slot, and pools each one's rows into its vector. */
import type { Pooling } from '../../model/families/pooling.js';
import type { Model } from '../../model/model.js';
import type { Batch } from '../../runtime/batch.js';
import type { SlotLengths } from '../../runtime/layer-mover.js';
import { LoadedModel, type LoadOptions } from '../../runtime/loaded-model.js';
import { LONGEST_STEP_MS, Pass } from '../../runtime/pass.js';

type Text = ArrayLike<number>;

const SHORTEST_CHUNK = 8;

function batchOf(texts: readonly Text[], { rows }: Pooling): Batch {
  const count = texts.reduce((sum, { length }) => sum + length, 0);
  const [slots, positions, tokens] = [new Int32Array(count), new Int32Array(count), new Int32Array(count)];
  const outputs: number[] = [];
  let row = 0;
  for (const [slot, text] of texts.entries()) {
    tokens.set(text, row);
    for (let position = 0; position < text.length; position++, row++) {
      [slots[row], positions[row]] = [slot, position];
      if (rows === 'mean' || position === (rows === 'first' ? 0 : text.length - 1)) outputs.push(row);
    }
  }
  return { slots, positions, tokens, outputs: Int32Array.from(outputs), promptRows: count, draws: 0 };
}

function chunkOf(whole: Batch, start: number, end: number): Batch {
  const [slots, positions, tokens] = [whole.slots, whole.positions, whole.tokens].map((all) => all.slice(start, end));
  const outputs = whole.outputs.filter((row) => row >= start && row < end).map((row) => row - start);
  return { slots, positions, tokens, outputs, promptRows: slots.length, draws: 0 };
}

function pool(rows: Float32Array, width: number, { normalizes }: Pooling): Float32Array {
  const sums = new Float64Array(width);
  for (let at = 0; at < rows.length; at += width) for (let i = 0; i < width; i++) sums[i] += rows[at + i];
  const divisor = normalizes ? Math.sqrt(sums.reduce((total, sum) => total + sum * sum, 0)) || 1 : rows.length / width;
  return new Float32Array(sums.map((sum) => sum / divisor));
}

/** How far a causal model has read its batch. A fault sends it back to the start. */
class Reading implements SlotLengths {
  slots: Int32Array = new Int32Array(0);
  rows = 0;

  computed(slot: number): number {
    return this.slots.subarray(0, this.rows).filter((each) => each === slot).length;
  }

  lose(): void {
    this.rows = 0;
  }
}

export class TextEncoder {
  private readonly pass: Pass;
  private chunkBesideOthers = SHORTEST_CHUNK;

  private constructor(
    readonly loaded: LoadedModel,
    private readonly pooling: Pooling,
    private readonly reading: Reading,
  ) {
    this.pass = new Pass(loaded.runner);
  }

  static async load(model: Model, pooling: Pooling, options: LoadOptions): Promise<TextEncoder> {
    const reading = new Reading();
    return new TextEncoder(await LoadedModel.load(model, reading, options), pooling, reading);
  }

  /** At most a text for each slot, and unless the model is causal, `maxRows` tokens. Undefined once they are not wanted. */
  async encode(texts: readonly Text[], isWanted: () => boolean): Promise<Float32Array[] | undefined> {
    const { runner, model } = this.loaded;
    const batch = batchOf(texts, this.pooling);
    const rows = await (runner.graph.causal ? this.readInChunks(batch, isWanted) : this.pass.run(batch, isWanted));
    if (!rows) return undefined;
    let end = 0;
    return texts.map((text) => {
      const start = end;
      end += model.width * (this.pooling.rows === 'mean' ? text.length : 1);
      return pool(rows.subarray(start, end), model.width, this.pooling);
    });
  }

  private async readInChunks(whole: Batch, isWanted: () => boolean): Promise<Float32Array | undefined> {
    const { reading } = this;
    const { runner, device, backends, model } = this.loaded;
    const rows = new Float32Array(whole.outputs.length * model.width);
    const step = async (contended: boolean): Promise<void> => {
      await runner.settle(reading.rows === 0);
      const [start, startedAt] = [reading.rows, performance.now()];
      const room = Math.min(backends.session.maxRows, contended ? this.chunkBesideOthers : Number.POSITIVE_INFINITY);
      const chunk = chunkOf(whole, start, start + room);
      const result = await runner.run(chunk);
      if (!result) return;
      rows.set(result.output, whole.outputs.filter((row) => row < start).length * model.width);
      reading.rows = start + chunk.promptRows;
      const fitting = (chunk.promptRows * LONGEST_STEP_MS) / (performance.now() - startedAt);
      this.chunkBesideOthers = Math.max(SHORTEST_CHUNK, Math.floor(fitting));
    };
    reading.slots = whole.slots;
    try {
      while (reading.rows < whole.promptRows && isWanted()) await device.compute(backends.closed, step);
      return isWanted() ? rows : undefined;
    } finally {
      reading.lose();
    }
  }
}
