/** A layer on the device: its buffers, its state, and the launches that run it. */
import type { RunRequest, SessionOptions } from '../../agent/backend/backend.js';
import { HexlingError } from '../../agent/errors.js';
import { isHead, isRowWise, outputWidth } from '../../agent/model/layer.js';
import { type AttentionOp, type Layer, RESIDUAL, type SharedAttentionOp, type Weight } from '../../agent/model/ops.js';
import { type Stage, stagesOf } from './fusion.js';
import type { Gpu } from './gpu.js';
import { loadActivation } from './ops/activation.js';
import { loadAdd } from './ops/add.js';
import { loadAttention } from './ops/attention.js';
import { loadConv } from './ops/conv.js';
import { loadDelta } from './ops/delta.js';
import { loadEmbed } from './ops/embed.js';
import { loadGlu } from './ops/glu.js';
import { type Cache, KvCache, passingCache } from './ops/kv-cache.js';
import { loadMatmul } from './ops/matmul.js';
import { loadNorm } from './ops/norm.js';
import type { Encode, Loading, State } from './ops/op.js';
import { quantize } from './ops/quantize.js';
import { loadRope, turnsName, turnsOf } from './ops/rope.js';
import { columnsOf, loadSide, sideName } from './ops/side.js';
import { reserveTopK } from './ops/top-k.js';
import type { Scratch } from './scratch.js';
import type { Step } from './step.js';
import type { Variant } from './variants.js';
import type { Matrices, Part } from './weights/matrices.js';

/** The scratch buffer for the rows that are to be returned, once they are gathered. */
export const RETURNED = 'returned rows';

/** What all layers of a session share. */
export interface Shared {
  readonly gpu: Gpu;
  readonly scratch: Scratch;
  readonly matrices: Matrices;
  readonly session: SessionOptions;
  readonly variant: Variant;
  readonly layers: ReadonlyMap<number, LoadedLayer>;
}

/** What the host writes to a scratch buffer before each run. */
export type Feed = (request: RunRequest) => Float32Array;

export class LoadedLayer implements Loading {
  readonly gpu: Gpu;
  readonly scratch: Scratch;
  readonly session: SessionOptions;
  readonly variant: Variant;
  readonly rows: number;
  /** One for each stateful op, in order. */
  readonly states: State[] = [];
  /** By scratch buffer. */
  readonly feeds = new Map<string, Feed>();
  private readonly encoders: Encode[] = [];
  private readonly buffers: GPUBuffer[] = [];
  private readonly weights: Weight[] = [];
  private ownCache?: KvCache;

  constructor(
    readonly layer: Layer,
    private readonly shared: Shared,
  ) {
    ({ gpu: this.gpu, scratch: this.scratch, session: this.session, variant: this.variant } = shared);
    const { maxRows, maxOutputs } = this.session;
    // Logits are wide, so a head runs on as many rows at a time as one binding holds.
    const fitting = Math.floor(this.gpu.bindingBytes / 4 / Math.max(...Object.values(layer.widths)));
    this.rows = isHead(layer) ? Math.max(1, Math.min(maxRows, maxOutputs, fitting)) : maxRows;
  }

  /** Call `release` if this fails. */
  async load(): Promise<void> {
    const { layer, scratch, rows } = this;
    for (const [name, width] of Object.entries(layer.widths)) scratch.reserve(name, 4 * rows * width);
    scratch.reserve(RESIDUAL, 4 * this.session.maxRows * layer.inputWidth);
    scratch.reserve(RETURNED, 4 * rows * (isRowWise(layer) ? (layer.widths[RESIDUAL] ?? 0) : outputWidth(layer)));
    if (isHead(layer)) reserveTopK(this, outputWidth(layer));
    for (const op of layer.ops) {
      if (op.op === 'rope') this.feeds.set(turnsName(op), (request) => turnsOf(op, request));
      if (op.op === 'side') this.feeds.set(sideName(op), (request) => columnsOf(op, request));
    }
    for (const stage of stagesOf(layer.ops, this.session)) this.encoders.push(await this.loadStage(stage));
    await this.gpu.finish();
  }

  encode(step: Step): void {
    for (const encode of this.encoders) encode(step);
  }

  release(): void {
    for (const buffer of this.buffers.splice(0)) this.gpu.free(buffer);
    for (const weight of this.weights.splice(0)) this.shared.matrices.release(weight);
  }

  allocate(bytes: number, what: string): GPUBuffer {
    const buffer = this.gpu.allocate(bytes, what);
    this.buffers.push(buffer);
    return buffer;
  }

  vector(values?: Float32Array): GPUBuffer {
    if (!values) return this.scratch.get('no vector');
    const buffer = this.allocate(values.byteLength, 'a vector');
    this.gpu.write(buffer, 0, values);
    return buffer;
  }

  matrix(weight: Weight): Promise<readonly Part[]> {
    this.weights.push(weight);
    return this.shared.matrices.acquire(weight);
  }

  private async loadStage({ op, stack, headOps, quantizes, quantizesFirst }: Stage): Promise<Encode> {
    switch (op.op) {
      case 'embed':
        return loadEmbed(op, this);
      case 'side':
        return loadSide(op, this);
      case 'norm':
        return loadNorm(op, this, quantizes);
      case 'matmul':
        if (quantizesFirst) this.encoders.push(quantize(op.input, op.weight.columns));
        return loadMatmul(stack, this);
      case 'rope':
        return loadRope(op, this);
      case 'attention':
        return loadAttention(op, headOps, this.cacheFor(op), this, quantizes);
      case 'glu':
        return loadGlu(op, this, quantizes);
      case 'activation':
        return loadActivation(op, this, quantizes);
      case 'add':
        return loadAdd(op, this, quantizes);
      case 'conv':
      case 'delta': {
        const { encode, state } = op.op === 'conv' ? loadConv(op, this) : loadDelta(op, this);
        this.states.push(state);
        return encode;
      }
    }
  }

  private cacheFor(op: AttentionOp): Cache {
    if (op.cache === 'none') return passingCache(op, this);
    // Looked up for each step, as the owner may be loaded later, or again.
    if (op.cache === 'shared') return { banks: () => this.cacheOfLayer(op).banks() };
    const cache = new KvCache(op, this);
    this.states.push(cache);
    if (op.cache === 'own') this.ownCache = cache;
    return cache;
  }

  private cacheOfLayer(op: SharedAttentionOp): KvCache {
    const cache = this.shared.layers.get(op.layer)?.ownCache;
    if (cache?.suits(op)) return cache;
    const what = `layer ${this.layer.name} shares the cache of the layer with id ${op.layer}`;
    throw new HexlingError(
      'internal',
      `${what}, which is not loaded here or has another shape; place the two together`,
    );
  }
}
