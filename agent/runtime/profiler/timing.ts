/** Times an open, empty back end on a few of the model's own layers of each kind. It takes seconds, not a full load. */
import { type LayerState, obstacleTo, type RunRequest, type SessionOptions } from '../../backend/backend.js';
import { PluginBackend } from '../../backend/plugin/plugin-backend.js';
import { noise } from '../../backend/self-test-layers.js';
import { withCacheFromSide } from '../../backend/side-input.js';
import {
  bytesPerStep,
  defineLayer,
  isHead,
  isRecurrent,
  isStateful,
  opStateBytes,
  sideWidthOf,
  weightBytes,
  weightsOf,
} from '../../model/layer.js';
import { type Layer, type Op, RESIDUAL } from '../../model/ops.js';
import { type BackendProfile, kindOf, type LayerCost } from '../../placement/profile.js';
import type { Mutex } from '../../util/mutex.js';
import { compilesSplits, type Instance } from '../backends.js';

export type Timings = Pick<BackendProfile, 'callMs' | 'rowMs' | 'stateMsPerMb' | 'layers'>;

/** Enough weights to overflow the caches, as a whole model does. */
const TIMED_BYTES = 64e6;
const MOST_LAYERS = 6;
const DEPTH = 512;
const SHORT_CHUNK = 32;
const MOST_REPEATS = 12;
const BUDGET_MS = 120;
/** For a back end that would have to compile a graph just to be asked. */
const ASSUMED_BOUNDARY = { callMs: 0.5, rowMs: 0.01 };

export function timingSession(session: SessionOptions): SessionOptions {
  return { ...session, slots: 1, context: Math.min(session.context, Math.max(DEPTH + 1, session.maxRows)) };
}

function storedBytesOf(layer: Layer): number {
  return weightsOf(layer).reduce((sum, weight) => sum + weightBytes(weight), 0);
}

/** An embedding or an output head. A prompt costs next to nothing there. */
function isEnd(layer: Layer): boolean {
  return layer.inputWidth === 0 || isHead(layer);
}

/** The first rows of an embedding or a head stand for all of them. */
function shortened(layer: Layer): Layer {
  if (!isEnd(layer) || storedBytesOf(layer) <= TIMED_BYTES) return layer;
  const ops = layer.ops.map((op): Op => {
    if (!('weight' in op) || (op.op === 'matmul' && !isHead(layer))) return op;
    const [range] = op.weight.ranges;
    const rows = Math.min(range.rows, 256 * Math.ceil((op.weight.rows * TIMED_BYTES) / weightBytes(op.weight) / 256));
    const bias = op.op === 'matmul' && op.bias ? { bias: op.bias.slice(0, rows) } : {};
    return { ...op, ...bias, weight: { ...op.weight, rows, ranges: [{ ...range, rows }] } };
  });
  return defineLayer(layer.id, layer.name, layer.inputWidth, ops);
}

function emptyCache(layer: Layer, length: number): LayerState {
  const attention = layer.ops.filter(({ op }) => op === 'attention');
  return {
    length,
    ops: attention.map((op) => ({ elementType: 'f16', bytes: new Uint8Array(opStateBytes(op, length)) })),
  };
}

class Timer {
  private boundary = ASSUMED_BOUNDARY;
  private readonly state = { ms: 0, megabytes: 0 };
  private readonly maxRows: number;

  constructor(
    private readonly on: Instance,
    private readonly session: SessionOptions,
    private readonly lock: Mutex,
  ) {
    this.maxRows = Math.min(session.maxRows, session.context, on.capabilities.maxRows);
  }

  async measure(layers: readonly Layer[]): Promise<Timings> {
    await this.measureBoundary(layers[1].inputWidth);
    const costs: Record<string, LayerCost> = {};
    for (const layer of layers.filter((each) => !obstacleTo(each, this.on.capabilities))) {
      const kind = kindOf(layer);
      costs[kind] ??= await this.measureKind(layers.filter((each) => kindOf(each) === kind));
    }
    const { ms, megabytes } = this.state;
    return { ...this.boundary, stateMsPerMb: megabytes > 0 ? ms / megabytes : 0, layers: costs };
  }

  /** A layer that does next to nothing leaves the call and the transfer. Rows cross twice, in and out. */
  private async measureBoundary(width: number): Promise<void> {
    const gain = new Float32Array(width).fill(1);
    const idle = defineLayer(0, 'idle', width, [
      { op: 'norm', kind: 'rms', input: RESIDUAL, output: RESIDUAL, size: width, gain, epsilon: 1 },
    ]);
    if (compilesSplits(this.on) || obstacleTo(idle, this.on.capabilities)) return;
    await this.on.backend.load(idle);
    const [callMs, chunkMs] = [await this.time([idle], 1), await this.time([idle], this.maxRows)];
    this.boundary = { callMs, rowMs: (2 * Math.max(0, chunkMs - callMs)) / this.maxRows };
    await this.on.backend.drop(idle.id);
  }

  private async measureKind(alike: readonly Layer[]): Promise<LayerCost> {
    const { backend } = this.on;
    const most = compilesSplits(this.on) ? 1 : Math.min(MOST_LAYERS, TIMED_BYTES / storedBytesOf(alike[0]));
    const split = alike
      .slice(0, Math.max(1, most))
      .map((layer, id) => ({ ...withCacheFromSide(shortened(layer), 0), id }));
    const startedAt = performance.now();
    for (const layer of split) await backend.load(layer);
    // A layer may have no matrix at all.
    const scaleBy = (bytesOf: (layer: Layer) => number): number => bytesOf(alike[0]) / bytesOf(split[0]) || 1;
    const loadMs = (performance.now() - startedAt) * scaleBy(storedBytesOf);
    const facts = backend instanceof PluginBackend ? backend.layerFacts(0) : {};

    const perLayer = scaleBy(bytesPerStep) / split.length;
    const decodeMs = await this.computeMs(split, 1);
    const cost = {
      decodeMs: decodeMs * perLayer,
      prefillMs: isEnd(split[0]) ? 0 : (await this.prefillMs(split)) * perLayer,
      depthMs: (await this.depthMs(split, decodeMs)) * perLayer,
      loadMs: loadMs / split.length,
      vtcmOverflowBytes: facts.vtcm_overflow_bytes ?? 0,
    };
    for (const { id } of split) await backend.drop(id);
    return cost;
  }

  /** A whole chunk only where it is quick, or where a short one would be padded. */
  private async prefillMs(split: readonly Layer[]): Promise<number> {
    if (!compilesSplits(this.on) && this.maxRows > SHORT_CHUNK) {
      const shortMs = await this.computeMs(split, SHORT_CHUNK);
      if ((shortMs * this.maxRows) / SHORT_CHUNK > BUDGET_MS) return shortMs / SHORT_CHUNK;
    }
    return (await this.computeMs(split, this.maxRows)) / this.maxRows;
  }

  private async depthMs(split: readonly Layer[], shallowMs: number): Promise<number> {
    const depth = this.session.context - 1;
    if (depth < 1 || isRecurrent(split[0]) || !isStateful(split[0])) return 0;
    for (const layer of split) {
      const state = emptyCache(layer, depth);
      const startedAt = performance.now();
      await this.on.backend.restore(layer.id, 0, state);
      this.state.ms += performance.now() - startedAt;
      this.state.megabytes += state.ops.reduce((sum, { bytes }) => sum + bytes.length, 0) / 1e6;
    }
    return Math.max(0, (await this.computeMs(split, 1, depth)) - shallowMs) / depth;
  }

  private async computeMs(split: readonly Layer[], rows: number, position = 0): Promise<number> {
    const ms = await this.time(split, rows, position);
    return Math.max(ms - this.boundary.callMs, ms / 100);
  }

  /** The quickest of several runs, as whatever else happens on the board can only add time. */
  private async time(split: readonly Layer[], rows: number, position = 0): Promise<number> {
    const request: RunRequest = {
      first: 0,
      last: split.length - 1,
      slots: new Int32Array(rows),
      positions: Int32Array.from({ length: rows }, (_, row) => position + row),
      tokens: new Int32Array(rows),
      input: noise(rows * split[0].inputWidth, rows),
      side: noise(rows * sideWidthOf(split), rows),
      outputs: Int32Array.of(rows - 1),
    };
    // A driver may compile at this one, so answers go on beside it.
    await this.on.backend.run(request);
    return this.lock.take(async () => {
      const times: number[] = [];
      const end = performance.now() + BUDGET_MS;
      do {
        const startedAt = performance.now();
        await this.on.backend.run(request);
        times.push(performance.now() - startedAt);
      } while (times.length < MOST_REPEATS && performance.now() < end);
      return Math.min(...times);
    });
  }
}

export function timeLayers(
  on: Instance,
  session: SessionOptions,
  layers: readonly Layer[],
  lock: Mutex,
): Promise<Timings> {
  return new Timer(on, session, lock).measure(layers);
}
