/** The back end: loading a layer only records it and makes its KV cache, and a run finds the graph for its split. */
import { access, constants, mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import type { LayerState, PowerMode, RunRequest, RunResult } from '../../../agent/backend/backend.js';
import { obstacleTo } from '../../../agent/backend/backend.js';
import type { Finding } from '../../../agent/backend/finding.js';
import { stepBytes } from '../../../agent/backend/plugin/deadline.js';
import type { Handshake, PluginSession } from '../../../agent/backend/plugin/messages.js';
import type { Busy, ServedBackend } from '../../../agent/backend/plugin/serve.js';
import { HexlingError } from '../../../agent/errors.js';
import { outputWidth } from '../../../agent/model/layer.js';
import type { Layer } from '../../../agent/model/ops.js';
import { Compiler } from './compiler.js';
import { describeNpu, type Survey, survey } from './device.js';
import { COMPILE_COPIES, COMPILER_BYTES, piecesOf } from './graph/pieces.js';
import { CHUNK_ROWS, everyShape } from './graph/shapes.js';
import { SplitGraph } from './graph/split-graph.js';
import { GraphCache } from './graph-cache.js';
import { KvCache } from './kv-cache.js';
import { type Limits, readLimits } from './limits.js';
import type { Span } from './loaded-graph.js';
import type { Memory } from './ort/memory.js';
import type { Provider } from './ort/provider.js';
import { ResidentGraphs } from './resident-graphs.js';
import { openMemory } from './shared-memory.js';

/**
 * What one process can map on the DSP for certain. It has 32-bit addresses, and Linux aligns a buffer to its size rounded
 * up to a power of two, which can double it. QNN chooses the sizes.
 */
const ADDRESSABLE_BYTES = 2e9;
const SUPPORT = {
  ops: ['norm', 'matmul', 'rope', 'attention', 'glu', 'gainless norm'],
  weightTypes: ['Q4_0', 'Q8_0'],
} as const;

/** A split's weights are in its graph for a chunk, and again in its graph for a row. */
const WEIGHT_COPIES = 2;
const MAX_SLOTS = 64;

interface Opened {
  readonly session: PluginSession;
  readonly limits: Limits;
  readonly provider: Provider;
  readonly compiler: Compiler;
  readonly memory: Memory;
  readonly graphs: ResidentGraphs;
}

function spansOf({ slots, positions, input, outputs }: RunRequest): Span[] {
  const width = input.length / slots.length;
  const starts = [...slots.keys()].filter((row) => slots[row] !== slots[row - 1]);
  return starts.map((start, index) => {
    const end = starts[index + 1] ?? slots.length;
    return {
      slot: slots[start],
      positions: positions.subarray(start, end),
      input: input.subarray(start * width, end * width),
      outputs: outputs.filter((row) => row >= start && row < end).map((row) => row - start),
    };
  });
}

export class QnnBackend implements ServedBackend {
  readonly name = 'qnn';
  private readonly layers = new Map<number, { layer: Layer; cache: KvCache }>();
  private readonly counters = { runs: 0, ops: 0, executions: 0 };
  private surveyed?: Promise<Survey>;
  private state?: Opened;
  private temporaryCache?: string;

  constructor(private readonly busy: Busy) {}

  async diagnose(): Promise<Finding[]> {
    return (await this.survey()).findings;
  }

  async open(session: PluginSession): Promise<Handshake> {
    const { findings, found } = await this.survey();
    if (!found) {
      const { detail, remedy } = findings[findings.length - 1];
      throw new HexlingError('unavailable', `${detail}; ${remedy}`);
    }
    const { provider, npu } = found;
    const limits = readLimits();
    const cache = new GraphCache(await this.cacheFolder(session.cacheFolder), limits.cacheBytes);
    const compiler = new Compiler(provider, npu, cache, this.busy);
    const memory = await openMemory(provider, compiler);
    provider.setPower('balanced');
    const graphs = new ResidentGraphs(session, provider, compiler, memory);
    this.state = { session, limits, provider, compiler, memory, graphs };
    return {
      ...SUPPORT,
      name: this.name,
      device: describeNpu(npu),
      unit: 'npu',
      emulated: npu.emulated,
      memoryBytes: ADDRESSABLE_BYTES / WEIGHT_COPIES,
      maxRows: CHUNK_ROWS,
      maxSlots: MAX_SLOTS,
      facts: {
        hexagon: npu.hexagon,
        shared_memory: Number(memory.shared),
        compiles_splits: 1,
        weight_copies: WEIGHT_COPIES,
        compile_base_bytes: COMPILER_BYTES,
        compile_copies: COMPILE_COPIES,
        compile_limit_bytes: limits.compilerBytes,
      },
    };
  }

  async load(layer: Layer): Promise<void> {
    const obstacle = obstacleTo(layer, SUPPORT);
    if (obstacle) throw new HexlingError('unsupported_model', `layer ${layer.name}: ${obstacle}; place it elsewhere`);
    if (this.layers.has(layer.id)) await this.drop(layer.id);
    this.layers.set(layer.id, { layer, cache: new KvCache(layer, this.opened.session, this.opened.memory) });
  }

  async drop(layerId: number): Promise<void> {
    const { cache } = this.loaded(layerId);
    this.opened.graphs.forget(layerId);
    cache.release();
    this.layers.delete(layerId);
  }

  async prepare(layers: readonly Layer[], bytesPerSecond: number): Promise<void> {
    const { compiler, session, limits } = this.opened;
    const graphsOf = (piece: readonly Layer[]) => everyShape(piece, session).map((each) => new SplitGraph(piece, each));
    await compiler.prepare(piecesOf(layers, limits.compilerBytes, bytesPerSecond).flatMap(graphsOf));
  }

  async run(request: RunRequest): Promise<RunResult> {
    const { first, last, slots, bytesPerSecond = 0 } = request;
    const layers = Array.from({ length: last - first + 1 }, (_, index) => this.loaded(first + index).layer);
    const everyRow = Int32Array.from(slots.keys());
    let values = request.input;
    for (const piece of piecesOf(layers, this.opened.limits.compilerBytes, bytesPerSecond)) {
      const startedAt = performance.now();
      const outputs = piece[piece.length - 1].id === last ? request.outputs : everyRow;
      values = await this.runPiece(piece, { ...request, input: values, outputs });
      const dueMs = bytesPerSecond > 0 ? (1000 * stepBytes(piece, request)) / bytesPerSecond : 0;
      const earlyMs = startedAt + dueMs - performance.now();
      if (earlyMs > 0) await sleep(earlyMs);
    }
    this.counters.runs++;
    this.counters.ops += layers.reduce((sum, { ops }) => sum + ops.length, 0);
    const { compiler, memory, graphs } = this.opened;
    return {
      output: values,
      counters: {
        ...this.counters,
        ...compiler.counters,
        ...memory.counters,
        graphs: graphs.count,
        graph_load_ms: graphs.loadMs,
      },
    };
  }

  async copy(from: number, to: number, length: number): Promise<void> {
    for (const { cache } of this.layers.values()) cache.copy(from, to, length);
  }

  async save(layerId: number, slot: number, length: number): Promise<LayerState> {
    return this.loaded(layerId).cache.save(slot, length);
  }

  async restore(layerId: number, slot: number, state: LayerState): Promise<void> {
    this.loaded(layerId).cache.restore(slot, state);
  }

  async setPower(mode: PowerMode): Promise<void> {
    this.opened.provider.setPower(mode);
  }

  async close(): Promise<void> {
    for (const id of [...this.layers.keys()]) await this.drop(id);
    if (this.temporaryCache) await rm(this.temporaryCache, { recursive: true, force: true });
  }

  /** A graph sees one slot's cache, so each sequence in the request is an execution. */
  private async runPiece(layers: readonly Layer[], request: RunRequest): Promise<Float32Array> {
    const width = outputWidth(layers[layers.length - 1]);
    const output = new Float32Array(request.outputs.length * width);
    const cache = layers.flatMap(({ id }) => this.loaded(id).cache.parts);
    const spans = spansOf(request);
    // One context length for all, or sequences of different lengths would swap graphs at every step.
    const position = Math.max(...spans.map(({ positions }) => positions[0]));
    let done = 0;
    for (const span of spans) {
      const graph = await this.opened.graphs.obtain(layers, cache, span.positions.length, position);
      graph.run(span, output.subarray(done * width));
      done += span.outputs.length;
      this.counters.executions++;
    }
    return output;
  }

  /** QNN hands a compiled graph over only as a file, so without a cache one lasts as long as this process. */
  private async cacheFolder(given: string): Promise<string> {
    try {
      await access(given, constants.W_OK);
      return given;
    } catch {
      this.temporaryCache = await mkdtemp(join(tmpdir(), 'hexling-qnn-'));
      return this.temporaryCache;
    }
  }

  private survey(): Promise<Survey> {
    this.surveyed ??= survey();
    return this.surveyed;
  }

  private get opened(): Opened {
    if (!this.state) throw new HexlingError('internal', 'qnn is not open; please report this');
    return this.state;
  }

  private loaded(id: number): { layer: Layer; cache: KvCache } {
    const entry = this.layers.get(id);
    if (!entry) throw new HexlingError('internal', `no layer with id ${id} is loaded; please report this`);
    return entry;
  }
}
