/** Runs the MTP graph beside a model's head. It is loaded at the first draft, and again after the model has moved. */
import { obstacleTo } from '../../backend/backend.js';
import { BackendFault } from '../../backend/fault.js';
import { CPU } from '../../backend/names.js';
import type { Mtp } from '../../model/families/ends.js';
import { graphOf } from '../../model/graph.js';
import { bytesPerStep, defineLayer, weightsOf } from '../../model/layer.js';
import { type Layer, type NormOp, RESIDUAL } from '../../model/ops.js';
import { bothPhases } from '../../placement/placement.js';
import type { Instance } from '../../runtime/backends.js';
import type { Rows } from '../../runtime/batch.js';
import { NOWHERE, Runner } from '../../runtime/runner.js';
import { sum } from '../../util/sum.js';
import { takeLikeliest } from '../logits.js';

/** A head is a norm and a product. */
function normOf(head: Layer): Required<NormOp> {
  return head.ops[0] as Required<NormOp>;
}

/** What the head's product reads, given one row of the head's input. */
export function normalized(row: Float32Array, head: Layer): Float32Array {
  const { gain, epsilon } = normOf(head);
  let squares = 0;
  for (let index = 0; index < row.length; index++) squares += row[index] * row[index];
  const scale = 1 / Math.sqrt(squares / row.length + epsilon);
  const result = new Float32Array(row.length);
  for (let index = 0; index < row.length; index++) result[index] = row[index] * scale * gain[index];
  return result;
}

/**
 * The draft's head mostly has the model's matrix under another norm. A block that ends in a norm by the ratio of the
 * two gains lets the model's head stand in, up to a positive factor. That spares a second copy of the largest matrix.
 */
function withModelsHead({ block, head: own }: Mtp, head: Layer): Layer[] | undefined {
  const gain = normOf(own).gain.map((value, index) => value / normOf(head).gain[index]);
  if (weightsOf(head)[0].name !== weightsOf(own)[0].name || !gain.every(Number.isFinite)) return undefined;
  const ops = [...block.ops, { ...normOf(own), output: RESIDUAL, gain }];
  return [defineLayer(block.id, block.name, block.inputWidth, ops), head];
}

/** What drafting adds to a model's own layers. */
export function layersToDraft(mtp: Mtp, layers: readonly Layer[]): Layer[] {
  return withModelsHead(mtp, layers[layers.length - 1])?.slice(0, 1) ?? [mtp.block, mtp.head];
}

export class MtpRunner {
  /** By slot: the positions in the block's cache. */
  readonly computed = new Map<number, number>();
  /** The model's. */
  readonly head: Layer;
  /** Back ends that failed to load it once, or get it wrong. Another try would cost the model's layers their place again. */
  private readonly unfit = new Set<string>();
  private runner?: Runner;

  constructor(
    private readonly mtp: Mtp,
    private readonly beside: Runner,
  ) {
    this.head = beside.graph.layers[beside.graph.layers.length - 1];
  }

  /** The weights that one drafted token reads, as a share of the model's. */
  get shareOfBytes(): number {
    return sum([this.mtp.block, this.mtp.head].map(bytesPerStep)) / sum(this.beside.graph.layers.map(bytesPerStep));
  }

  /**
   * Has the block read the rows, of which `outputs` names the last, and gives the likeliest `count` tokens to follow.
   * Each is fed back with the block's own output, at the next position. A back end's fault cuts the draft short.
   */
  async guess(rows: Rows, input: Float32Array, count: number): Promise<number[]> {
    const runner = this.runner && this.runner.actual !== NOWHERE ? this.runner : await this.load();
    const [block, head] = runner?.graph.layers ?? [];
    const { maxTopK = 0, maxChain = 0 } = this.beside.backends.holdersOf(head)[0]?.capabilities ?? {};
    const chains = head?.id === block?.id + 1 && maxTopK > 0 && maxChain >= count - 1;
    const extras = chains ? { chain: count - 1 } : { wantsHidden: count > 1 };
    const result = await runner?.run({ ...rows, input, promptRows: 0, draws: 0, topK: 1, ...extras });
    if (!result) return [];
    const [slots, positions] = [rows.slots.slice(-1), rows.positions.slice(-1).map((position) => position + 1)];
    this.computed.set(slots[0], positions[0]);
    const tokens = takeLikeliest(result, chains ? count : 1);
    if (!result.hidden) return tokens;
    const next = { slots, positions, tokens: Int32Array.from(tokens), outputs: Int32Array.of(0) };
    return [
      ...tokens,
      ...(await this.guess(next, normalized(result.hidden.slice(-block.inputWidth), head), count - 1)),
    ];
  }

  /** Gives its memory back until the next draft. It waits for the step under way. */
  unload(): Promise<void> {
    return this.beside.backends.device.lock.take(async () => this.runner?.unload());
  }

  /** Undefined if its back end fails at that. */
  private async load(): Promise<Runner | undefined> {
    const { mtp, beside, computed } = this;
    const { backends } = beside;
    const on = backends.running.get(beside.actual.decode.at(-1) as string) as Instance | undefined;
    if (!on) return undefined;
    const { name } = on.backend;
    const added = layersToDraft(mtp, beside.graph.layers);
    const runs = added.every((layer) => !obstacleTo(layer, on.capabilities));
    const fits = runs && backends.hasRoom(on, added) && !this.unfit.has(name);
    if (fits) await backends.verdicts.require(on, added).catch(() => this.unfit.add(name));
    const place = fits && !this.unfit.has(name) ? name : CPU;
    // A head of its own lets a whole draft be one call, and costs such a back end no memory.
    const hasOwnHead = added.length > 1 || (place === name && on.capabilities.sharesWeights);
    const layers = hasOwnHead ? [mtp.block, mtp.head] : [added[0], this.head];
    const slots = {
      computed: (slot: number) => computed.get(slot) ?? 0,
      lose: (slot: number) => void computed.delete(slot),
    };
    this.runner = new Runner(graphOf(layers), backends, slots, { beside });
    try {
      await this.runner.place(bothPhases([place, hasOwnHead ? place : name]));
      return this.runner;
    } catch (error) {
      if (error instanceof BackendFault) this.unfit.add(error.backend);
      this.runner.recover(error);
      return undefined;
    }
  }
}
