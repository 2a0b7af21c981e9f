/**
 * The MTP block on a back end. It is loaded at the first draft, beside the output head, and follows when that moves.
 * Its cache is not carried along: the drafter fills it again.
 */
import {
  type Backend,
  obstacleTo,
  type RunOutput,
  type RunRequest,
  type SessionOptions,
} from '../../backend/backend.js';
import type { Mtp } from '../../model/families/ends.js';
import { bytesPerStep, weightsOf } from '../../model/layer.js';
import type { Model } from '../../model/model.js';
import type { Layer, RmsNormOp } from '../../model/ops.js';
import { residentBytes } from '../../placement/assign.js';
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
  /** `rows.outputs` is the last row alone. */
  read(rows: Rows, hidden: Float32Array): Promise<Guess>;
}

/** What follows the last row that the block has read. */
export interface Guess {
  readonly token: number;
  /** The block's output, before its norm. */
  readonly output: Float32Array;
}

const ONE_ROW: Rows = {
  slots: Int32Array.of(0),
  positions: Int32Array.of(0),
  tokens: Int32Array.of(0),
  outputs: Int32Array.of(0),
};

/** A head is a norm and a product. */
export function normOf(head: Layer): RmsNormOp {
  return head.ops[0] as RmsNormOp;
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

export class DraftLayers {
  private readonly ratio: Float32Array | undefined;
  /** Back ends that failed to load them once. Another try would cost the model's layers their place again. */
  private readonly unfit = new Set<string>();
  private held?: { readonly backend: Backend; readonly layers: readonly Layer[] };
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
      const on = this.fitsBeside(place) ? place.head : await place.cpu();
      const layers = await this.moveTo(on);
      return work({ loads: this.loads, read: (rows, hidden) => this.read(place, on, layers, rows, hidden) });
    });
  }

  /** Gives their memory back until the next draft. */
  async unload(): Promise<void> {
    if (this.held) await this.pipeline.besideHead(() => this.drop());
  }

  private fitsBeside({ head, freeBytes }: HeadPlace): boolean {
    const layers = layersToDraft(this.model);
    const bytes = layers.reduce((sum, layer) => sum + residentBytes(layer, this.session), 0);
    const runs = layers.every((layer) => !obstacleTo(layer, head.capabilities));
    return runs && bytes <= freeBytes && !this.unfit.has(head.backend.name);
  }

  private async drop(): Promise<void> {
    const { held } = this;
    this.held = undefined;
    // The holder may be dead, which is why they leave it.
    for (const { id } of held?.layers ?? []) await held?.backend.drop(id).catch(() => {});
  }

  /** Returns the layers that are loaded: the block, and its own head if that is needed or takes no memory. */
  private async moveTo({ backend, capabilities }: RunningBackend): Promise<readonly Layer[]> {
    if (this.held?.backend === backend) return this.held.layers;
    await this.drop();
    const { block, head } = this.model.mtp;
    const layers = capabilities.sharesWeights ? [block, head] : layersToDraft(this.model);
    this.unfit.add(backend.name);
    for (const layer of layers) await backend.load(layer);
    this.unfit.delete(backend.name);
    this.held = { backend, layers };
    this.loads++;
    return layers;
  }

  private async read(
    place: HeadPlace,
    on: RunningBackend,
    [block, ownHead]: readonly Layer[],
    rows: Rows,
    hidden: Float32Array,
  ): Promise<Guess> {
    const bestOn = ({ capabilities }: RunningBackend): number => Math.min(1, capabilities.maxBest ?? 0);
    if (ownHead && on.capabilities.returnsHidden) {
      const both = await this.run(place, on, [block, ownHead], {
        ...rows,
        input: hidden,
        best: bestOn(on),
        hiddenRows: 1,
      });
      return { token: takeLikeliest(both), output: both.hidden as Float32Array };
    }
    const { output } = await this.run(place, on, [block], { ...rows, input: hidden });
    const { layers } = this.model;
    const ratio = ownHead ? undefined : this.ratio;
    const [headOn, head] = ratio ? [place.head, layers[layers.length - 1]] : [on, ownHead];
    const input = ratio ? output.map((value, index) => value * ratio[index]) : output;
    return {
      token: takeLikeliest(await this.run(place, headOn, [head], { ...ONE_ROW, input, best: bestOn(headOn) })),
      output,
    };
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
