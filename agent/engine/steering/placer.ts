/** Puts settings and caps in force, and keeps `auto` at the best that is known. One change is made at a time. */
import { setTimeout as sleep } from 'node:timers/promises';
import { splitName } from '../../backend/names.js';
import { HexlingError, messageOf } from '../../errors.js';
import { moveCost, predict } from '../../placement/cost-model.js';
import { backendsOf, countLayers, isSameLayout, type LayerCaps, type Layout } from '../../placement/layout.js';
import { corrected } from '../../placement/live-timings.js';
import { formatPlacement } from '../../placement/placement.js';
import { Mutex } from '../../util/mutex.js';
import { blaming, type EngineSettings, type Proposal, type Steering } from '../settings.js';
import type { Arrangement } from './arrangement.js';
import { Chooser, isPlanned } from './chooser.js';
import { type Demands, demandsOf, type Ground, isAllowed, refusingFaults } from './demands.js';
import type { Meters } from './metered-run.js';
import { type Limits, looserOf } from './pacer.js';
import { ProfileRetries } from './profile-retries.js';
import { renewedBackends } from './renewal.js';

const REVIEW_EVERY_MS = 30_000;
/** A review moves layers for this share of the time, if that repays the move within so many tokens. */
const WORTHWHILE = { gain: 0.05, tokens: 2000 };
/** Long enough to read a cached profile, so that the weights are not loaded twice. */
const PATIENCE_MS = 3000;

export class Placer implements Steering {
  private given: EngineSettings = {};
  private demands?: Demands;
  private caps: LayerCaps = {};
  private reviewedAt = performance.now();
  private learnedAt = performance.now();
  private readonly chooser: Chooser;
  private readonly retries: ProfileRetries;
  private readonly changes = new Mutex();

  constructor(
    private readonly ground: Ground,
    private readonly arrangement: Arrangement,
    private readonly meters: Meters,
  ) {
    this.chooser = new Chooser(
      ground,
      { quietly: (work) => arrangement.inTurn(work), onFailure: (kind, reason) => this.retries.failed(kind, reason) },
      () => meters.usage.mix,
    );
    this.retries = new ProfileRetries(ground, (kind) => {
      this.chooser.forgetFailure(kind);
      this.inBackground(this.measureAndReview());
    });
  }

  /** The settings in force, and how many sequences they leave memory for. */
  get allowance(): Pick<Demands, 'settings' | 'usableSlots' | 'drafts'> {
    return this.inForce();
  }

  configure(given: EngineSettings): Promise<void> {
    return this.changes.take(() => this.apply(given));
  }

  /** Changes some settings and keeps the others. */
  amend(settings: EngineSettings): Promise<void> {
    return this.changes.take(() => this.apply({ ...this.given, ...settings }));
  }

  idle(): Promise<void> {
    return this.changes.idle();
  }

  layers(): Record<string, number> {
    return countLayers(this.arrangement.actual);
  }

  setDuty(duty: number): void {
    this.meters.pacer.setDuty(duty);
  }

  async propose(caps: LayerCaps): Promise<Proposal> {
    const demands = this.inForce();
    await this.measure(demands);
    return this.describe(demands, await this.chooser.choose(demands, caps));
  }

  /** Does not wait for a profile: a hot unit is relieved at once. */
  cap(caps: LayerCaps): Promise<Proposal> {
    return this.changes.take(async () => {
      const demands = this.inForce();
      const layout = await this.chooser.chooseAndStart(demands, caps);
      const proposal = this.describe(demands, layout);
      await this.put(layout);
      this.caps = caps;
      return proposal;
    });
  }

  /** Called as requests come. Now and then it learns from the live timings, and plans again. */
  reviewIfDue(): void {
    if (this.demands && isPlanned(this.demands) && performance.now() - this.reviewedAt > REVIEW_EVERY_MS) {
      this.reviewedAt = performance.now();
      this.inBackground(this.measureAndReview());
    }
  }

  /** For one kind of back end, or all. Returns those that could not be measured and are being tried again. */
  retryProfiles(kind?: string): string[] {
    return this.retries.clear(kind);
  }

  review(): Promise<void> {
    return this.changes.take(async () => {
      const demands = this.inForce();
      await this.learn();
      const { msPerToken, currentMsPerToken, moveMs } = this.describe(
        demands,
        await this.chooser.choose(demands, this.caps),
      );
      const savedMs = currentMsPerToken - msPerToken;
      if (savedMs <= WORTHWHILE.gain * currentMsPerToken || savedMs * WORTHWHILE.tokens < moveMs) return;
      await this.put(await this.chooser.chooseAndStart(demands, this.caps));
    });
  }

  private async apply(given: EngineSettings): Promise<void> {
    const { ground, arrangement, demands: before } = this;
    const demands = await demandsOf(ground, given, arrangement.wanted, before);
    const { settings, session } = demands;
    const pending = await this.awaitProfile(demands);
    const keeps = pending && before && isPlanned(before) && this.isStillGood(demands);
    const layout = keeps ? arrangement.wanted : await this.chooser.chooseAndStart(demands, this.caps);
    const backends = await renewedBackends(ground.pool, session);

    // A move or a power mode waits for the step in flight, which a low limit, old or new, can stretch to hours.
    const old = before?.settings ?? {};
    const waits = backends.length > 0 || !isSameLayout(layout, arrangement.wanted) || settings.power !== old.power;
    this.setLimits(settings, waits ? looserOf(settings, old) : settings);
    try {
      await blaming('placement', () =>
        refusingFaults(async () => {
          if (!before && !ground.options.prepareInBackground) await arrangement.compiler.compileNow(layout);
          if (backends.length === 0) ground.pool.session = session;
          await this.put(layout, backends.length > 0 ? { session, backends } : undefined);
        }),
      );
    } catch (error) {
      this.setLimits(old);
      throw error;
    }
    [this.given, this.demands] = [given, demands];
    await this.settle(settings, old);
    if (pending) this.inBackground(pending.done.then(() => this.review()));
  }

  /** Returns the measuring that goes on beside the requests, if `auto` has to do without it for now. */
  private async awaitProfile(demands: Demands): Promise<{ done: Promise<void> } | undefined> {
    const isKnown = async () => this.chooser.surveyFor(demands).knows(await this.chooser.candidates(demands));
    if (!isPlanned(demands) || (await isKnown())) return undefined;
    const done = this.measure(demands);
    done.catch(() => {});
    if (!this.ground.options.prepareInBackground) await done;
    else if (!this.demands) await Promise.race([done, sleep(PATIENCE_MS, undefined, { ref: false })]);
    return (await isKnown()) ? undefined : { done };
  }

  /** Whether the layout in force can stay until the profile for new demands is there. */
  private isStillGood({ settings, spareBytes, fixed }: Demands): boolean {
    const isAuto = !fixed.decode && !fixed.prefill;
    const needsNoMore =
      settings.memoryMb === this.demands?.settings.memoryMb || spareBytes >= this.inForce().spareBytes;
    return (
      isAuto && needsNoMore && backendsOf(this.arrangement.wanted).every((backend) => isAllowed(settings, backend))
    );
  }

  /** What follows a change and cannot fail it: power mode, limits, and the end of plugins that are no longer allowed. */
  private async settle(settings: EngineSettings, before: EngineSettings): Promise<void> {
    const { arrangement } = this;
    const { pool } = this.ground;
    const setPower = () => arrangement.withRecovery(() => pool.setPower(settings.power ?? 'balanced'));
    try {
      if (settings.power !== before.power) await arrangement.inTurn(setPower);
    } finally {
      if (!arrangement.closed) this.setLimits(settings);
    }
    for (const [name, { backend }] of [...pool.running]) if (!isAllowed(settings, name)) await pool.release(backend);
  }

  private setLimits(limits: Limits, forNow = limits): void {
    this.meters.pacer.setLimits(forNow);
    this.arrangement.compileFor(limits.bytesPerSecond ?? 0);
  }

  private async put(...[layout, renewal]: Parameters<Arrangement['put']>): Promise<void> {
    if (!renewal && isSameLayout(layout, this.arrangement.wanted)) return;
    await this.learn();
    await this.arrangement.put(layout, renewal);
    this.meters.usage.takeSamples();
  }

  private async measure(demands: Demands): Promise<void> {
    await this.chooser.surveyFor(demands).cover(await this.chooser.candidates(demands));
  }

  /** Measures outside a turn, so that a hot unit's cap does not wait for it. */
  private async measureAndReview(): Promise<void> {
    await this.changes.idle();
    if (!this.demands || !isPlanned(this.demands)) return;
    await this.measure(this.demands);
    await this.review();
  }

  private async learn(): Promise<void> {
    const { demands } = this;
    const problem = demands && (await this.chooser.problem(demands, {}));
    const samples = this.meters.usage.takeSamples();
    if (!problem || samples.length === 0 || this.arrangement.closed) return;
    const profile = corrected(problem, this.arrangement.actual, samples, performance.now() - this.learnedAt);
    this.learnedAt = performance.now();
    await this.chooser.surveyFor(demands).update(profile);
  }

  /** Times are 0 where nothing has been measured. */
  private describe(demands: Demands, layout: Layout): Proposal {
    const { actual } = this.arrangement;
    const { layers } = this.ground.model;
    const profile = this.chooser.surveyFor(demands).profile() ?? {};
    const situation = { layers, session: demands.session, profile, mix: this.meters.usage.mix };
    const isMeasured = [layout, actual].flatMap(backendsOf).every((backend) => profile[splitName(backend).kind]);
    const msOf = (each: Layout) => (isMeasured ? predict(situation, each).requestMs / situation.mix.outputTokens : 0);
    return {
      placement: formatPlacement(layout.decode, layers),
      layers: countLayers(layout),
      msPerToken: msOf(layout),
      currentMsPerToken: msOf(actual),
      ...moveCost(situation, actual, layout),
    };
  }

  private inForce(): Demands {
    if (!this.demands) throw new HexlingError('internal', 'the model has not been placed yet; please report this');
    return this.demands;
  }

  private inBackground(work: Promise<void>): void {
    work.catch((error: unknown) => {
      if (this.arrangement.closed) return;
      const message = `The placement stays as it is: ${messageOf(error)}`;
      this.ground.options.onEvent?.({ type: 'planning_failed', message });
    });
  }
}
