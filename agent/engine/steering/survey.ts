/** The profile of this device: from the cache where that is current, and measured where it is not. */
import { createHash } from 'node:crypto';
import { availableParallelism, loadavg, release } from 'node:os';
import { join } from 'node:path';
import type { SessionOptions } from '../../backend/backend.js';
import { CPU } from '../../backend/names.js';
import { HexlingError } from '../../errors.js';
import type { Model } from '../../model/model.js';
import { packageVersion } from '../../package-version.js';
import { compilerMemoryIn } from '../../placement/compiler-memory.js';
import { type BackendProfile, kindOf, type Profile } from '../../placement/profile.js';
import { VersionedFile } from '../../store/versioned-file.js';
import { Turns } from '../../turns.js';
import { type BackendPool, compilesRegions, type OpenBackend, weightCopiesOf } from '../backend-pool.js';
import { probe, probeSession, type Quietly } from './probe.js';

export interface SurveyOptions {
  readonly cacheFolder?: string;
  /** Measures again whatever the cache holds. */
  readonly afresh?: boolean;
  readonly quietly: Quietly;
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
  private readonly turns = new Turns();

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
      if (!(error instanceof HexlingError)) throw error;
      this.failures.set(kind, error.message);
    } finally {
      if (on) await this.pool.release(on.backend);
    }
  }

  /** Times follow from the model's shapes and types, so those are hashed and not its gigabytes of weights. */
  private async fileFor({ backend, capabilities }: OpenBackend): Promise<VersionedFile<BackendProfile> | undefined> {
    if (!this.options.cacheFolder) return undefined;
    const { PROFILE_FORMAT, backendProfileSchema } = await import('../../placement/profile-schema.js');
    const { layers, family, fileBytes } = this.model;
    const { activations, maxRows } = this.session;
    const software = [capabilities.device, capabilities.binaryHash, packageVersion(), process.version, release()];
    const key = JSON.stringify([family, fileBytes, layers.map(kindOf), software, activations, maxRows]);
    const name = `${backend.name}-${createHash('sha256').update(key).digest('hex').slice(0, 24)}.json`;
    return new VersionedFile(join(this.options.cacheFolder, 'profiles', name), PROFILE_FORMAT, backendProfileSchema);
  }
}
