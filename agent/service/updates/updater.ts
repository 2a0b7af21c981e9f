/** Works toward the desired model, one attempt at a time. All that a restart needs to go on is in the record. */
import { setTimeout as sleep } from 'node:timers/promises';
import type { Engine } from '../../engine/types.js';
import { messageOf } from '../../errors.js';
import { sizeOf } from '../../model/disk.js';
import { hashFile } from '../../model/hub/digest.js';
import { problemOf } from '../../protocol/problem.js';
import type { ModelStore, Release } from '../../store/model-record.js';
import { backoffMs } from '../../util/backoff.js';
import type { Agent } from '../agent.js';
import { type Desired, desiredOf } from './desired.js';
import { saveIfPossible } from './first-model.js';
import { findDamage } from './integrity.js';
import { bytesToFetch, obtain } from './obtain.js';
import { UpdateReport } from './report.js';
import { inTurnToLoad, type SwitchOptions, switchTo } from './switch.js';

// Retained manifests arrive one by one, the weakest first.
const SETTLE_MS = 200;
const RETRY_GROWTH = 4;
const LONGEST_PAUSE_MS = 86_400_000;
const LONGEST_FIRST_PAUSE_MS = 900_000;
/** The same bytes would fail in the same way. */
const HOPELESS = ['invalid_model', 'unsupported_model', 'model_not_found'];
const CRASHED = { code: 'interrupted', message: 'The agent died while loading this model. It may need more memory.' };

export class Updater {
  private readonly report: UpdateReport;
  private job?: { readonly desired?: Desired; readonly cancel: AbortController };
  private running = Promise.resolve();
  private probation?: NodeJS.Timeout;
  private started = false;
  /** Whether the active model's file had its hash when it was last read. */
  private isVerified = false;
  private asFirst?: (engine: Engine) => void;

  constructor(
    private readonly agent: Agent,
    private readonly store: ModelStore,
  ) {
    this.report = new UpdateReport(agent);
  }

  /** Once the first model is in force and verified. */
  start(): void {
    this.started = true;
    this.isVerified = true;
    this.watchProbation();
    this.reconsider();
  }

  /** For a device that has no model at all: a delivered one, or the configured one if that works again first. */
  firstToLoad(configured: () => Promise<Engine>): Promise<Engine> {
    const { signal } = this.agent;
    return new Promise((resolve, reject) => {
      signal.throwIfAborted();
      signal.addEventListener('abort', () => reject(signal.reason));
      this.asFirst = (engine) => {
        this.asFirst = undefined;
        resolve(engine);
      };
      this.start();
      this.keepTrying(configured).catch(reject);
    });
  }

  /** After a change of the manifests. Work on a model that is no longer desired is given up. */
  reconsider(): void {
    const { agent, store } = this;
    if (agent.signal.aborted) return;
    this.reportRecord();
    if (!this.started) return;
    const desired = desiredOf(store.record, agent.targets, agent.deviceId);
    if (this.job && this.job.desired?.wish === desired?.wish) return;
    this.job?.cancel.abort();
    const cancel = new AbortController();
    this.job = { desired, cancel };
    this.running = this.running
      .then(() => this.pursue(desired, cancel.signal))
      .catch((error: unknown) => {
        if (!cancel.signal.aborted) agent.log.error(`The update stopped: ${messageOf(error)}`);
      });
  }

  cancel(): Promise<void> {
    clearTimeout(this.probation);
    this.job?.cancel.abort();
    return this.running;
  }

  private reportRecord(): void {
    this.report.record(this.store.record, this.isVerified);
  }

  private serves({ sha256 }: Desired['model']): boolean {
    return this.isVerified && this.store.record.active?.sha256 === sha256;
  }

  /** A new manifest names the active model. Pushing it again is how an operator repairs its file. */
  private async adopt(active: Release, desired: Desired, signal: AbortSignal): Promise<void> {
    const { agent, store } = this;
    this.report.state(desired, 'verifying');
    const damage = await findDamage(store.pathOf(active), active, signal);
    this.isVerified = !damage;
    if (damage) agent.emit({ type: 'model_damaged', message: damage.message }, 'error');
    else {
      store.record.active = {
        ...active,
        name: desired.model.name,
        target: desired.target,
        version: desired.wish.version,
      };
      await saveIfPossible(agent, store);
    }
    this.reportRecord();
  }

  /** Boards boot before their network and their mounts. */
  private async keepTrying(configured: () => Promise<Engine>): Promise<void> {
    const { agent } = this;
    for (let failures = 0; this.asFirst; failures++) {
      const pauseMs = backoffMs(failures, 1000 * agent.config.updates.retry_seconds, LONGEST_FIRST_PAUSE_MS);
      await sleep(pauseMs, undefined, { signal: agent.signal });
      await inTurnToLoad(agent, async () => this.asFirst?.(await configured())).catch((error: unknown) =>
        agent.log.warn(`Still without a model: ${messageOf(error)}`),
      );
    }
  }

  private async pursue(desired: Desired | undefined, signal: AbortSignal): Promise<void> {
    const { agent, store, report } = this;
    signal.throwIfAborted();
    if (!desired) return report.nothingDesired();
    const { target, wish, model } = desired;
    const { attempts, retry_seconds } = agent.config.updates;
    const { active } = store.record;
    if (active?.sha256 === model.sha256) {
      if (active.target !== target || active.version !== wish.version) await this.adopt(active, desired, signal);
    } else if (desired.held) {
      return report.state(desired, 'held');
    }
    while (!this.serves(model) && !wish.givenUp) {
      if (wish.tries >= attempts || (wish.tries > 0 && HOPELESS.includes(wish.error?.code ?? ''))) {
        wish.givenUp = 'failed';
        await saveIfPossible(agent, store);
        break;
      }
      const pauseMs = Math.min(LONGEST_PAUSE_MS, 1000 * retry_seconds * RETRY_GROWTH ** (wish.tries - 1));
      report.state(desired, wish.tries > 0 ? 'retrying' : 'waiting');
      await sleep(wish.tries > 0 ? pauseMs * (0.5 + Math.random()) : SETTLE_MS, undefined, { signal });
      await this.attempt(desired, signal);
    }
    // After a transfer that failed, the next push of the same file resumes it.
    await store.prune(wish.error?.code === 'download_failed' ? model.sha256 : undefined);
    this.reportRecord();
    report.state(desired, this.serves(model) ? 'active' : (wish.givenUp ?? 'failed'));
  }

  private async attempt(desired: Desired, signal: AbortSignal): Promise<void> {
    const { agent, store, report } = this;
    const { wish, model } = desired;
    const { tries, error: earlierError } = wish;
    const missing = await bytesToFetch(store, model);
    try {
      await store.prune(model.sha256);
      const release = await obtain(agent, store, desired, {
        signal,
        beforeFetch: async () => {
          await sleep(1000 * agent.config.updates.stagger_seconds * Math.random(), undefined, { signal });
          report.state(desired, 'downloading');
        },
        onState: (state, bytes) => {
          report.state(desired, state, bytes);
        },
      });
      const { active } = store.record;
      const isRepair = active?.sha256 === model.sha256;
      const previous = isRepair ? store.record.previous : (active ?? (await this.configuredRelease(signal)));
      // What the next start finds if loading kills us.
      Object.assign(wish, { tries: tries + 1, error: CRASHED });
      await store.save();
      wish.error = undefined;
      const options: SwitchOptions = {
        signal,
        onState: (state) => report.state(desired, state),
        commit: () => {
          Object.assign(wish, { tries: 0, error: undefined });
          return store.commit({ active: release, previous, unfinishedRuns: 1 });
        },
      };
      await inTurnToLoad(agent, () => switchTo(agent, store.pathOf(release), { ...options, asFirst: this.asFirst }));
      this.isVerified = true;
      this.watchProbation();
    } catch (error) {
      // Neither a stop, a newer manifest, a link that is down nor one that comes and goes says anything about this model.
      const problem = problemOf(error);
      const hasAdvanced = (await bytesToFetch(store, model)) < missing;
      const isOutage = problem.code === 'download_failed' && (hasAdvanced || !agent.link.online) && tries > 0;
      Object.assign(wish, { tries: signal.aborted || isOutage ? tries : tries + 1 });
      wish.error = signal.aborted ? earlierError : problem;
      // The prompts' journal needs the room more than a transfer that cannot finish.
      if (problem.code === 'io_failed') await store.prune();
      await saveIfPossible(agent, store);
      signal.throwIfAborted();
    }
  }

  /** So that `model rollback` can name the model that the device was set up with. */
  private async configuredRelease(signal: AbortSignal): Promise<Release | undefined> {
    const { model, modelPath: path } = this.agent.engine.status() ?? {};
    const size = path && (await sizeOf(path));
    if (!path || !size) return undefined;
    return {
      name: model?.slice(0, 128) || 'configured',
      size,
      sha256: await hashFile(path, 'sha256', { signal }),
      path,
    };
  }

  private watchProbation(): void {
    const { agent, store } = this;
    clearTimeout(this.probation);
    if (store.record.unfinishedRuns === undefined || agent.signal.aborted) return;
    const pass = async (): Promise<void> => {
      store.record.unfinishedRuns = undefined;
      await saveIfPossible(agent, store);
      this.reportRecord();
    };
    this.probation = setTimeout(pass, 1000 * agent.config.updates.probation_seconds).unref();
  }
}
