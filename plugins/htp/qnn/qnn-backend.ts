/** The back end: loading a layer only records it and makes its state, and a run finds the graph for its split. */
import { access, constants, mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import type { LayerState, PowerMode, RunRequest, RunResult } from '../../../agent/backend/backend.js';
import { obstacleTo } from '../../../agent/backend/backend.js';
import type { Finding } from '../../../agent/backend/finding.js';
import type { LayerPeaks } from '../../../agent/backend/peaks.js';
import { stepBytes } from '../../../agent/backend/plugin/deadline.js';
import type { Handshake, PluginSession } from '../../../agent/backend/plugin/messages.js';
import type { Busy, ServedBackend } from '../../../agent/backend/plugin/serve.js';
import { HexlingError } from '../../../agent/errors.js';
import { cacheOwnerOf, outputWidth, runsWhole, sharesCache } from '../../../agent/model/layer.js';
import type { Layer } from '../../../agent/model/ops.js';
import { WEIGHT_TYPE_NAMES } from '../../../agent/model/weight-types.js';
import { Compiler } from './compiler.js';
import { CpuDetour } from './cpu-detour.js';
import { describeNpu, type Survey, survey } from './device.js';
import { Generation } from './generation.js';
import type { OwnerOf } from './graph/attention.js';
import { everyGraph } from './graph/every-graph.js';
import { COMPILE_COPIES, COMPILER_BYTES, piecesOf } from './graph/pieces.js';
import { type RangedLayer, withFixedRanges, withFloatRanges } from './graph/ranges.js';
import { CHUNK_ROWS, decodes } from './graph/shapes.js';
import { stagesOf } from './graph/stages.js';
import { GraphCache } from './graph-cache.js';
import { type HeldLayer, HeldState } from './held-state.js';
import { type Limits, readLimits } from './limits.js';
import { peaksOnNoise } from './noise-peaks.js';
import type { Memory } from './ort/memory.js';
import type { Provider } from './ort/provider.js';
import { ResidentGraphs } from './resident-graphs.js';
import { openMemory } from './shared-memory.js';
import { chunksOf, type Span } from './spans.js';
import { StagedPass } from './staged-pass.js';

/**
 * What one process can map on the DSP for certain. It has 32-bit addresses, and Linux aligns a buffer to its size rounded
 * up to a power of two, which can double it. QNN chooses the sizes.
 */
const ADDRESSABLE_BYTES = 2e9;
const SUPPORT = {
  // biome-ignore format: an op's forms follow it
  ops: [
    'norm', 'layer norm', 'gainless norm', 'biased norm',
    'matmul', 'rope', 'multi-axis rope', 'temperature rope',
    'attention', 'window attention', 'shared attention', 'unmasked attention',
    'glu', 'linear glu', 'activation', 'gelu', 'tanh',
    'add', 'side', 'conv', 'linear conv',
  ],
  weightTypes: WEIGHT_TYPE_NAMES,
} as const;

/** A split's weights are in its graph for a chunk, and again in its graph for a row. */
const WEIGHT_COPIES = 2;
const MAX_SLOTS = 64;
/** A step that is redone reads its weights from the file. When that is the rule, the layers are better off on the CPU. */
const MOST_REDONE_IN_A_ROW = 8;

interface Loaded extends HeldLayer {
  /** Of the graphs that start with this layer. */
  redoneInARow: number;
}

interface Opened {
  readonly session: PluginSession;
  readonly limits: Limits;
  readonly provider: Provider;
  readonly compiler: Compiler;
  readonly memory: Memory;
  readonly graphs: ResidentGraphs;
  readonly generation: Generation;
  readonly detour: CpuDetour;
  readonly staged: StagedPass;
}

export class QnnBackend implements ServedBackend {
  readonly name = 'qnn';
  private readonly layers = new Map<number, Loaded>();
  /** By layer id, as the agent has calibrated them. */
  private readonly peaks = new Map<number, LayerPeaks>();
  private readonly counters = { runs: 0, ops: 0, executions: 0, first_rows: 0, redone: 0, redone_layer: 0 };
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
    const generation = new Generation(npu.hexagon);
    const memory = await openMemory(provider, compiler, generation.arithmetic());
    provider.setPower('balanced');
    const find = (id: number) => this.loaded(id);
    const graphs = new ResidentGraphs(session, provider, compiler, memory, generation, find);
    const detour = new CpuDetour(session, this.busy, find);
    const staged = new StagedPass(session, memory, graphs, generation);
    this.state = { session, limits, provider, compiler, memory, graphs, generation, detour, staged };
    return {
      ...SUPPORT,
      name: this.name,
      device: describeNpu(npu),
      unit: 'npu',
      emulated: npu.emulated,
      memoryBytes: ADDRESSABLE_BYTES / WEIGHT_COPIES,
      maxRows: Math.max(CHUNK_ROWS, session.maxRows),
      maxSlots: MAX_SLOTS,
      facts: {
        hexagon: npu.hexagon,
        shared_memory: Number(memory.shared),
        compiles_splits: 1,
        value_bits: 16,
        needs_peaks: Number(!generation.hasFloats),
        weight_copies: WEIGHT_COPIES,
        ...generation.widenings,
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
    const { session, memory, generation } = this.opened;
    const ranged = await this.withRanges(layer, (id) => this.loaded(id).layer);
    const held = new HeldState(ranged, generation.cacheType, session, memory);
    this.layers.set(layer.id, { layer: ranged, held, redoneInARow: 0 });
  }

  async setPeaks(all: readonly LayerPeaks[]): Promise<void> {
    for (const peaks of all) this.peaks.set(peaks.layerId, peaks);
  }

  async drop(layerId: number): Promise<void> {
    const { held } = this.loaded(layerId);
    this.opened.graphs.forget(layerId);
    held.cache.release();
    this.layers.delete(layerId);
  }

  async prepare(layers: readonly Layer[], bytesPerSecond: number): Promise<void> {
    const { compiler, session, limits, generation } = this.opened;
    const ranged: RangedLayer[] = [];
    const ownerOf = (id: number) => ranged.find((layer) => layer.id === id) ?? this.loaded(id).layer;
    for (const layer of layers) ranged.push(await this.withRanges(layer, ownerOf));
    const pieces = piecesOf(ranged, limits.compilerBytes, bytesPerSecond);
    await compiler.prepare(pieces.flatMap((piece) => everyGraph(piece, session, generation, ownerOf)));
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
    for (const { held } of this.layers.values()) held.copy(from, to, length);
  }

  async save(layerId: number, slot: number, length: number): Promise<LayerState> {
    return this.loaded(layerId).held.save(slot, length);
  }

  async restore(layerId: number, slot: number, state: LayerState): Promise<void> {
    this.loaded(layerId).held.restore(slot, state);
  }

  async setPower(mode: PowerMode): Promise<void> {
    this.opened.provider.setPower(mode);
  }

  async close(): Promise<void> {
    for (const id of [...this.layers.keys()]) await this.drop(id);
    if (this.temporaryCache) await rm(this.temporaryCache, { recursive: true, force: true });
  }

  private async withRanges(layer: Layer, ownerOf: OwnerOf): Promise<RangedLayer> {
    const { generation, session } = this.opened;
    if (generation.hasFloats) return withFloatRanges(layer);
    const [known, ownerId] = [this.peaks.get(layer.id), cacheOwnerOf(layer)];
    if (known) return withFixedRanges(layer, known);
    return withFixedRanges(
      layer,
      await peaksOnNoise(session, layer, ownerId === undefined ? undefined : ownerOf(ownerId)),
    );
  }

  /** A decoder's graph sees one slot's state, so each sequence in the request is an execution. */
  private async runPiece(layers: readonly RangedLayer[], request: RunRequest): Promise<Float32Array> {
    const { session, graphs, detour, staged } = this.opened;
    const width = outputWidth(layers[layers.length - 1]);
    const output = new Float32Array(request.outputs.length * width);
    const stops = layers.map(({ id }) => this.loaded(id));
    // A decoder's peaks are those of all rows but the first.
    const firstApart = decodes(layers) && this.peaks.has(layers[0].id);
    const stages = stagesOf(layers[0], session, request.slots.length);
    const spans = layers.some(runsWhole)
      ? chunksOf(request, stages !== undefined, false, Infinity)
      : chunksOf(request, decodes(layers), firstApart);
    // A shared cache already holds these rows.
    const depthOf = ({ positions }: Span) => positions[0] + (layers.some(sharesCache) ? positions.length : 0);
    // One context length for all, or sequences of different lengths would swap graphs at every step.
    const depth = Math.max(...spans.map(depthOf));
    let done = 0;
    for (const span of spans) {
      const rows = output.subarray(done * width);
      done += span.outputs.length;
      if (firstApart && span.positions[0] === 0) this.counters.first_rows++;
      else {
        const clipped = stages
          ? await staged.run(stages, span, rows)
          : (await graphs.obtain(layers, span.positions.length, depth)).run(span, rows);
        this.countExecution(stops[0], clipped);
        if (!clipped) continue;
      }
      rows.set(await detour.run(stops, span, request.bytesPerSecond ?? 0));
    }
    return output;
  }

  private countExecution(first: Loaded, clipped?: Layer): void {
    this.counters.executions++;
    first.redoneInARow = clipped ? first.redoneInARow + 1 : 0;
    if (!clipped) return;
    this.counters.redone++;
    this.counters.redone_layer = clipped.id;
    if (first.redoneInARow <= MOST_REDONE_IN_A_ROW) return;
    const message = `the values of layer ${clipped.name} leave their range at every step; place it elsewhere`;
    throw new HexlingError('backend_failed', message);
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

  private loaded(id: number): Loaded {
    const entry = this.layers.get(id);
    if (!entry) throw new HexlingError('internal', `no layer with id ${id} is loaded; please report this`);
    return entry;
  }
}
