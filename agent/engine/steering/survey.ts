/** The profile of this device: from the cache where that is current, and measured where it is not. */
import { availableParallelism, loadavg } from 'node:os';
import type { SessionOptions } from '../../backend/backend.js';
import { CPU } from '../../backend/names.js';
import { describeHardware } from '../../device/hardware.js';
import { messageOf } from '../../errors.js';
import type { Model } from '../../model/model.js';
import { compilerMemoryIn } from '../../placement/compiler-memory.js';
import type { BackendProfile, Profile } from '../../placement/profile.js';
import type { VersionedFile } from '../../store/versioned-file.js';
import { Mutex } from '../../util/mutex.js';
import { type BackendPool, compilesRegions, type OpenBackend, weightCopiesOf } from '../backend-pool.js';
import { probe, probeSession, type Quietly } from './probe.js';
import { cachedProfileFile } from './profile-cache.js';

export interface SurveyOptions {
  readonly cacheFolder?: string;
  /** Measures again whatever the cache holds. */
  readonly afresh?: boolean;
  readonly quietly: Quietly;
  readonly onFailure?: (kind: string, reason: string) => void;
}

const HOUR_MS = 3_600_000;

/** Times taken while other programs want every core are soon taken again. */
function validUntil(): number {
  return Date.now() + (loadavg()[0] > availableParallelism() ? HOUR_MS : 30 * 24 * HOUR_MS);
}

/** What the handshake says, which is never taken from the cache. */
function described(on: OpenBackend) {
  const { device, emulated, memoryBytes, maxRows, facts } = on.capabilities;
  const sessions = Math.max(1, facts?.max_sessions ?? 1);
  const paddedRows = compilesRegions(on) ? maxRows : 1;
  const compiler = compilerMemoryIn(facts);
  return { device, emulated, memoryBytes, sessions, weightCopies: weightCopiesOf(on), compiler, paddedRows };
}

export class Survey {
  /** Why a kind could not be measured. */
  readonly failures = new Map<string, string>();
  private readonly entries = new Map<string, { profile: BackendProfile; file?: VersionedFile<BackendProfile> }>();
  private readonly measuring = new Map<string, Promise<void>>();
  private readonly turns = new Mutex();

  constructor(
    private readonly model: Model,
    private readonly session: SessionOptions,
    private readonly pool: BackendPool,
    private readonly options: SurveyOptions,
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

  /** The next `cover` measures the kind again, if it has failed. */
  forgetFailure(kind: string): void {
    if (this.failures.delete(kind)) this.measuring.delete(kind);
  }

  async update(profile: Profile): Promise<void> {
    for (const [kind, entry] of this.entries) entry.profile = profile[kind] ?? entry.profile;
    // The cache only saves time, so a full or read-only disk is no error.
    for (const { file, profile: each } of this.entries.values()) await file?.write(each).catch(() => {});
  }

  /** One at a time, or they would time each other. */
  private measureOnce(kind: string): Promise<void> {
    const done = this.measuring.get(kind) ?? this.turns.take(() => this.measure(kind));
    this.measuring.set(kind, done);
    return done;
  }

  private async measure(kind: string): Promise<void> {
    const session = probeSession(this.session);
    let on: OpenBackend | undefined;
    try {
      on = await this.pool.openApart(kind, session);
      const file = await this.fileFor(on);
      const stored = this.options.afresh ? undefined : await file?.read().catch(() => undefined);
      const cached = Date.now() < (stored?.validUntil ?? 0) ? stored : undefined;
      const timings = cached ?? (await probe(on, session, this.model.layers, this.options.quietly));
      const untried = { correction: { prefill: 1, decode: 1 }, crowding: [], validUntil: validUntil() };
      const profile = { ...untried, ...timings, ...described(on) };
      this.entries.set(kind, { profile, file });
      if (!cached) await file?.write(profile).catch(() => {});
    } catch (error) {
      this.failures.set(kind, messageOf(error));
      this.options.onFailure?.(kind, messageOf(error));
    } finally {
      if (on) await this.pool.release(on.backend);
    }
  }

  private async fileFor({ backend, capabilities }: OpenBackend): Promise<VersionedFile<BackendProfile> | undefined> {
    const { model, session, options } = this;
    if (!options.cacheFolder) return undefined;
    const hardware = await describeHardware();
    return cachedProfileFile(options.cacheFolder, backend.name, { model, session, capabilities, hardware });
  }
}
