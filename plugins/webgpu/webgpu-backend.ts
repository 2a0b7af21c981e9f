/** The back end: whole layers on a GPU that has Vulkan, through Dawn. See docs/webgpu.md. */
import { totalmem } from 'node:os';
import { type LayerState, obstacleTo, type RunRequest, type RunResult } from '../../agent/backend/backend.js';
import type { Finding } from '../../agent/backend/finding.js';
import type { Handshake, PluginSession } from '../../agent/backend/plugin/messages.js';
import type { Busy, ServedBackend } from '../../agent/backend/plugin/serve.js';
import { HexlingError } from '../../agent/errors.js';
import { isStatefulOp, opStateBytes, withKvType } from '../../agent/model/layer.js';
import { OP_FORMS } from '../../agent/model/op-forms.js';
import type { Layer } from '../../agent/model/ops.js';
import { WEIGHT_TYPE_NAMES } from '../../agent/model/weight-types.js';
import { describeAdapter, isSoftware, openDevice, type Survey, survey } from './adapter.js';
import { Kernels } from './kernels.js';
import { LoadedLayer, type Shared } from './loaded-layer.js';
import { MAX_TOP_K } from './ops/top-k.js';
import { ENTRY_WORDS } from './rows.js';
import { checkRun, demand } from './run-check.js';
import { Runner } from './runner.js';
import { Scratch } from './scratch.js';
import { TABLE_BUFFER } from './step.js';
import { chooseVariant } from './variants.js';
import { Matrices } from './weights/matrices.js';

const SUPPORT = { ops: OP_FORMS.filter((form) => form !== 'int8 attention'), weightTypes: WEIGHT_TYPE_NAMES };
const MAX_SLOTS = 64;
/** A launch has a work-group for each row along one axis. */
const MAX_ROWS = 65_535;

/** WebGPU does not tell. Mesa lets an Adreno have half of up to 4 GiB of memory, and three quarters of more. */
function memoryBytes(): number {
  return Math.floor(totalmem() * (totalmem() <= 2 ** 32 ? 0.5 : 0.75));
}

interface Opened extends Shared {
  readonly kernels: Kernels;
  readonly runner: Runner;
}

export class WebGpuBackend implements ServedBackend {
  readonly name = 'webgpu';
  private readonly layers = new Map<number, LoadedLayer>();
  private readonly counters = { runs: 0, ops: 0 };
  private surveyed?: Promise<Survey>;
  private state?: Opened;

  constructor(private readonly busy: Busy) {}

  async diagnose(): Promise<Finding[]> {
    return (await this.survey()).findings;
  }

  async open(session: PluginSession): Promise<Handshake> {
    // Mesa's default is in the home folder, which a service may not have.
    if (session.cacheFolder) process.env.MESA_SHADER_CACHE_DIR ??= session.cacheFolder;
    const { findings, adapter } = await this.survey();
    if (!adapter) {
      const { detail, remedy } = findings[findings.length - 1];
      throw new HexlingError('unavailable', `${detail}; ${remedy}`);
    }
    const variant = chooseVariant(adapter);
    const gpu = await openDevice(adapter);
    const kernels = new Kernels(gpu.device, this.busy);
    const scratch = new Scratch(gpu, () => runner.forget());
    const runner: Runner = new Runner(gpu, scratch, kernels);
    this.state = { gpu, kernels, scratch, runner, session, variant, matrices: new Matrices(gpu), layers: this.layers };
    return {
      ...SUPPORT,
      name: this.name,
      device: `${describeAdapter(adapter)}, ${variant.name}`,
      unit: 'gpu',
      emulated: isSoftware(adapter),
      memoryBytes: memoryBytes(),
      maxRows: Math.min(session.maxRows, MAX_ROWS),
      maxSlots: MAX_SLOTS,
      maxTopK: MAX_TOP_K,
      takesSpeculative: true,
      returnsHidden: true,
      sharesWeights: true,
      facts: { max_binding_bytes: gpu.bindingBytes },
    };
  }

  async load(layer: Layer): Promise<void> {
    const { scratch, session } = this.opened;
    demand(!obstacleTo(layer, SUPPORT) && withKvType(layer, 'f16') === layer, 'this plugin has no int8 cache');
    if (this.layers.has(layer.id)) await this.drop(layer.id);
    scratch.reserve(TABLE_BUFFER, 4 * ENTRY_WORDS * session.maxRows);
    const loaded = new LoadedLayer(layer, this.opened);
    this.layers.set(layer.id, loaded);
    try {
      await loaded.load();
    } catch (error) {
      await this.drop(layer.id);
      throw error;
    }
  }

  async drop(layerId: number): Promise<void> {
    const { scratch, runner, gpu } = this.opened;
    this.loaded(layerId).release();
    this.layers.delete(layerId);
    if (this.layers.size === 0) scratch.release();
    runner.forget();
    // Dawn gives memory back only once it has seen the device go past a buffer's last use.
    await gpu.finish();
  }

  async run(request: RunRequest): Promise<RunResult> {
    const { runner, gpu, kernels, session } = this.opened;
    const loaded = Array.from({ length: request.last - request.first + 1 }, (_, i) => this.loaded(request.first + i));
    const layers = loaded.map(({ layer }) => layer);
    checkRun(layers, request, session);
    const result = await runner.run(loaded, request);
    this.counters.runs++;
    for (const { ops } of layers) this.counters.ops += ops.length;
    return { ...result, counters: { ...this.counters, ...runner.counters, ...kernels.counters, ...gpu.counters } };
  }

  async copy(from: number, to: number, length: number): Promise<void> {
    for (const slot of [from, to]) this.checkSlot(slot, length);
    if (from === to) return;
    const states = [...this.layers.values()].flatMap((loaded) => loaded.states);
    // The queue is in order, so nothing need wait for it.
    await this.opened.runner.runAside([], (step) => {
      for (const state of states) state.copy(step, from, to, length);
    });
  }

  async save(layerId: number, slot: number, length: number): Promise<LayerState> {
    this.checkSlot(slot, length);
    const { states } = this.loaded(layerId);
    if (length > 0 && states.some((state) => state.settle)) {
      await this.opened.runner.runAside([{ first: 0, slot, position: length, count: 0, speculative: 0 }], (step) => {
        for (const state of states) state.settle?.(step);
      });
    }
    const ops = [];
    for (const state of states) ops.push(await state.save(slot, length));
    return { length, ops };
  }

  async restore(layerId: number, slot: number, { length, ops }: LayerState): Promise<void> {
    this.checkSlot(slot, length);
    const { layer, states } = this.loaded(layerId);
    const sizes = layer.ops.filter(isStatefulOp).map((op) => opStateBytes(op, length));
    demand(sizes.join() === ops.map(({ bytes }) => bytes.length).join(), `that is no state of layer ${layer.name}`);
    for (const [index, state] of states.entries()) state.restore(slot, length, ops[index].bytes);
    await this.opened.gpu.finish();
  }

  /** WebGPU has no say in a GPU's clock. */
  async setPower(): Promise<void> {}

  async close(): Promise<void> {
    this.state?.gpu.device.destroy();
    this.state = undefined;
  }

  private checkSlot(slot: number, length: number): void {
    const { slots, context } = this.opened.session;
    demand(slot < slots && length <= context, `slot ${slot}, length ${length} is outside the session`);
  }

  private survey(): Promise<Survey> {
    this.surveyed ??= survey();
    return this.surveyed;
  }

  private get opened(): Opened {
    demand(this.state !== undefined, 'webgpu is not open');
    return this.state;
  }

  private loaded(id: number): LoadedLayer {
    const loaded = this.layers.get(id);
    demand(loaded !== undefined, `no layer with id ${id} is loaded`);
    return loaded;
  }
}
