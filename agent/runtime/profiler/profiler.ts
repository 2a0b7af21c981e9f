/** A model's profile on this device: from the cache where that is current, and measured where it is not. */
import { randomUUID } from 'node:crypto';
import { availableParallelism, loadavg } from 'node:os';
import type { SessionOptions } from '../../backend/backend.js';
import { CPU } from '../../backend/names.js';
import { KNOWN_BACKENDS } from '../../backend/registry.js';
import { describeHardware } from '../../device/hardware.js';
import { messageOf } from '../../errors.js';
import type { Model } from '../../model/model.js';
import { compilerMemoryIn } from '../../placement/compiler-memory.js';
import type { BackendProfile, Profile } from '../../placement/profile.js';
import type { VersionedFile } from '../../store/versioned-file.js';
import { Mutex } from '../../util/mutex.js';
import { type Backends, compilesSplits, footprintOf, type Instance } from '../backends.js';
import { cachedProfileFile } from './cache.js';
import { timeLayers, timingSession } from './timing.js';

export interface ProfilerOptions {
  /** Measures again whatever the cache holds. */
  readonly afresh?: boolean;
  /** A kind that could not be measured is due another try, which the next `cover` makes. */
  readonly onRetry?: () => void;
}

const HOUR_MS = 3_600_000;

/** Times taken while other programs want every core are soon taken again. */
function validUntil(): number {
  return Date.now() + (loadavg()[0] > availableParallelism() ? HOUR_MS : 30 * 24 * HOUR_MS);
}

/** What the handshake says, which is never taken from the cache. */
function described(on: Instance) {
  const { device, emulated, memoryBytes, maxRows, facts } = on.capabilities;
  const sessions = Math.max(1, facts?.max_sessions ?? 1);
  const paddedRows = compilesSplits(on) ? maxRows : 1;
  const compiler = compilerMemoryIn(facts);
  return { device, emulated, memoryBytes, sessions, ...footprintOf(on), compiler, paddedRows };
}

export class Profiler {
  /** Why a kind could not be measured. */
  readonly failures = new Map<string, string>();
  private readonly entries = new Map<string, { profile: BackendProfile; file?: VersionedFile<BackendProfile> }>();
  private readonly measuring = new Map<string, Promise<void>>();
  private readonly id = randomUUID();
  private readonly mutex = new Mutex();

  constructor(
    private readonly model: Model,
    private readonly session: SessionOptions,
    private readonly backends: Backends,
    private readonly options: ProfilerOptions,
  ) {}

  /** Of those `kinds` that are known so far. Undefined until there is a choice. */
  profile(kinds: readonly string[] = [...this.entries.keys()]): Profile | undefined {
    const known = [...this.entries].filter(([kind]) => kind === CPU || kinds.includes(kind));
    if (!this.entries.has(CPU)) return undefined;
    return Object.fromEntries(known.map(([kind, { profile }]) => [kind, profile]));
  }

  knows(kinds: readonly string[]): boolean {
    const failed = (kind: string): boolean => this.failures.has(kind);
    return kinds.every(failed) || [...kinds, CPU].every((kind) => failed(kind) || this.entries.has(kind));
  }

  /** The CPU comes last, and is left out if nothing else works. */
  async cover(kinds: readonly string[]): Promise<void> {
    for (const kind of kinds) await this.measureOnce(kind);
    if (kinds.some((kind) => this.entries.has(kind))) await this.measureOnce(CPU);
  }

  async update(profile: Profile): Promise<void> {
    for (const [kind, entry] of this.entries) entry.profile = profile[kind] ?? entry.profile;
    // The cache only saves time, so a full or read-only disk is no error.
    for (const { file, profile: each } of this.entries.values()) await file?.write(each).catch(() => {});
  }

  /** One at a time, or they would time each other. */
  private measureOnce(kind: string): Promise<void> {
    const done = this.measuring.get(kind) ?? this.mutex.take(() => this.measure(kind));
    this.measuring.set(kind, done);
    return done;
  }

  private async measure(kind: string): Promise<void> {
    const session = timingSession(this.session);
    let on: Instance | undefined;
    try {
      on = await this.backends.open(kind, session);
      if (on.capabilities.emulated && KNOWN_BACKENDS.get(kind)?.needsHardware) {
        this.failures.set(kind, `${on.capabilities.device} is emulated`);
        return;
      }
      const file = await this.fileFor(on);
      const stored = this.options.afresh ? undefined : await file?.read().catch(() => undefined);
      const cached = Date.now() < (stored?.validUntil ?? 0) ? stored : undefined;
      const timings = cached ?? (await timeLayers(on, session, this.model.layers, this.backends.device.lock));
      const untried = { correction: { prefill: 1, decode: 1 }, crowding: [], validUntil: validUntil() };
      const profile = { ...untried, ...timings, ...described(on) };
      this.entries.set(kind, { profile, file });
      if (!cached) await file?.write(profile).catch(() => {});
    } catch (error) {
      this.fail(kind, messageOf(error));
    } finally {
      if (on) await this.backends.release(on);
    }
  }

  /** Only a service tries again: a command would have the measuring in the middle of its own work. */
  private fail(kind: string, reason: string): void {
    const { device, closed } = this.backends;
    this.failures.set(kind, reason);
    if (closed.aborted || !this.options.onRetry) return;
    const key = `${kind} profile ${this.id}`;
    const retry = (): void => {
      device.quarantine.release(key);
      this.failures.delete(kind);
      this.measuring.delete(kind);
      this.options.onRetry?.();
    };
    const seconds = device.options.prepareInBackground
      ? device.quarantine.add(key, { backend: kind, retry }).retryInSeconds
      : null;
    closed.addEventListener('abort', () => device.quarantine.forget(key));
    const outlook = seconds === null ? '' : ` Next try in ${seconds} s.`;
    const message = `${kind} could not be measured, so the planner does without it: ${reason}.${outlook}`;
    device.options.onEvent?.({ type: 'profiling_failed', message, backend: kind, reason, retry_in_seconds: seconds });
  }

  private async fileFor({ backend, capabilities }: Instance): Promise<VersionedFile<BackendProfile> | undefined> {
    const { model, session } = this;
    const { cacheFolder } = this.backends.device.options;
    if (!cacheFolder) return undefined;
    const hardware = await describeHardware();
    return cachedProfileFile(cacheFolder, backend.name, { model, session, capabilities, hardware });
  }
}
