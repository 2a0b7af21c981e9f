/** The running agent's part in its own update: it takes the messages, prepares the release, and reports. */
import { setTimeout as sleep } from 'node:timers/promises';
import { lt, valid } from 'semver';
import { HexlingError, messageOf } from '../../errors.js';
import type { Standing } from '../../protocol/change-report.js';
import { validate } from '../../protocol/fields.js';
import { type Problem, problemOf } from '../../protocol/problem.js';
import { releaseMessageSchema } from '../../protocol/release.js';
import { type Delivered, type ReleaseRecord, ReleaseStore, type ReleaseWish } from '../../store/release-record.js';
import { backoffMs } from '../../util/backoff.js';
import { Mutex } from '../../util/mutex.js';
import { packageVersion } from '../../util/package-version.js';
import { decodeText } from '../../util/text.js';
import type { Agent, TargetMessage } from '../agent.js';
import { Inbox, requireNewer, requireUnexpired } from '../inbox.js';
import { abilitiesOf, watchProbation } from '../probation.js';
import { LAUNCHED_VARIABLE } from './contract.js';
import { prepare } from './prepare.js';
import { describe } from './proof.js';

// Retained messages arrive one by one, the weakest first.
const SETTLE_MS = 500;
const PROGRESS_STEP = 5;
const LONGEST_PAUSE_MS = 86_400_000;

export class AgentUpdater {
  private readonly store: ReleaseStore;
  /** The hash of the delivered release that this process is. */
  private readonly running = process.env[LAUNCHED_VARIABLE];
  private readonly jobs = new Mutex();
  private job?: { readonly wish?: ReleaseWish; readonly cancel: AbortController };
  private progress?: Pick<Standing, 'percent' | 'error'>;

  private constructor(private readonly agent: Agent) {
    this.store = new ReleaseStore(agent.folder);
  }

  static async start(agent: Agent): Promise<void> {
    const updater = new AgentUpdater(agent);
    const loss = await updater.store.load();
    if (loss)
      agent.emit({ type: 'agent_record_lost', message: `${loss} The retained release is taken anew.` }, 'error');
    const inbox = new Inbox(agent, 'agent', (message) => updater.admit(message));
    agent.subscribe('agent', (message) => inbox.receive(message), { staged: true });
    agent.events.on('keys_changed', () => updater.reconsider());
    agent.onStop(() => updater.jobs.idle());
    updater.watchTrial();
    void agent.whenLoaded().then(() => updater.markStarted());
    updater.reconsider();
  }

  /** The strongest target's. One that a revoked key has only asked for does not count. */
  private get desired(): ReleaseWish | undefined {
    const { targets, trust } = this.agent;
    return targets
      .map((target): ReleaseWish | undefined => this.store.record.wishes[target])
      .findLast(
        (wish) => wish?.release && (wish.release.sha256 === this.running || trust.allows('agent', wish.signed_by)),
      );
  }

  private async admit({ payload, target }: TargetMessage): Promise<void> {
    const { agent, store } = this;
    const { body, keyId } = await agent.trust.verify(payload, { kind: 'agent', target });
    const message = validate(releaseMessageSchema, body, 'The release', 'invalid_request');
    const { version } = message;
    const file = message.withdrawn ? undefined : message;
    const known: ReleaseWish | undefined = store.record.wishes[target];
    const isRepeat = known?.version === version && known.release?.sha256 === file?.sha256;
    if (isRepeat && known.signed_by === keyId) return;
    if (!isRepeat) {
      requireNewer(agent, 'agent', version, known, store.floors.get(target));
      requireUnexpired(agent, 'agent', message.expires);
    }
    if (!isRepeat && file && !file.rollback && (!valid(file.name) || lt(file.name, packageVersion()))) {
      const reason = `The release ${file.name} is older than ${packageVersion()}, which this device runs`;
      throw new HexlingError('invalid_request', `${reason}. To go back on purpose, give --allow-older.`);
    }
    const { list } = agent.trust;
    if (!list)
      throw new HexlingError('io_failed', 'The trust list is not stored, so no release could be verified at a start.');
    const signed = { target, token: decodeText(payload, 'The release') };
    const release = file && { name: file.name, sha256: file.sha256, message: signed, list };
    const wish = { ...(isRepeat ? known : { tries: 0 }), version, signed_by: keyId, release };
    await store.commit({ wishes: { ...store.record.wishes, [target]: wish } });
    this.reconsider();
  }

  private reconsider(): void {
    const { agent, desired: wish } = this;
    this.report();
    // With no release desired, a withdrawal may have come.
    if (agent.signal.aborted || (wish && this.job?.wish === wish)) return;
    this.job?.cancel.abort();
    const job = { wish, cancel: new AbortController() };
    this.job = job;
    const signal = AbortSignal.any([job.cancel.signal, agent.signal]);
    void this.jobs.take(() =>
      this.pursue(wish, signal).catch((error: unknown) => {
        if (!signal.aborted) agent.log.error(`The agent's update stopped: ${messageOf(error)}`);
      }),
    );
  }

  private async pursue(wish: ReleaseWish | undefined, signal: AbortSignal): Promise<void> {
    const { agent, store, running } = this;
    this.progress = undefined;
    await sleep(SETTLE_MS, undefined, { signal });
    const { active, wishes } = store.record;
    const release = wish?.release;
    if (!release) {
      const isWithdrawn =
        active && running && active.message.target in wishes && !wishes[active.message.target].release;
      return isWithdrawn ? this.switchTo(undefined, signal) : store.prune();
    }
    if (release.sha256 === running) {
      // The newest proof, so that the release outlasts a change of the root key.
      if (active?.message.token !== release.message.token) await store.commit({ active: release });
      return store.prune();
    }
    const { attempts, retry_seconds } = agent.config.updates;
    while (!wish.givenUp) {
      if (wish.tries >= attempts || wish.error?.code === 'invalid_request') wish.givenUp = 'failed';
      else {
        const pauseMs = wish.tries > 0 ? backoffMs(2 * wish.tries - 2, 1000 * retry_seconds, LONGEST_PAUSE_MS) : 0;
        await sleep(pauseMs, undefined, { signal });
        if (await this.attempt(wish, release, signal)) return;
      }
      await store.save().catch((error: unknown) => agent.log.warn(messageOf(error)));
      this.report();
    }
    await store.prune();
    const message = `Release ${release.name} is given up. ${wish.error?.message}`;
    agent.emit({ type: 'agent_update', state: wish.givenUp, version: wish.version, message }, 'error');
  }

  private async attempt(wish: ReleaseWish, release: Delivered, signal: AbortSignal): Promise<boolean> {
    const file = describe(release);
    let [first, last] = [Number.POSITIVE_INFINITY, 0];
    const onBytes = (bytes: number, error?: Problem): void => {
      [first, last] = [Math.min(first, bytes), bytes];
      this.progress = { percent: PROGRESS_STEP * Math.floor((100 * bytes) / file.size / PROGRESS_STEP), error };
      this.report();
    };
    try {
      await prepare(this.agent, this.store, file, { signal, onBytes });
      await this.switchTo(release, signal);
      return true;
    } catch (error) {
      signal.throwIfAborted();
      wish.error = problemOf(error);
      // A link that is down, or comes and goes, says nothing about the release.
      const isOutage =
        wish.error.code === 'download_failed' && ((last > first && last < file.size) || !this.agent.link.online);
      if (!isOutage || wish.tries === 0) wish.tries++;
      return false;
    } finally {
      this.progress = undefined;
    }
  }

  private async switchTo(release: Delivered | undefined, signal: AbortSignal): Promise<void> {
    const { agent, store } = this;
    await agent.whenLoaded();
    signal.throwIfAborted();
    await store.commit({ next: { release, before: store.record.trial?.before ?? abilitiesOf(agent) } });
    this.report();
    const name = release ? `release ${release.name}` : 'the installed package';
    agent.emit({ type: 'agent_update', state: 'switching', message: `Restarting as ${name}` });
    agent.relaunch(`it switched to ${name}`);
  }

  private async markStarted(): Promise<void> {
    const { agent, store } = this;
    if (store.record.failedStarts)
      await store.commit({ failedStarts: 0 }).catch((error) => agent.log.warn(messageOf(error)));
  }

  private watchTrial(): void {
    const { agent, store, running } = this;
    if (!running || !store.record.trial) return;
    const change = async (
      fields: (trial: NonNullable<ReleaseRecord['trial']>) => object | undefined,
    ): Promise<void> => {
      const { trial } = store.record;
      const changed = trial && fields(trial);
      if (trial) await store.commit({ trial: changed && { ...trial, ...changed } });
      this.report();
    };
    const verdicts = {
      onProven: () => change(() => ({ isProven: true })),
      onPassed: () => change(() => undefined),
      onFailed: (error: Problem) =>
        change(() => ({ error })).finally(() => agent.relaunch(`its new release failed. ${error.message}`)),
    };
    // From the start of the process, as the launcher counts.
    watchProbation(agent, store.record.trial.before, verdicts, 0);
    agent.onStop((exitStatus) => exitStatus === 1 || change((trial) => ({ unfinishedRuns: trial.unfinishedRuns - 1 })));
  }

  private standingOf(wish: ReleaseWish): Standing {
    const { running, desired, progress } = this;
    const { trial, active, next, wishes } = this.store.record;
    const { version, release, error, givenUp } = wish;
    if (!release) {
      const isLeaving =
        running &&
        (desired
          ? desired.release?.sha256 !== running && !desired.givenUp
          : wishes[active?.message.target ?? ''] === wish);
      return { version, state: isLeaving ? 'waiting' : 'active' };
    }
    if (release.sha256 === running) return { version, state: trial && !trial.isProven ? 'trial' : 'active' };
    if (givenUp) return { version, state: givenUp, error };
    if (wish !== desired) return { version, state: 'overridden' };
    if (next) return { version, state: 'switching' };
    return progress ? { version, state: 'downloading', ...progress } : { version, state: 'waiting', error };
  }

  private report(): void {
    const { wishes, trial } = this.store.record;
    const targets = Object.entries(wishes).map(([target, wish]) => [target, this.standingOf(wish)]);
    this.agent.report('agent', { sha256: this.running, probation: !!trial, targets: Object.fromEntries(targets) });
  }
}
