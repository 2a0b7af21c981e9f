/** One model's instances of the device's back ends, and the layers that each holds. */

import type { Backend, Capabilities, PowerMode, RunOutput, RunRequest, SessionOptions } from '../backend/backend.js';
import { obstacleTo } from '../backend/backend.js';
import { CpuBackend } from '../backend/cpu/cpu-backend.js';
import { BackendFault } from '../backend/fault.js';
import { CPU, splitName } from '../backend/names.js';
import { PluginBackend, type PluginCapabilities } from '../backend/plugin/plugin-backend.js';
import { selfTest } from '../backend/self-test.js';
import { HexlingError } from '../errors.js';
import { weightBytes, weightsOf } from '../model/layer.js';
import type { Layer, Weight } from '../model/ops.js';
import { countedBytes } from '../placement/assign.js';
import type { Footprint } from '../placement/profile.js';
import { sum } from '../util/sum.js';
import { bytesRead } from './batch.js';
import type { Device } from './device.js';
import { Usage } from './usage.js';
import { Verdicts } from './verdicts.js';
import { WeightWatch } from './weight-watch.js';

export interface Instance {
  readonly backend: Backend;
  readonly capabilities: Capabilities & Partial<Pick<PluginCapabilities, 'binaryHash' | 'facts'>>;
  readonly session: SessionOptions;
  readonly layers: Set<Layer>;
  busyMs: number;
  counters: Readonly<Record<string, number>>;
  /** It is compiling in the background, and takes no other call. */
  compiling?: boolean;
}

/** Whether it builds a program for each split, which takes long and should be done ahead. */
export function compilesSplits({ capabilities }: Instance): boolean {
  return capabilities.facts?.compiles_splits === 1;
}

export function footprintOf(on: Instance | undefined): Footprint {
  return {
    weightCopies: Math.max(1, on?.capabilities.facts?.weight_copies ?? 1),
    lacksInt8Cache: on !== undefined && !on.capabilities.ops.includes('int8 attention'),
    roundsBuffers: on?.capabilities.facts?.rounds_buffers === 1,
  };
}

/** The agent counts weights by their size in the file, so a back end that widens them has less room, and more copies. */
function forModel(capabilities: Instance['capabilities'], layers: readonly Layer[]): Instance['capabilities'] {
  const { facts = {}, memoryBytes } = capabilities;
  const weights = layers.filter((layer) => !obstacleTo(layer, capabilities)).flatMap(weightsOf);
  const held = (weight: Weight): number =>
    Math.max(weightBytes(weight), ((facts[`bits_${weight.type}`] ?? 0) * weight.rows * weight.columns) / 8);
  const growth = sum(weights.map(held)) / sum(weights.map(weightBytes));
  if (!(growth > 1)) return capabilities;
  const copies = growth * (facts.weight_copies ?? 1);
  return { ...capabilities, memoryBytes: Math.floor(memoryBytes / growth), facts: { ...facts, weight_copies: copies } };
}

export class Backends {
  readonly verdicts: Verdicts;
  readonly usage: Usage;
  /** By name: the instances that take layers. */
  readonly running = new Map<string, Instance>();
  /** Those, and any that have been replaced and still hold layers. */
  readonly live = new Set<Instance>();
  /** Also for those that start later. */
  power?: PowerMode;
  /** All that need closing: also those that are starting or being measured. */
  private readonly opened = new Set<Backend>();
  private readonly starting = new Map<string, Promise<Instance>>();
  /** Those that failed to start, and so are due a restart after their quarantine. */
  private readonly asked = new Set<string>();
  /** Only in a service. A command ends soon, and would pay for the reading with its own time. */
  private readonly weights?: WeightWatch;
  private readonly closing = new AbortController();
  /** Aborts when the model is unloaded, with the error that its requests get. */
  readonly closed = this.closing.signal;

  constructor(
    readonly device: Device,
    private readonly layers: readonly Layer[],
    /** For those that start from now on. */
    public session: SessionOptions,
  ) {
    this.verdicts = new Verdicts(this, layers);
    if (device.options.prepareInBackground) this.weights = new WeightWatch(this.closed, device.options.onEvent);
    this.usage = new Usage(layers);
  }

  /** The running instance of that name, started if need be. */
  async get(name: string): Promise<Instance> {
    return this.running.get(name) ?? this.starting.get(name) ?? this.startOnce(name);
  }

  /** An instance that is closed with the others, but not handed out. */
  async open(name: string, session: SessionOptions): Promise<Instance> {
    this.closed.throwIfAborted();
    const { cacheFolder, plugins } = this.device.options;
    const backend: Backend = name === CPU ? new CpuBackend() : new PluginBackend(name, { cacheFolder, ...plugins });
    this.opened.add(backend);
    try {
      const capabilities = forModel(await backend.open(session), this.layers);
      this.device.units.set(splitName(name).kind, capabilities.unit);
      this.closed.throwIfAborted();
      return { backend, capabilities, session, layers: new Set(), busyMs: 0, counters: {} };
    } catch (error) {
      await this.discard(backend);
      throw error;
    }
  }

  /** The same, tested and ready for `adopt`. */
  async start(name: string, session: SessionOptions): Promise<Instance> {
    const on = await this.open(name, session);
    const { backend, capabilities } = on;
    try {
      if (capabilities.maxSlots < session.slots) {
        const detail = `keeps ${capabilities.maxSlots} sequences, not ${session.slots}; use fewer slots`;
        throw new BackendFault(name, 'error', detail);
      }
      const weightTypes = [...new Set(this.layers.flatMap(weightsOf).map(({ type }) => type))];
      if (name !== CPU) await selfTest(backend, capabilities, session, weightTypes);
      // After a restart the driver may be another, and the layers are about to return.
      await this.verdicts.require(on, [...(this.verdicts.granted.get(name)?.values() ?? [])]);
      if (this.power) await backend.setPower(this.power);
      return on;
    } catch (error) {
      await this.discard(backend);
      throw error;
    }
  }

  /** Takes the place of the running instance of its name, whose layers move at the next `Runner.settle`. */
  adopt(on: Instance): Instance {
    on.busyMs = this.running.get(on.backend.name)?.busyMs ?? 0;
    this.running.set(on.backend.name, on);
    this.live.add(on);
    return on;
  }

  async release(on: Instance): Promise<void> {
    if (this.running.get(on.backend.name) === on) this.running.delete(on.backend.name);
    this.live.delete(on);
    await on.backend.close();
    this.opened.delete(on.backend);
  }

  /** Ends every instance of a plugin at once. True if this model has had a use for it. */
  kill(name: string): boolean {
    for (const each of this.opened) if (each.name === name) void this.discard(each);
    for (const on of this.live) if (on.backend.name === name) this.live.delete(on);
    const failedToStart = this.asked.delete(name);
    return this.running.delete(name) || failedToStart;
  }

  holdersOf(layer: Layer): Instance[] {
    return [...this.live].filter(({ layers }) => layers.has(layer));
  }

  hasRoom(on: Instance, more: readonly Layer[]): boolean {
    const bytes = [...new Set([...on.layers, ...more])].map((layer) =>
      countedBytes(layer, this.session, footprintOf(on)),
    );
    return on.backend.name === CPU || sum(bytes) <= on.capabilities.memoryBytes;
  }

  /** The one way in which a back end gets a layer. Callers that can do without it ask `verdicts` first. */
  async load(on: Instance, layer: Layer): Promise<void> {
    await this.verdicts.require(on, [layer]);
    await this.weights?.requireUnchanged(layer);
    await on.backend.load(layer);
    on.layers.add(layer);
    this.weights?.remember(layer, on.backend.name === CPU);
  }

  /** The one way in which rows reach a back end: under the limits, and counted. `layers` are those of the request. */
  async run(
    on: Instance,
    layers: readonly Layer[],
    request: RunRequest,
    tokensPerByte: number,
  ): Promise<RunOutput & { ms: number }> {
    const { limiter } = this.device;
    const bytes = bytesRead(layers, request);
    const bytesPerSecond = await limiter.begin(
      { bytes, tokens: bytes * tokensPerByte },
      compilesSplits(on),
      this.closed,
    );
    const startedAt = performance.now();
    let ms = 0;
    const run = on.backend.run({ ...request, bytesPerSecond }).finally(() => {
      ms = performance.now() - startedAt;
    });
    const watch = on.backend.name === CPU ? this.weights : undefined;
    const { counters, ...result } = await (watch?.checked(run, layers, request) ?? run);
    limiter.end(ms);
    this.announceRedone(on, layers, counters);
    on.counters = counters;
    on.busyMs += ms;
    this.usage.countBytes(bytes);
    return { ...result, ms };
  }

  /** For tokens that took no step of their own, such as accepted drafts. */
  countTokens(tokens: number): void {
    this.device.limiter.charge(tokens);
    this.usage.countTokens(tokens, 0);
  }

  /** Ends every instance, in mid-call too, and starts no more. */
  async close(): Promise<void> {
    this.closing.abort(new HexlingError('unavailable', 'the model is being unloaded; send the request again'));
    await Promise.all([...this.opened].map((backend) => backend.close()));
    await Promise.allSettled(this.starting.values());
  }

  /** The first time, and then whenever the count has doubled. */
  private announceRedone(on: Instance, layers: readonly Layer[], counters: Instance['counters']): void {
    const [{ redone = 0 }, before] = [counters, on.counters.redone ?? 0];
    if (Math.clz32(redone) >= Math.clz32(before)) return;
    const [backend, layer] = [on.backend.name, layers.find(({ id }) => id === counters.redone_layer)?.name];
    const message = `A value of layer ${layer} left its range on ${backend}, so the CPU redid that step.`;
    this.device.options.onEvent?.({ type: 'step_redone', message, backend, layer, redone });
  }

  private async discard(backend: Backend): Promise<void> {
    this.opened.delete(backend);
    await (backend instanceof PluginBackend ? backend.kill() : backend.close());
  }

  private startOnce(name: string): Promise<Instance> {
    this.asked.add(name);
    const starting = this.start(name, this.session)
      .then((on) => {
        this.asked.delete(name);
        return this.adopt(on);
      })
      .finally(() => this.starting.delete(name));
    this.starting.set(name, starting);
    return starting;
  }
}
