/** A board's resources, which all its models share: back ends, the time to compute, limits, thermal caps and memory. */
import { BackendFault } from '../backend/fault.js';
import type { PluginOptions } from '../backend/plugin/plugin-backend.js';
import { KNOWN_BACKENDS } from '../backend/registry.js';
import { messageOf } from '../errors.js';
import type { LayerCaps } from '../placement/placement.js';
import { Mutex } from '../util/mutex.js';
import { sum } from '../util/sum.js';
import type { Backends } from './backends.js';
import type { Controller } from './controller.js';
import { MemoryLedger } from './memory.js';
import { Quarantine, type QuarantinePolicy } from './quarantine.js';
import { RateLimiter } from './rate-limiter.js';
import type { Proposal, ThermalLevers } from './settings.js';
import type { EventListener } from './status.js';

export interface DeviceOptions {
  /** For a service: it answers elsewhere while back ends are measured or compile, where a command would wait. */
  readonly prepareInBackground?: boolean;
  /** Where profiles are kept, and plugins keep compiled programs and tuning results. */
  readonly cacheFolder?: string;
  readonly plugins?: PluginOptions;
  readonly quarantine?: Partial<QuarantinePolicy>;
  readonly onEvent?: EventListener;
}

interface Tenant {
  readonly backends: Backends;
  readonly controller: Controller;
}

/** Models take turns, so a unit's cap binds each of them, and the count that matters is the largest. */
function mostLayers(counts: readonly Readonly<Record<string, number>>[]): Record<string, number> {
  const most: Record<string, number> = {};
  for (const [kind, count] of counts.flatMap(Object.entries)) most[kind] = Math.max(most[kind] ?? 0, count);
  return most;
}

function combined(all: readonly (Proposal | undefined)[]): Proposal {
  const proposals = all.filter((each) => each !== undefined);
  const total = (key: Exclude<keyof Proposal, 'layers'>): number => sum(proposals.map((each) => each[key]));
  return {
    layers: mostLayers(proposals.map(({ layers }) => layers)),
    msPerToken: total('msPerToken'),
    currentMsPerToken: total('currentMsPerToken'),
    movedLayers: total('movedLayers'),
    moveMs: total('moveMs'),
  };
}

export class Device implements ThermalLevers {
  readonly limiter = new RateLimiter();
  readonly memory = new MemoryLedger();
  readonly quarantine: Quarantine;
  /** Held for a step, a move or a timing, so that only one of them uses the cores and the memory bus at a time. */
  readonly lock = new Mutex();
  /** The loaded models. */
  readonly tenants = new Set<Tenant>();
  /** As registered, until a back end's handshake says. */
  readonly units = new Map([...KNOWN_BACKENDS].map(([kind, { unit }]) => [kind, unit]));
  caps: LayerCaps = {};
  private lastToCompute?: AbortSignal;

  constructor(readonly options: DeviceOptions = {}) {
    this.quarantine = new Quarantine(options.quarantine);
  }

  /**
   * Runs a step of the model that `closed` stands for. It waits for the limiter outside the lock, where it holds up no
   * change of settings. `contended` says that the step before was another model's.
   */
  async compute<T>(closed: AbortSignal, step: (contended: boolean) => Promise<T>): Promise<T> {
    await this.limiter.ready(closed);
    return this.lock.take(() => {
      closed.throwIfAborted();
      const contended = (this.lastToCompute ?? closed) !== closed;
      this.lastToCompute = closed;
      return step(contended);
    });
  }

  /** Kills the back end under every model, as they share its driver, and quarantines it. `layers` are those lost. */
  retire(fault: BackendFault, layers = ''): void {
    const users = [...this.tenants].filter(({ backends }) => backends.kill(fault.backend));
    // A call that the kill cut short reports the same fault again.
    if (!this.quarantine.of(fault.backend)) this.isolate(fault, layers, new WeakSet(users));
  }

  layers(): Record<string, number> {
    return mostLayers([...this.tenants].map(({ controller }) => controller.layers()));
  }

  async propose(caps: LayerCaps): Promise<Proposal> {
    return combined(await Promise.all([...this.tenants].map(({ controller }) => controller.propose(caps))));
  }

  async cap(caps: LayerCaps): Promise<Proposal> {
    const before = this.caps;
    this.caps = caps;
    try {
      return combined(await Promise.all([...this.tenants].map(({ controller }) => controller.followCaps())));
    } catch (error) {
      this.caps = before;
      throw error;
    }
  }

  setDuty(duty: number): void {
    this.limiter.setDuty(duty);
  }

  private isolate(fault: BackendFault, layers: string, users: WeakSet<Tenant>): void {
    const { backend, kind: cause, message: reason } = fault;
    let isRestarting = false;
    const retry = (): void => {
      if (!isRestarting) void this.restart(backend, users);
      isRestarting = true;
    };
    const { faults, retryInSeconds } = this.quarantine.add(backend, { backend, fault, retry });
    const outlook =
      retryInSeconds === null ? 'It stays out until its quarantine is cleared' : `Next try in ${retryInSeconds} s`;
    const message = `${reason}. ${layers && `The CPU takes over ${layers}. `}${outlook}.`;
    const details = { backend, cause, reason, faults, layers, retry_in_seconds: retryInSeconds };
    this.options.onEvent?.({ type: 'backend_fault', message, ...details });
  }

  /** Runs beside the requests, as a start can take minutes. Each runner moves its layers back when it suits. */
  private async restart(name: string, users: WeakSet<Tenant>): Promise<void> {
    let started = false;
    for (const { backends } of [...this.tenants].filter((each) => users.has(each))) {
      try {
        await backends.get(name);
        started = true;
      } catch (error) {
        if (backends.closed.aborted) continue;
        for (const each of this.tenants) each.backends.kill(name);
        const detail = `did not start: ${messageOf(error)}`;
        return this.isolate(error instanceof BackendFault ? error : new BackendFault(name, 'error', detail), '', users);
      }
    }
    this.quarantine.release(name);
    const message = `${name} has passed its self-test, and takes its layers back with the next request.`;
    if (started) this.options.onEvent?.({ type: 'backend_recovered', message, backend: name });
  }
}
