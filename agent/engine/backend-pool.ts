/** The back ends of one pipeline: starts and self-tests them, retires one that fails, and tries it again later. */
import type { Backend, Capabilities, PowerMode, SessionOptions } from '../backend/backend.js';
import { CpuBackend } from '../backend/cpu/cpu-backend.js';
import { BackendFault } from '../backend/fault.js';
import { CPU } from '../backend/names.js';
import { PluginBackend, type PluginCapabilities, type PluginOptions } from '../backend/plugin/plugin-backend.js';
import { DEFAULT_QUARANTINE, FaultRecord, type QuarantinePolicy } from '../backend/quarantine.js';
import { selfTest } from '../backend/self-test.js';
import { HexlingError, messageOf } from '../errors.js';
import type { WeightType } from '../model/weight-types.js';
import type { EngineEvent, QuarantineStatus } from './types.js';

export interface OpenBackend {
  readonly backend: Backend;
  readonly capabilities: Capabilities & Partial<Pick<PluginCapabilities, 'binaryHash' | 'facts'>>;
}

export interface RunningBackend extends OpenBackend {
  busyMs: number;
  counters: Readonly<Record<string, number>>;
  /** It is compiling in the background, and takes no other call. */
  compiling?: boolean;
}

/** Whether it builds a program for each region, which takes long and should be done ahead. */
export function compilesRegions({ capabilities }: OpenBackend): boolean {
  return capabilities.facts?.compiles_splits === 1;
}

export function weightCopiesOf(on: OpenBackend | undefined): number {
  return Math.max(1, on?.capabilities.facts?.weight_copies ?? 1);
}

export interface PoolOptions {
  readonly session: SessionOptions;
  /** The model's, to which the self-test keeps. */
  readonly weightTypes: readonly WeightType[];
  readonly plugins?: PluginOptions;
  readonly quarantine?: Partial<QuarantinePolicy>;
  readonly onEvent?: (event: EngineEvent) => void;
}

export function closedError(): HexlingError {
  return new HexlingError('unavailable', 'the model is being unloaded; send the request again');
}

export class BackendPool {
  readonly running = new Map<string, RunningBackend>();
  /** For those that start from now on. */
  session: SessionOptions;
  power?: PowerMode;
  readonly quarantinePolicy: QuarantinePolicy;
  /** All that need closing: also those that are starting, being replaced or being measured. */
  private readonly opened = new Set<Backend>();
  private readonly starting = new Map<string, Promise<RunningBackend>>();
  private readonly records = new Map<string, FaultRecord>();
  private readonly confined = new Map<string, { status: QuarantineStatus; timer?: NodeJS.Timeout }>();
  private readonly retrying = new Set<string>();
  private readonly timers = new Set<NodeJS.Timeout>();
  closed = false;

  constructor(private readonly options: PoolOptions) {
    this.session = options.session;
    this.quarantinePolicy = { ...DEFAULT_QUARANTINE, ...options.quarantine };
  }

  /** The running back end of that name, started if need be. */
  async get(name: string): Promise<RunningBackend> {
    return this.running.get(name) ?? this.starting.get(name) ?? this.start(name);
  }

  /** An instance that the pool closes in the end, but does not hand out. */
  async openApart(name: string, session: SessionOptions): Promise<OpenBackend> {
    if (this.closed) throw closedError();
    const backend: Backend = name === CPU ? new CpuBackend() : new PluginBackend(name, this.options.plugins);
    this.opened.add(backend);
    try {
      return { backend, capabilities: await backend.open(session) };
    } catch (error) {
      await this.discard(backend);
      throw error;
    }
  }

  /** The same, self-tested and ready for `running`. */
  async startApart(name: string, session: SessionOptions): Promise<RunningBackend> {
    const { backend, capabilities } = await this.openApart(name, session);
    try {
      if (capabilities.maxSlots < session.slots) {
        const detail = `keeps ${capabilities.maxSlots} sequences, not ${session.slots}; use fewer slots`;
        throw new BackendFault(name, 'error', detail);
      }
      if (name !== CPU) await selfTest(backend, capabilities, session, this.options.weightTypes);
      if (this.power) await backend.setPower(this.power);
      return { backend, capabilities, busyMs: 0, counters: {} };
    } catch (error) {
      await this.discard(backend);
      throw error;
    }
  }

  async release(backend: Backend): Promise<void> {
    if (this.running.get(backend.name)?.backend === backend) this.running.delete(backend.name);
    await backend.close();
    this.opened.delete(backend);
  }

  quarantined(): QuarantineStatus[] {
    return [...this.confined.values()].map(({ status }) => status);
  }

  /** Kills the back end, quarantines it and says so. `lost` names the layers that it had. */
  retire(fault: BackendFault, lost = ''): void {
    const { backend, kind: cause, message: reason } = fault;
    for (const each of this.opened) if (each.name === backend) void this.discard(each);
    this.running.delete(backend);
    const record = this.records.get(backend) ?? new FaultRecord(this.quarantinePolicy);
    this.records.set(backend, record);
    const { faults, waitMs } = record.add();
    const timer = waitMs === undefined ? undefined : this.later(waitMs, () => void this.retry(backend));
    this.confined.set(backend, { status: { backend, cause, reason, faults, permanent: !timer }, timer });
    const outlook =
      waitMs === undefined ? 'It stays out until its quarantine is cleared' : `Next try in ${waitMs / 1000} s`;
    this.options.onEvent?.({
      type: 'backend_fault',
      message: `${reason}. ${lost && `The CPU takes over ${lost}. `}${outlook}.`,
      ...{
        backend,
        cause,
        reason,
        faults,
        layers: lost,
        retry_in_seconds: waitMs === undefined ? null : waitMs / 1000,
      },
    });
  }

  /** Forgets a back end's faults, or everybody's, and tries it again at once. Returns those that were out. */
  clearQuarantine(name?: string): string[] {
    if (name === undefined) this.records.clear();
    else this.records.delete(name);
    const cleared = [...this.confined].filter(([each]) => name === undefined || each === name);
    for (const [each, { timer }] of cleared) {
      clearTimeout(timer);
      void this.retry(each);
    }
    return cleared.map(([each]) => each);
  }

  /** A timer that keeps no process alive, and ends with the pool. */
  later(ms: number, work: () => void): NodeJS.Timeout {
    const timer = setTimeout(() => {
      this.timers.delete(timer);
      work();
    }, ms).unref();
    this.timers.add(timer);
    return timer;
  }

  /** Also holds for back ends that start later. */
  async setPower(mode: PowerMode): Promise<void> {
    this.power = mode;
    for (const { backend, compiling } of this.running.values()) if (!compiling) await backend.setPower(mode);
  }

  /** Ends the plugins, in mid-call too, and starts no more. */
  async closePlugins(): Promise<void> {
    this.closed = true;
    for (const timer of this.timers) clearTimeout(timer);
    await Promise.all([...this.opened].filter(({ name }) => name !== CPU).map((plugin) => plugin.close()));
  }

  async closeCpu(): Promise<void> {
    await Promise.all([...this.opened].filter(({ name }) => name === CPU).map((cpu) => cpu.close()));
  }

  private async discard(backend: Backend): Promise<void> {
    this.opened.delete(backend);
    await (backend instanceof PluginBackend ? backend.kill() : backend.close());
  }

  private async start(name: string): Promise<RunningBackend> {
    const starting = this.startApart(name, this.session);
    this.starting.set(name, starting);
    const running = await starting.finally(() => this.starting.delete(name));
    this.running.set(name, running);
    return running;
  }

  /** Runs beside the requests, as a start can take minutes. The pipeline moves the layers back when it suits. */
  private async retry(name: string): Promise<void> {
    const entry = this.confined.get(name);
    if (!entry || this.retrying.has(name)) return;
    this.retrying.add(name);
    const failure = await this.start(name).then(
      () => undefined,
      (error) =>
        error instanceof BackendFault ? error : new BackendFault(name, 'error', `did not start: ${messageOf(error)}`),
    );
    this.retrying.delete(name);
    if (this.closed) return;
    if (failure) return this.retire(failure);
    this.confined.delete(name);
    const message = `${name} has passed its self-test, and takes its layers back with the next request.`;
    this.options.onEvent?.({ type: 'backend_recovered', message, backend: name });
  }
}
