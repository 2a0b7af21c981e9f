/** A back end in a process of its own. Every reply is checked against what was asked. */
import { mkdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { liveness } from '../../device/liveness.js';
import { HexlingError } from '../../errors.js';
import { hashFile } from '../../model/hub/digest.js';
import { isStatefulOp, opStateBytes, outputWidth, savedBytes } from '../../model/layer.js';
import type { Layer } from '../../model/ops.js';
import { stateFolderAround } from '../../store/state-folder.js';
import {
  asHeldBy,
  type Backend,
  type LayerState,
  type PowerMode,
  type RunRequest,
  type RunResult,
  type SessionOptions,
} from '../backend.js';
import { BackendFault } from '../fault.js';
import type { Finding } from '../finding.js';
import { splitName } from '../names.js';
import type { LayerPeaks } from '../peaks.js';
import { CALL_MS, COMPILE_MS, EMULATION_FACTOR, loadMs, pacedMs, runMs, stateMs } from './deadline.js';
import { findPlugin } from './discovery.js';
import * as messages from './messages.js';
import { PluginProcess } from './process.js';

export interface PluginOptions {
  /** Where to look, in place of the usual folders. */
  readonly folders?: readonly string[];
  /** In place of looking. */
  readonly executable?: string;
  /** A command that runs the executable, such as an emulator or a checker. */
  readonly launcher?: readonly string[];
  /** Added to the agent's environment. */
  readonly env?: NodeJS.ProcessEnv;
  /** Each kind of plugin gets a folder of its own in this one. */
  readonly cacheFolder?: string;
  /** Multiplies every deadline; HEXLING_DEADLINE_SCALE by default. */
  readonly deadlineScale?: number;
  /** The deadline of every `run`, in place of one that follows from the work. */
  readonly runDeadlineMs?: number;
}

export interface PluginCapabilities extends messages.Handshake {
  /** SHA-256 of the executable. */
  readonly binaryHash: string;
}

/** When memory runs out the kernel should take a plugin, which costs a replay, before it takes the agent. */
const OOM_SCORE_ADJUSTMENT = '500';

function deadlineScaleFromEnvironment(): number {
  const given = process.env.HEXLING_DEADLINE_SCALE || '1';
  if (Number(given) > 0 && Number.isFinite(Number(given))) return Number(given);
  throw new HexlingError('usage', `HEXLING_DEADLINE_SCALE is "${given}"; give a number above 0, such as 4`);
}

export class PluginBackend implements Backend {
  private process?: PluginProcess;
  private binaryHash = '';
  private scale: number;
  private closed = false;
  private able: Pick<messages.Handshake, 'ops' | 'facts'> = { ops: [], facts: {} };
  private readonly layers = new Map<number, { layer: Layer; facts: messages.Figures }>();
  /** Kinds of run that have been seen since the last load. A driver may compile at the first of each. */
  private readonly warm = new Set<string>();

  constructor(
    readonly name: string,
    private readonly options: PluginOptions = {},
  ) {
    this.scale = options.deadlineScale ?? deadlineScaleFromEnvironment();
  }

  get pid(): number | undefined {
    return this.process?.pid;
  }

  /** The end of what the plugin has printed. */
  get output(): string {
    return this.process?.output ?? '';
  }

  /** What the plugin reported when it loaded the layer, such as `vtcm_overflow_bytes`. */
  layerFacts(layerId: number): messages.Figures {
    return this.loaded(layerId).facts;
  }

  /** What the plugin finds on this machine. Needs no `open`. */
  async diagnose(): Promise<Finding[]> {
    await this.start();
    return [...(await this.call(messages.DIAGNOSE, undefined, COMPILE_MS))];
  }

  async open(options: SessionOptions): Promise<PluginCapabilities> {
    await this.start();
    const { binaryHash } = this;
    const session = { ...options, index: splitName(this.name).session, cacheFolder: await this.cache(), binaryHash };
    const handshake = await this.call(messages.OPEN, session, COMPILE_MS);
    if (handshake.maxRows === 0) throw this.running().fail('malformed_frame', 'claims to take no rows');
    this.able = handshake;
    if (handshake.emulated) this.scale *= EMULATION_FACTOR;
    return { ...handshake, binaryHash };
  }

  async load(given: Layer): Promise<void> {
    const layer = asHeldBy(this.able, given);
    this.layers.set(layer.id, { layer, facts: await this.call(messages.LOAD, layer, loadMs(layer)) });
    this.warm.clear();
  }

  /** Has a plugin that compiles whole splits do so now, and not in a run. The layers need not be loaded. */
  async prepare(given: readonly Layer[], bytesPerSecond = 0): Promise<void> {
    if (this.able.facts.compiles_splits !== 1) return;
    const layers = given.map((layer) => asHeldBy(this.able, layer));
    const ms = layers.reduce((sum, layer) => sum + loadMs(layer), 0);
    await this.call(messages.PREPARE, { bytesPerSecond: Math.ceil(bytesPerSecond), layers }, ms);
  }

  /** For a plugin with the fact `needs_peaks`, before it prepares or loads those layers. */
  async setPeaks(peaks: readonly LayerPeaks[]): Promise<void> {
    await this.call(messages.SET_PEAKS, peaks, CALL_MS);
  }

  async drop(layerId: number): Promise<void> {
    await this.call(messages.DROP, layerId, CALL_MS);
    this.layers.delete(layerId);
  }

  async run(request: RunRequest): Promise<RunResult> {
    const { first, last, outputs, topK = 0, chain = 0 } = request;
    const layers: Layer[] = [];
    for (let id = first; id <= last; id++) layers.push(this.loaded(id).layer);
    const size = Math.ceil(Math.log2(request.slots.length));
    const kind = `${first} ${last} ${size} ${outputs.length > 0} ${topK > 0} ${chain > 0}`;
    const workMs = this.scale * (runMs(layers, request) + (this.warm.has(kind) ? 0 : COMPILE_MS));
    const ms = (this.options.runDeadlineMs ?? workMs) + pacedMs(layers, request);
    const result = await liveness.during(this.callRun(request, this.loaded(last).layer, ms));
    this.warm.add(kind);
    const overflows = [...this.layers.values()].flatMap(({ facts }) => facts.vtcm_overflow_bytes ?? []);
    if (overflows.length === 0) return result;
    return { ...result, counters: { ...result.counters, vtcm_overflow_bytes: overflows.reduce((a, b) => a + b) } };
  }

  async copy(from: number, to: number, length: number): Promise<void> {
    const layers = [...this.layers.values()].map(({ layer }) => layer);
    await this.call(messages.COPY, { from, to, length }, stateMs(layers, length));
  }

  async save(layerId: number, slot: number, length: number): Promise<LayerState> {
    const { layer } = this.loaded(layerId);
    const ms = stateMs([layer], length);
    const ops = await this.call(messages.SAVE, { layerId, slot, length }, ms, savedBytes(layer, length));
    const due = layer.ops
      .filter(isStatefulOp)
      .map((op) => `${opStateBytes(op, length)} bytes of ${op.op === 'attention' ? 'f16' : 'f32'}`);
    const got = ops.map(({ bytes, elementType }) => `${bytes.length} bytes of ${elementType}`);
    if (got.join() !== due.join()) {
      throw this.running().fail(
        'malformed_frame',
        `saved [${messages.plainLine(got.join(', '))}], not [${due.join(', ')}]`,
      );
    }
    return { length, ops };
  }

  async restore(layerId: number, slot: number, state: LayerState): Promise<void> {
    await this.call(messages.RESTORE, { layerId, slot, ...state }, stateMs([this.loaded(layerId).layer], state.length));
  }

  async setPower(mode: PowerMode): Promise<void> {
    await this.call(messages.SET_POWER, mode, COMPILE_MS);
  }

  /** Ends the process now, with no chance to tidy up. */
  kill(): void {
    this.closed = true;
    this.process?.fail('error', 'was killed');
  }

  async close(): Promise<void> {
    this.closed = true;
    await this.process?.close();
  }

  private async callRun(request: RunRequest, last: Layer, ms: number): Promise<RunResult> {
    const { outputs, topK = 0, chain = 0, wantsHidden } = request;
    const width = outputWidth(last);
    const due = {
      output: (outputs.length + chain) * (topK > 0 ? topK + 1 : width),
      ids: (outputs.length + chain) * topK,
      hidden: wantsHidden ? request.slots.length * last.inputWidth : 0,
    };
    const plugin = this.running();
    const dataBytes = 4 * (due.output + due.ids + due.hidden);
    const result = await plugin.call(messages.RUN, request, { ms, dataBytes });
    for (const part of ['output', 'ids', 'hidden'] as const) {
      const count = result[part]?.length ?? 0;
      if (count !== due[part])
        throw plugin.fail('malformed_frame', `returned ${count} values where ${due[part]} are due`);
    }
    const stray = result.ids?.find((id) => id < 0 || id >= width);
    if (stray !== undefined) throw plugin.fail('malformed_frame', `chose value ${stray} of a row of ${width}`);
    return { ...result, ids: topK > 0 ? result.ids : undefined, hidden: wantsHidden ? result.hidden : undefined };
  }

  private async start(): Promise<void> {
    if (this.process) return;
    const { folders, launcher = [], env } = this.options;
    const executable = this.options.executable ?? (await findPlugin(splitName(this.name).kind, folders));
    this.binaryHash = await hashFile(executable, 'sha256').catch((error: Error) => {
      throw new BackendFault(this.name, 'missing', `cannot be read (${error.message}); install it again`);
    });
    if (this.closed) throw new BackendFault(this.name, 'error', 'is closed');
    // HEXLING_NODE lets a plugin in JavaScript start on a board whose only Node is ours.
    const environment: NodeJS.ProcessEnv = { HEXLING_NODE: process.execPath, ...process.env, ...env };
    const stateFolder = this.options.cacheFolder && stateFolderAround(this.options.cacheFolder);
    if (stateFolder) environment.HEXLING_STATE_DIR = stateFolder;
    this.process = new PluginProcess(this.name, [...launcher, executable], environment);
    await writeFile(`/proc/${this.process.pid}/oom_score_adj`, OOM_SCORE_ADJUSTMENT).catch(() => {});
  }

  /** A cache is a convenience: on a read-only disk the plugin does without. */
  private async cache(): Promise<string> {
    if (!this.options.cacheFolder) return '';
    const folder = join(this.options.cacheFolder, splitName(this.name).kind);
    return mkdir(folder, { recursive: true }).then(
      () => folder,
      () => '',
    );
  }

  private running(): PluginProcess {
    if (!this.process) throw new BackendFault(this.name, 'error', 'is not open');
    return this.process;
  }

  private loaded(id: number): { layer: Layer; facts: messages.Figures } {
    const entry = this.layers.get(id);
    if (!entry) throw new BackendFault(this.name, 'error', `has not loaded the layer with id ${id}`);
    return entry;
  }

  private call<In, Out>(message: messages.Message<In, Out>, request: In, ms: number, dataBytes = 0): Promise<Out> {
    return liveness.during(this.running().call(message, request, { ms: ms * this.scale, dataBytes }));
  }
}
