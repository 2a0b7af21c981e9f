/** Works toward one model's desired file, one attempt at a time. All that a restart needs to go on is in the record. */

import { setTimeout as sleep } from 'node:timers/promises';
import { messageOf } from '../../errors.js';
import { sizeOf } from '../../model/disk.js';
import { problemOf } from '../../protocol/problem.js';
import { trialSchema } from '../../protocol/trial.js';
import { ModelStore, type Release, type Wish } from '../../store/model-record.js';
import { Mutex } from '../../util/mutex.js';
import type { Agent } from '../agent.js';
import type { HostedModel } from '../models/hosted-model.js';
import { type Desired, desiredOf } from './desired.js';
import { checkedHash, DamagedModel } from './integrity.js';
import { Loader } from './loader.js';
import { bytesToFetch, obtain } from './obtain.js';
import { UpdateReport } from './report.js';
import { runTrial } from './trial.js';

// Retained manifests arrive one by one, the weakest first.
const SETTLE_MS = 200;
const RETRY_GROWTH = 4;
const LONGEST_PAUSE_MS = 86_400_000;
/** The same bytes would fail in the same way. */
const HOPELESS = ['invalid_model', 'unsupported_model', 'model_not_found'];
const CRASHED = { code: 'interrupted', message: 'The agent died while loading this model. It may need more memory.' };

export class Updater {
  readonly loader: Loader;
  readonly model: HostedModel;
  private readonly report: UpdateReport;
  private job?: { readonly desired?: Desired; readonly cancel: AbortController; isDone?: boolean };
  private readonly jobs = new Mutex();
  private probation?: NodeJS.Timeout;
  private started = false;

  constructor(
    private readonly agent: Agent,
    readonly store: ModelStore,
  ) {
    this.loader = new Loader(agent, store, () => this.resume());
    this.model = this.loader.model;
    this.report = new UpdateReport(agent, this.model, store.id === ModelStore.MAIN);
  }

  /** After a change of the manifests. Work on a model that is no longer desired is given up. */
  reconsider(): void {
    const { agent } = this;
    if (agent.signal.aborted) return;
    this.reportRecord();
    const desired = this.desired();
    if (!this.started || (this.job && this.job.desired?.wish === desired?.wish)) return;
    this.job?.cancel.abort();
    const job = { desired, cancel: new AbortController(), isDone: false };
    this.job = job;
    void this.jobs.take(async () => {
      await this.pursue(desired, job.cancel.signal).catch((error: unknown) => {
        if (!job.cancel.signal.aborted) agent.log.error(`The update stopped: ${messageOf(error)}`);
      });
      job.isDone = true;
    });
  }

  cancel(): Promise<void> {
    clearTimeout(this.probation);
    this.job?.cancel.abort();
    return this.jobs.idle();
  }

  async stop(): Promise<void> {
    await this.cancel();
    await this.loader.stop();
  }

  /** After each load, which may have fallen back from the desired file. */
  private resume(): void {
    if (!this.started) this.watchProbation();
    this.started = true;
    const { desired, isDone } = this.job ?? {};
    if (isDone && desired && !this.serves(desired.model)) this.job = undefined;
    this.reconsider();
  }

  private desired(): Desired | undefined {
    const { targets, deviceId, trust } = this.agent;
    const { record } = this.store;
    // What a revoked key has put in force stays until it is replaced. What it has only asked for is not done.
    const counts = ([, { signed_by, model }]: [string, Wish]): boolean =>
      !model || !signed_by || trust.allows('model', signed_by) || model.sha256 === record.active?.sha256;
    const wishes = Object.fromEntries(Object.entries(record.wishes).filter(counts));
    return desiredOf({ ...record, wishes }, targets, deviceId, this.model.givenName);
  }

  private reportRecord(): void {
    const { record } = this.store;
    this.report.record(record, this.desired(), record.active !== undefined && this.serves(record.active));
  }

  private serves({ sha256 }: Pick<Release, 'sha256'>): boolean {
    return this.model.file?.sha256 === sha256 && this.store.record.active?.sha256 === sha256;
  }

  /** A new manifest names the active model. Pushing it again is how an operator repairs its file. */
  private async adopt(active: Release, { model, target, wish }: Desired, signal: AbortSignal): Promise<void> {
    const { agent, store } = this;
    try {
      await checkedHash(store.pathOf(active), active, signal);
      store.record.active = { ...active, name: model.name, target, version: wish.version };
      await this.loader.save();
    } catch (error) {
      if (!(error instanceof DamagedModel)) throw error;
      if (this.model.file) this.model.file.sha256 = undefined;
      agent.emit({ type: 'model_damaged', message: error.message }, 'error');
    }
    this.reportRecord();
  }

  /** A model that only a push had added goes with its manifest. */
  private async removeIfWithdrawn(): Promise<void> {
    const { agent, store, model, loader } = this;
    const { active, wishes } = store.record;
    const isWithdrawn = !active?.target || (active.target in wishes && !wishes[active.target].model);
    if (model.state === 'absent' || model.isMain || loader.configured || !isWithdrawn) return;
    await store.commit({ active: undefined, previous: undefined, unfinishedRuns: undefined });
    await agent.models.change(() => model.clear('absent'));
    await store.prune();
    this.reportRecord();
    agent.emit({ type: 'model_removed', model: model.name, message: `The model ${model.name} is withdrawn.` });
  }

  /** A rollout that found no manifest on its target has none to put back, so its withdrawal asks for this. */
  private async undoIfAsked(signal: AbortSignal): Promise<void> {
    const { agent, store, model, loader } = this;
    const { active, previous, wishes } = store.record;
    if (!active?.target || wishes[active.target]?.undo !== active.sha256) return;
    const earlier = previous?.target ? previous : undefined;
    await agent.models.change(async () => {
      signal.throwIfAborted();
      const opened = await (earlier ? agent.models.open(model, store.pathOf(earlier)) : loader.openConfigured());
      const sha256 = await checkedHash(opened.engine.status().modelPath, earlier, signal).catch(async (error) => {
        await opened.engine.close();
        throw error;
      });
      await model.put(opened, sha256, () =>
        store.commit({ active: earlier, previous: undefined, unfinishedRuns: undefined }),
      );
    });
    await store.prune();
    this.reportRecord();
    agent.emit({ type: 'model_rolled_back', message: `Left the model ${active.name}, as its rollout was reverted.` });
  }

  private async pursue(desired: Desired | undefined, signal: AbortSignal): Promise<void> {
    const { agent, store, report } = this;
    signal.throwIfAborted();
    if (!desired) {
      await this.removeIfWithdrawn();
      await this.undoIfAsked(signal);
      return report.nothingDesired();
    }
    const { target, wish, model } = desired;
    const { attempts, retry_seconds } = agent.config.updates;
    const { active } = store.record;
    if (active?.sha256 === model.sha256) {
      if (active.target !== target || active.version !== wish.version) {
        report.state(desired, 'verifying');
        await this.adopt(active, desired, signal);
      }
    } else if (desired.held) {
      return report.state(desired, 'held');
    }
    while (!this.serves(model) && !wish.givenUp) {
      if (wish.tries >= attempts || (wish.tries > 0 && HOPELESS.includes(wish.error?.code ?? ''))) {
        wish.givenUp = 'failed';
        await this.loader.save();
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
        pathInForce: this.model.file?.path,
        beforeFetch: async () => {
          await sleep(1000 * agent.config.updates.stagger_seconds * Math.random(), undefined, { signal });
          report.state(desired, 'downloading');
        },
        onState: (state, bytes, problem) => report.state(desired, state, bytes, problem),
      });
      const { active } = store.record;
      const isRepair = active?.sha256 === model.sha256;
      const previous = isRepair ? store.record.previous : (active ?? (await this.configuredRelease()));
      // What the next start finds if loading kills us.
      Object.assign(wish, { tries: tries + 1, error: CRASHED });
      await store.save();
      wish.error = undefined;
      await this.switchTo(release, desired, signal, () => {
        Object.assign(wish, { tries: 0, error: undefined });
        return store.commit({ active: release, previous, unfinishedRuns: 1 });
      });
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
      await this.loader.save();
      signal.throwIfAborted();
    }
  }

  /** Load, trial, record, switch. After `commit` a restart loads the new file; any failure before it leaves the old. */
  private async switchTo(
    release: Release,
    desired: Desired,
    signal: AbortSignal,
    commit: () => Promise<void>,
  ): Promise<void> {
    const { agent, model, report } = this;
    const { models, config } = agent;
    let wasLoaded: HostedModel | undefined;
    const change = async (): Promise<void> => {
      signal.throwIfAborted();
      wasLoaded = models.all.find(({ loaded }) => loaded);
      report.state(desired, 'loading');
      const opened = await models.open(model, this.store.pathOf(release), (engine) => {
        report.state(desired, 'trial');
        const task = this.store.id === ModelStore.MAIN ? 'chat' : engine.task;
        const trial = trialSchema.parse(desired.wish.trial ?? {});
        if (!config.images) trial.names_colour = undefined;
        return runTrial(engine, task, trial, { timeoutMs: Math.ceil(config.updates.trial_seconds * 1000), signal });
      });
      report.state(desired, 'switching');
      await model.put(opened, release.sha256, async () => {
        signal.throwIfAborted();
        await commit();
      });
    };
    await models.change(change).catch(async (error: unknown) => {
      // It may have been unloaded for nothing.
      if (wasLoaded && !agent.signal.aborted) await models.load(wasLoaded).catch(() => {});
      throw error;
    });
  }

  /** So that `model rollback` can name the model that the device was set up with. */
  private async configuredRelease(): Promise<Release | undefined> {
    const { name, path, sha256 } = this.model.file ?? {};
    const size = path && (await sizeOf(path));
    return size && sha256 ? { name: name?.slice(0, 128) || 'configured', size, sha256, path } : undefined;
  }

  private watchProbation(): void {
    const { agent, store } = this;
    clearTimeout(this.probation);
    if (store.record.unfinishedRuns === undefined || agent.signal.aborted) return;
    const pass = async (): Promise<void> => {
      store.record.unfinishedRuns = undefined;
      await this.loader.save();
      this.reportRecord();
    };
    this.probation = setTimeout(pass, 1000 * agent.config.updates.probation_seconds).unref();
  }
}
