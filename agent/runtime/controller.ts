/** Puts settings and caps in force for one model, and keeps `auto` at the best that is known. One change at a time. */
import { setTimeout as sleep } from 'node:timers/promises';
import type { SessionOptions } from '../backend/backend.js';
import { CPU } from '../backend/names.js';
import { messageOf } from '../errors.js';
import { corrected } from '../placement/live-timings.js';
import {
  backendsOf,
  countLayers,
  extraBytes,
  isSamePlacement,
  type LayerCaps,
  type Placement,
} from '../placement/placement.js';
import { Mutex } from '../util/mutex.js';
import { type Backends, footprintOf, type Instance } from './backends.js';
import type { Compiler } from './compiler.js';
import { isPlanned, Planner } from './planner.js';
import { type Limits, looserOf } from './rate-limiter.js';
import {
  isAllowed,
  type PlacedModel,
  type ResolvedSettings,
  refuseFault,
  resolveSettings,
} from './resolve-settings.js';
import { NOWHERE, type Runner } from './runner.js';
import { blaming, type EngineSettings, type Proposal } from './settings.js';
import type { EventListener } from './status.js';

const REVIEW_EVERY_MS = 30_000;
/** A review moves layers if that saves this share of the time, and repays the move within so many tokens. */
const WORTHWHILE = { gain: 0.05, tokens: 2000 };
/** Long enough to read a cached profile, so that the weights are not loaded twice. */
const PATIENCE_MS = 3000;

export class Controller {
  /** Undefined until the first `configure` has succeeded. */
  inForce?: ResolvedSettings;
  private isPlaced = false;
  private reviewedAt = performance.now();
  private learnedAt = performance.now();
  private readonly backends: Backends;
  private readonly planner: Planner;
  private readonly changes = new Mutex();

  constructor(
    private readonly model: PlacedModel,
    private readonly runner: Runner,
    private readonly compiler: Compiler,
    /** What `configure` lays its settings over. */
    private readonly base: EngineSettings,
    private readonly onEvent?: EventListener,
  ) {
    this.backends = runner.backends;
    this.planner = new Planner(model, this.backends, () => this.reviewInBackground());
  }

  /** See `Engine.configure`. */
  configure(given: EngineSettings): Promise<void> {
    return this.changes.take(() => this.apply(given));
  }

  layers(): Record<string, number> {
    return countLayers(this.runner.actual);
  }

  /** Undefined for a model that is not placed yet. */
  async propose(caps: LayerCaps): Promise<Proposal | undefined> {
    const { inForce, planner } = this;
    if (!inForce) return undefined;
    await this.measure(inForce);
    return planner.price(inForce, this.runner.actual, await planner.choose(inForce, caps));
  }

  /** Does not wait for a profile: a hot unit is relieved at once. */
  followCaps(): Promise<Proposal | undefined> {
    return this.changes.take(async () => {
      const { inForce, planner } = this;
      if (!inForce || this.backends.closed.aborted) return undefined;
      const placement = await planner.chooseAndStart(inForce);
      const proposal = planner.price(inForce, this.runner.actual, placement);
      await this.put(placement, inForce);
      return proposal;
    });
  }

  /** Called as requests come. Now and then it learns from the live timings, and plans again. */
  reviewIfDue(): void {
    if (performance.now() - this.reviewedAt > REVIEW_EVERY_MS) this.reviewInBackground();
  }

  private async apply(given: EngineSettings): Promise<void> {
    const { backends, runner, base, inForce: before } = this;
    const { limiter, options } = backends.device;
    const resolved = await resolveSettings(this.model, backends, { base, given }, runner.wanted, before);
    const { settings } = resolved;
    const isMeasuring = !(await this.awaitProfile(resolved));
    const keeps = isMeasuring && before && isPlanned(before) && this.isStillGood(before, resolved);
    const placement = keeps ? runner.wanted : await this.planner.chooseAndStart(resolved);
    const restarted = await this.restartFor(resolved.session);

    // A move or a power mode waits for the step in flight, which a low limit, old or new, can stretch to hours.
    const old = limiter.limits;
    const newPower = settings.power !== before?.settings.power;
    const waits = restarted.length > 0 || !isSamePlacement(placement, runner.wanted) || newPower;
    this.setLimits(settings, before && waits ? looserOf(settings, old) : settings);
    try {
      await blaming('placement', async () => {
        if (!before && !options.prepareInBackground) await this.compiler.compileNow(placement).catch(refuseFault);
        await this.put(placement, resolved, restarted).catch(refuseFault);
      });
    } catch (error) {
      this.setLimits(old);
      throw error;
    }
    this.inForce = resolved;
    if (newPower) await this.exclusively(() => this.setPower(settings));
    this.setLimits(settings);
    for (const [name, on] of [...backends.running]) if (!isAllowed(settings, name)) await backends.release(on);
    this.isPlaced = true;
    if (isMeasuring) this.reviewInBackground();
  }

  /** False if `auto` has to do without its profile for now, which is then measured beside the requests. */
  private async awaitProfile(resolved: ResolvedSettings): Promise<boolean> {
    const isKnown = async () => this.planner.profilerFor(resolved).knows(await this.planner.candidates(resolved));
    if (!isPlanned(resolved) || (await isKnown())) return true;
    const done = this.measure(resolved);
    done.catch(() => {});
    if (!this.backends.device.options.prepareInBackground) await done;
    else if (!this.inForce) await Promise.race([done, sleep(PATIENCE_MS, undefined, { ref: false })]);
    return isKnown();
  }

  /** Whether the placement in force can stay until the profile for the new settings is there. */
  private isStillGood(before: ResolvedSettings, { settings, spareBytes, fixed }: ResolvedSettings): boolean {
    const needsNoMore = settings.memoryMb === before.settings.memoryMb || spareBytes >= before.spareBytes;
    const isStillAllowed = backendsOf(this.runner.wanted).every((backend) => isAllowed(settings, backend));
    return !fixed.decode && !fixed.prefill && needsNoMore && isStillAllowed;
  }

  /** Threads and activations are fixed when a back end opens, so a change needs new instances. All start, or none. */
  private async restartFor(session: SessionOptions): Promise<Instance[]> {
    const { backends } = this;
    const restarted: Instance[] = [];
    try {
      for (const [name, { capabilities }] of [...backends.running]) {
        const key = name === CPU ? 'threads' : 'activations';
        // An NPU has one way to multiply, like the CPU.
        if (session[key] === backends.session[key] || capabilities.unit === 'npu') continue;
        restarted.push(await blaming(key, () => backends.start(name, session)));
      }
      return restarted;
    } catch (error) {
      for (const on of restarted) await backends.release(on);
      throw error;
    }
  }

  private async setPower({ power = 'balanced' }: EngineSettings): Promise<void> {
    this.backends.power = power;
    for (const { backend, compiling } of [...this.backends.running.values()]) {
      if (!compiling) await backend.setPower(power).catch((error: unknown) => this.runner.recover(error));
    }
    await this.runner.settle();
  }

  private setLimits(limits: Limits, forNow = limits): void {
    const { limiter, tenants } = this.backends.device;
    // The settings of a model that has been loading may be older than those of the models beside it.
    if (this.isPlaced || tenants.size === 1) limiter.setLimits(forNow);
    this.compiler.bytesPerSecond = limits.bytesPerSecond ?? 0;
  }

  /** Nothing steps a model before its first settings are in force, so other models go on answering while it loads. */
  private exclusively(work: () => Promise<void>): Promise<void> {
    return this.runner.wanted === NOWHERE ? work() : this.backends.device.lock.take(work);
  }

  private async put(
    placement: Placement,
    resolved: ResolvedSettings,
    restarted: readonly Instance[] = [],
  ): Promise<void> {
    const { backends, runner } = this;
    const { session, needBytes } = resolved;
    backends.closed.throwIfAborted();
    const copies = extraBytes(placement, this.model.layers, session, (name) => footprintOf(backends.running.get(name)));
    backends.device.memory.reserved.set(backends, needBytes + copies);
    backends.session = session;
    if (restarted.length === 0 && isSamePlacement(placement, runner.wanted)) return;
    await this.learn();
    await this.exclusively(() => {
      for (const on of restarted) backends.adopt(on);
      return runner.place(placement);
    });
    backends.usage.takeSamples();
  }

  private async measure(resolved: ResolvedSettings): Promise<void> {
    await this.planner.profilerFor(resolved).cover(await this.planner.candidates(resolved));
  }

  private reviewInBackground(): void {
    this.reviewedAt = performance.now();
    this.review().catch((error: unknown) => {
      if (this.backends.closed.aborted) return;
      this.onEvent?.({ type: 'planning_failed', message: `The placement stays as it is: ${messageOf(error)}` });
    });
  }

  /** Waits for the profile, and moves the layers if that pays. */
  async review(): Promise<void> {
    await this.changes.idle();
    if (!this.inForce || !isPlanned(this.inForce)) return;
    // Outside the mutex, so that a hot unit's cap does not wait for it.
    await this.measure(this.inForce);
    await this.changes.take(async () => {
      const { planner, runner, backends } = this;
      const inForce = await resolveSettings(
        this.model,
        backends,
        { base: this.inForce?.settings ?? {}, given: {} },
        runner.wanted,
        this.inForce,
      );
      await this.learn();
      const best = await planner.choose(inForce, backends.device.caps);
      const { msPerToken, currentMsPerToken, moveMs } = planner.price(inForce, runner.actual, best);
      const savedMs = currentMsPerToken - msPerToken;
      if (savedMs <= WORTHWHILE.gain * currentMsPerToken || savedMs * WORTHWHILE.tokens < moveMs) return;
      await this.put(await planner.chooseAndStart(inForce), inForce);
    });
  }

  private async learn(): Promise<void> {
    const { inForce, planner, backends } = this;
    const problem = inForce && (await planner.problem(inForce, {}));
    const samples = backends.usage.takeSamples();
    if (!problem || samples.length === 0 || backends.closed.aborted) return;
    const profile = corrected(problem, this.runner.actual, samples, performance.now() - this.learnedAt);
    this.learnedAt = performance.now();
    await planner.profilerFor(inForce).update(profile);
  }
}
