/** A model on a device: its back ends, the runner of its graph, and the controller of its placement. */
import { MAX_SPECULATIVE_ROWS, type SessionOptions } from '../backend/backend.js';
import { defaultThreads } from '../device/threads.js';
import { graphOf } from '../model/graph.js';
import { shortestWindow } from '../model/layer.js';
import type { Model } from '../model/model.js';
import { AUDIO_ROWS } from '../model/whisper/layers.js';
import { formatPlacement, splitsOf } from '../placement/notation.js';
import { hasOwnPrefill, type Placement } from '../placement/placement.js';
import { Backends } from './backends.js';
import { Calibrator } from './calibration/calibrator.js';
import { Compiler } from './compiler.js';
import { Controller } from './controller.js';
import { Device, type DeviceOptions } from './device.js';
import type { SlotLengths } from './layer-mover.js';
import { memoryNeed, requireMemory } from './memory.js';
import type { PlacedModel } from './resolve-settings.js';
import { Runner } from './runner.js';
import type { EngineSettings } from './settings.js';
import type { EventListener, ModelStatus } from './status.js';

/** Without a `device`, the model has one to itself, made from these options. */
export interface LoadOptions extends EngineSettings, DeviceOptions {
  readonly device?: Device;
  /** As if given to `configure` at once, without loading the weights twice. */
  readonly settings?: EngineSettings;
  /** Rows in a prefill chunk. An encoder has room for its whole context. */
  readonly chunk?: number;
  /** Most rows of logits in a batch. */
  readonly maxOutputs?: number;
  /** Sequences whose state is kept at once. */
  readonly slots?: number;
}

const DEFAULT_ROWS = 128;

export function maxRowsFor({ context, layers, whisper }: Model, chunk = DEFAULT_ROWS, maxOutputs = 1): number {
  if (whisper) return AUDIO_ROWS;
  // A window goes back only within its latest run, so a step that checks drafts must not be cut.
  if (shortestWindow(layers) < context) return Math.max(chunk, maxOutputs, 1 + MAX_SPECULATIVE_ROWS);
  return graphOf(layers).causal ? chunk : Math.max(chunk, context);
}

export async function sessionFor(model: Model, options: LoadOptions): Promise<SessionOptions> {
  const { maxOutputs = 1, slots = 1, activations = 'int8' } = options;
  const [{ context }, maxRows] = [model, maxRowsFor(model, options.chunk, maxOutputs)];
  return { context, slots, maxRows, maxOutputs, threads: options.threads ?? (await defaultThreads()), activations };
}

export class LoadedModel {
  readonly backends: Backends;
  readonly runner: Runner;
  readonly controller: Controller;
  private readonly onEvent?: EventListener;

  private constructor(
    readonly model: PlacedModel,
    readonly device: Device,
    session: SessionOptions,
    slots: SlotLengths,
    options: LoadOptions,
  ) {
    this.onEvent = options.onEvent;
    this.backends = new Backends(device, model.layers, session);
    const compiler = new Compiler(model.layers, this.backends, new Calibrator(model, this.backends), this.onEvent);
    const onMove = (before: Placement): void => this.announceMove(before);
    this.runner = new Runner(graphOf(model.layers), this.backends, slots, { compiler, onMove });
    const base = { ...options, threads: session.threads };
    this.controller = new Controller(model, this.runner, compiler, base, this.onEvent);
  }

  /** Rejects with `out_of_memory`, before any weights are read, if it does not fit beside the device's other models. */
  static async load(model: PlacedModel, slots: SlotLengths, options: LoadOptions = {}): Promise<LoadedModel> {
    const { device = new Device(options) } = options;
    const session = await sessionFor(model, options);
    requireMemory(model, session, await device.memory.room());
    const loaded = new LoadedModel(model, device, session, slots, options);
    device.tenants.add(loaded);
    try {
      await loaded.controller.configure(options.settings ?? {});
      return loaded;
    } catch (error) {
      await loaded.close();
      throw error;
    }
  }

  status(): ModelStatus {
    const { actual } = this.runner;
    const { layers } = this.model;
    return {
      placement: formatPlacement(actual.decode, layers),
      prefillPlacement: hasOwnPrefill(actual) ? formatPlacement(actual.prefill, layers) : undefined,
      traffic: { ...this.backends.usage.traffic, boundaries: splitsOf(actual.decode).length - 1 },
      backends: [...this.backends.running].map(([name, { capabilities, busyMs, counters }]) => {
        const { device, emulated, binaryHash } = capabilities;
        const refused = this.backends.verdicts.reasonsAgainst(name);
        const known = { ...(binaryHash && { binaryHash }), ...(refused.length > 0 && { refused }) };
        return { name, device, emulated, busyMs, counters, ...known };
      }),
      quarantined: this.device.quarantine.list(),
      leastBytes: memoryNeed(this.model, { ...this.backends.session, slots: 1, maxOutputs: 1 }),
    };
  }

  async close(): Promise<void> {
    this.device.tenants.delete(this);
    await this.backends.close();
    this.device.memory.reserved.delete(this.backends);
  }

  private announceMove(before: Placement): void {
    const { placement, prefillPlacement } = this.status();
    this.onEvent?.({
      type: 'placement_changed',
      message: `Running as ${placement}${prefillPlacement ? `, and prompts as ${prefillPlacement}` : ''}.`,
      placement,
      ...(prefillPlacement && { prefill_placement: prefillPlacement }),
      before: formatPlacement(before.decode, this.model.layers),
    });
  }
}
