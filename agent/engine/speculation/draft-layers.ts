/**
 * The MTP block on a back end. It is loaded at the first draft, beside the output head, and follows when that moves.
 * Its cache is not carried along: the drafter fills it again.
 */
import { obstacleTo, type RunOutput, type RunRequest, type SessionOptions } from '../../backend/backend.js';
import type { Mtp } from '../../model/families/ends.js';
import { bytesPerStep, weightsOf } from '../../model/layer.js';
import type { Model } from '../../model/model.js';
import type { Layer, NormOp } from '../../model/ops.js';
import { residentBytes } from '../../placement/assign.js';
import type { Layout } from '../../placement/layout.js';
import type { RunningBackend } from '../backend-pool.js';
import { takeLikeliest } from '../logits.js';
import type { HeadPlace, Pipeline } from '../pipeline.js';
import { cutToSize, joinPieces } from '../request-pieces.js';
import type { Rows } from '../rows.js';

export type ModelWithMtp = Pick<Model, 'layers' | 'width'> & { readonly mtp: Mtp };

/** Valid for one turn of the pipeline. */
export interface DraftSession {
  /** Differs whenever the block has been loaded anew, with an empty cache. */
  readonly loads: number;
  /**
   * Has the block read the rows, of which `outputs` names the last, and gives the likeliest `count` tokens to follow.
   * Each is fed back with the block's own output, at the next position.
   */
  guess(rows: Rows, hidden: Float32Array, count: number): Promise<number[]>;
}

const ONE_ROW: Rows = {
  slots: Int32Array.of(0),
  positions: Int32Array.of(0),
  tokens: Int32Array.of(0),
  outputs: Int32Array.of(0),
};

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
 * The draft's head mostly has the model's matrix under another norm. Scaling its input by the ratio of the two gains
 * then lets the model's head stand in, which spares a second copy of the largest matrix.
 */
function gainRatio({ layers, mtp }: ModelWithMtp): Float32Array | undefined {
  const head = layers[layers.length - 1];
  const ratio = normOf(mtp.head).gain.map((gain, index) => gain / normOf(head).gain[index]);
  return weightsOf(head)[0].name === weightsOf(mtp.head)[0].name && ratio.every(Number.isFinite) ? ratio : undefined;
}

/** What drafting adds to the model's own layers. */
export function layersToDraft(model: ModelWithMtp): Layer[] {
  return gainRatio(model) ? [model.mtp.block] : [model.mtp.block, model.mtp.head];
}

interface Holding {
  readonly on: RunningBackend;
  /** The block, and its own head if that is needed or takes no memory. */
  readonly layers: readonly Layer[];
}

export class DraftLayers {
  private readonly ratio: Float32Array | undefined;
  /** Back ends that failed to load them once. Another try would cost the model's layers their place again. */
  private readonly unfit = new Set<string>();
  private held?: Holding;
  /** The layout for which `held` was chosen. */
  private layout?: Layout;
  private loads = 0;

  constructor(
    readonly model: ModelWithMtp,
    private readonly pipeline: Pick<Pipeline, 'besideHead' | 'session'>,
  ) {
    this.ratio = gainRatio(model);
  }

  get session(): SessionOptions {
    return this.pipeline.session;
  }

  /** The weights that one drafted token reads, as a share of the model's. */
  get shareOfBytes(): number {
    const bytes = (layers: readonly Layer[]): number => layers.reduce((sum, layer) => sum + bytesPerStep(layer), 0);
    return bytes([this.model.mtp.block, this.model.mtp.head]) / bytes(this.model.layers);
  }

  /** After a back end's fault, `work` runs again from its start. */
  use<T>(work: (session: DraftSession) => Promise<T>): Promise<T> {
    return this.pipeline.besideHead(async (place) => {
      const held = (place.layout === this.layout && this.held) || (await this.follow(place));
      return work({ loads: this.loads, guess: (...given) => this.guess(place, held, ...given) });
    });
  }

  /** Gives their memory back until the next draft. */
  unload(): Promise<void> {
    return this.pipeline.besideHead(() => this.drop());
  }

  private fitsBeside({ head, freeBytes }: HeadPlace): boolean {
    const layers = layersToDraft(this.model);
    const bytes = layers.reduce((sum, layer) => sum + residentBytes(layer, this.session), 0);
    const runs = layers.every((layer) => !obstacleTo(layer, head.capabilities));
    return runs && bytes <= freeBytes() && !this.unfit.has(head.backend.name);
  }

  private async drop(): Promise<void> {
    const { held } = this;
    this.held = undefined;
    // The holder may be dead, which is why they leave it.
    for (const { id } of held?.layers ?? []) await held?.on.backend.drop(id).catch(() => {});
  }

  private async follow(place: HeadPlace): Promise<Holding> {
    const on = this.fitsBeside(place) ? place.head : await place.cpu();
    if (this.held?.on.backend !== on.backend) await this.drop();
    this.held ??= await this.load(on);
    this.layout = place.layout;
    return this.held;
  }

  private async load(on: RunningBackend): Promise<Holding> {
    const { block, head } = this.model.mtp;
    const layers = on.capabilities.sharesWeights ? [block, head] : layersToDraft(this.model);
    this.unfit.add(on.backend.name);
    for (const layer of layers) await on.backend.load(layer);
    this.unfit.delete(on.backend.name);
    this.loads++;
    return { on, layers };
  }

  private async guess(
    place: HeadPlace,
    held: Holding,
    rows: Rows,
    hidden: Float32Array,
    count: number,
  ): Promise<number[]> {
    const { on, layers } = held;
    const [block, ownHead] = layers;
    const { maxTopK = 0, maxChain = 0 } = on.capabilities;
    if (ownHead && maxTopK > 0 && maxChain >= count - 1) {
      return takeLikeliest(
        await this.run(place, on, layers, { ...rows, input: hidden, topK: 1, chain: count - 1 }),
        count,
      );
    }
    const { output } = await this.run(place, on, [block], { ...rows, input: hidden });
    const tokens = takeLikeliest(await this.logitsOf(place, held, output));
    if (count === 1) return tokens;
    const [slots, positions] = [rows.slots.slice(-1), rows.positions.slice(-1).map((position) => position + 1)];
    const next = { ...ONE_ROW, slots, positions, tokens: Int32Array.from(tokens) };
    return [...tokens, ...(await this.guess(place, held, next, normalized(output, this.model.mtp.head), count - 1))];
  }

  /** Of one row of the block's output, up to a positive factor. */
  private logitsOf(place: HeadPlace, { on, layers: [, ownHead] }: Holding, output: Float32Array): Promise<RunOutput> {
    const ratio = ownHead ? undefined : this.ratio;
    const [holder, head] = ratio ? [place.head, this.model.layers[this.model.layers.length - 1]] : [on, ownHead];
    const input = ratio ? output.map((value, index) => value * ratio[index]) : output;
    return this.run(place, holder, [head], { ...ONE_ROW, input, topK: Math.min(1, holder.capabilities.maxTopK ?? 0) });
  }

  private async run(
    place: HeadPlace,
    on: RunningBackend,
    layers: readonly Layer[],
    rows: Omit<RunRequest, 'first' | 'last'>,
  ): Promise<RunOutput> {
    const request = { ...rows, first: layers[0].id, last: layers[layers.length - 1].id };
    const pieces: RunOutput[] = [];
    for (const piece of cutToSize(request, Math.min(this.session.maxRows, on.capabilities.maxRows), 1)) {
      pieces.push(await place.run(on, layers, piece));
    }
    return joinPieces(pieces);
  }
}
