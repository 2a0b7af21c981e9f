/**
 * Loads the file that a model's record names, and verifies it. If that is damaged, does not load or keeps crashing the
 * agent, it falls back on the previous file, then on the configured one, and else waits for a push.
 */
import { setTimeout as sleep } from 'node:timers/promises';
import { HexlingError, messageOf } from '../../errors.js';
import { sizeOf } from '../../model/disk.js';
import { problemOf } from '../../protocol/problem.js';
import { ModelStore, type Release } from '../../store/model-record.js';
import { backoffMs } from '../../util/backoff.js';
import type { Agent } from '../agent.js';
import type { HostedModel, Opened } from '../models/hosted-model.js';
import type { ConfiguredModel } from './configured-model.js';
import { checkedHash, DamagedModel } from './integrity.js';

const MOST_CRASHES = 3;
const LONGEST_PAUSE_MS = 900_000;
const FILE_IS_GONE = ['invalid_model', 'model_not_found', 'download_failed'];

function crashLoop(times: number, when: string): HexlingError {
  const remedy = "Read the system's log, and push again.";
  return new HexlingError('interrupted', `The agent died ${times} times ${when}. ${remedy}`);
}

export class Loader {
  readonly model: HostedModel;
  configured?: ConfiguredModel;
  /** The last that was found damaged. */
  private damaged?: Release;
  private isCounted = false;
  /** Not the agent's signal: prompts that wait for a check are still answered during the drain. */
  private readonly stopped = new AbortController();

  constructor(
    private readonly agent: Agent,
    readonly store: ModelStore,
    /** The record may have changed, and the file in force, if any, is verified. */
    private readonly onSettled: () => void,
  ) {
    this.model = agent.models.add(() => this.reload());
    // A pushed model brings its own projector.
    const isConfigured = (path: string): boolean => store.id === ModelStore.MAIN && !store.holds(path);
    this.model.mmprojOf = (path) => agent.config.images && (isConfigured(path) ? agent.config.mmproj : undefined);
  }

  /** Whether the last starts died before they had this model. The one to fall back on gets as many chances. */
  get isCrashing(): boolean {
    const { active, unfinishedLoads = 0 } = this.store.record;
    return unfinishedLoads > (active ? 2 : 1) * MOST_CRASHES;
  }

  /** Before anything that could kill the agent. */
  async countStart(): Promise<void> {
    const { record } = this.store;
    if (this.isCounted || !(record.active || this.canWait)) return;
    this.isCounted = true;
    record.unfinishedLoads = (record.unfinishedLoads ?? 0) + 1;
    if (record.unfinishedRuns !== undefined) record.unfinishedRuns++;
    await this.save();
  }

  /** Resolves once it is loaded or awaited. The check follows, and only the answers wait for that. */
  async start(): Promise<void> {
    const { agent, model, store, configured } = this;
    await this.countStart();
    if (!configured && !store.record.active) return this.settle();
    model.state = 'expected';
    if (!store.record.active && !this.isCrashing) await configured?.fetch();
    await new Promise<void>((resolve, reject) => {
      const loadAndVerify = async (): Promise<void> => {
        await agent.models.change(async () => model.put(await this.openRecorded())).catch((error) => this.wait(error));
        await this.markLoaded();
        resolve();
        await this.verify().catch((error: unknown) => this.fail(error));
      };
      model.hold(loadAndVerify).then(this.onSettled, reject);
    });
  }

  /** A clean stop counts as no crash. */
  async stop(): Promise<void> {
    this.stopped.abort();
    const { record } = this.store;
    // The end of a probation may be on its way to the disk.
    if (!record.unfinishedLoads && !record.unfinishedRuns) return this.store.idle();
    if (record.unfinishedRuns) record.unfinishedRuns--;
    record.unfinishedLoads = undefined;
    await this.store.save();
  }

  /** A full disk must not keep a device from serving. */
  save(): Promise<void> {
    return this.store.save().catch((error: unknown) => this.agent.log.warn(messageOf(error)));
  }

  private get hasOthers(): boolean {
    const { models, config } = this.agent;
    return (config.models?.length ?? 0) > 1 || models.all.some((each) => each !== this.model && each.file);
  }

  /** Whether the agent is of any use without this model. */
  private get canWait(): boolean {
    return this.agent.trust.isConfigured || this.hasOthers;
  }

  private async settle(): Promise<void> {
    await this.markLoaded();
    this.onSettled();
  }

  private async markLoaded(): Promise<void> {
    const { record } = this.store;
    if (!this.isCounted) return;
    record.unfinishedLoads = undefined;
    if (!record.active && this.model.file) record.provenSetting = this.setting;
    await this.save();
  }

  private get setting(): string {
    const { model, models } = this.agent.config;
    return (model ?? models) === undefined ? '' : (this.configured?.spec ?? '');
  }

  private open(path: string): Promise<Opened> {
    return this.agent.models.open(this.model, path);
  }

  async openConfigured(): Promise<Opened> {
    const { configured, damaged } = this;
    if (!configured) throw new HexlingError('model_not_found', `No file is configured for ${this.model.name}.`);
    return configured.open(async (path) => {
      // A manifest may name this very file, which is no fallback for itself. At another size it was replaced on purpose.
      const isSame = path === damaged?.path && (await sizeOf(path)) === damaged.size;
      if (isSame) await checkedHash(path, damaged, this.stopped.signal);
      return this.open(path);
    });
  }

  private async openRecorded(): Promise<Opened> {
    const { store } = this;
    const { active, unfinishedRuns = 0, unfinishedLoads = 0 } = store.record;
    // Both counts include this start.
    if (this.isCrashing) throw crashLoop(unfinishedLoads - 1, 'while loading a model');
    if (!active) return this.openConfigured();
    const crashes =
      (unfinishedRuns > MOST_CRASHES && crashLoop(unfinishedRuns - 1, 'soon after taking this model')) ||
      (unfinishedLoads > MOST_CRASHES && crashLoop(unfinishedLoads - 1, 'while loading this model'));
    const earlier = crashes && (await this.rollBack(crashes));
    // A model that was only ever pushed has nothing behind it, and must not take the others down again.
    if (crashes && !earlier && !this.configured) throw this.giveUp(crashes);
    return earlier || this.open(store.pathOf(active)).catch((error: unknown) => this.leave(error));
  }

  private async leave(cause: unknown): Promise<Opened> {
    this.stopped.signal.throwIfAborted();
    const opened = await this.rollBack(cause);
    if (!opened) throw cause;
    return opened;
  }

  /** Opens the previous model, else the configured one, and only then records that the active one is out. */
  private async rollBack(cause: unknown): Promise<Opened | undefined> {
    const { agent, store } = this;
    const { active, previous } = store.record;
    const warn = (error: unknown): undefined => void agent.log.warn(`Cannot fall back: ${messageOf(error)}`);
    const earlier = previous?.target ? await this.open(store.pathOf(previous)).catch(warn) : undefined;
    const opened = earlier ?? (await this.openConfigured().catch(warn));
    if (!opened) return undefined;
    this.giveUp(cause);
    Object.assign(store.record, { active: earlier && previous, previous: undefined, unfinishedRuns: undefined });
    await this.save();
    agent.emit({ type: 'model_rolled_back', message: `Left the model ${active?.name}: ${messageOf(cause)}` });
    return opened;
  }

  private giveUp(cause: unknown): unknown {
    const { wishes, active, unfinishedRuns } = this.store.record;
    for (const wish of Object.values(wishes).filter(({ model }) => model?.sha256 === active?.sha256)) {
      wish.error = problemOf(cause);
      // A model that had proved itself, or whose file is at fault, is verified, fetched if damaged, and tried again.
      if (unfinishedRuns !== undefined && !(cause instanceof DamagedModel)) wish.givenUp = 'rolled_back';
    }
    return cause;
  }

  private hashOf(path: string | undefined): Promise<string | undefined> {
    return checkedHash(path, this.store.record.active, this.stopped.signal);
  }

  private async verify(): Promise<void> {
    const { file } = this.model;
    try {
      if (file) file.sha256 = await this.hashOf(file.path);
    } catch (error) {
      await this.agent.models.change(() => this.replaceDamaged(error)).catch((cause: unknown) => this.wait(cause));
    }
  }

  /** Within `change`. */
  private async putVerified(opened: Opened): Promise<void> {
    try {
      await this.model.put(opened, await this.hashOf(opened.engine.status().modelPath));
    } catch (error) {
      await opened.engine.close();
      await this.replaceDamaged(error);
    }
  }

  private async replaceDamaged(error: unknown): Promise<void> {
    await this.model.clear();
    if (!(error instanceof DamagedModel)) throw error;
    const { active } = this.store.record;
    this.damaged = active ?? this.damaged;
    this.agent.emit({ type: 'model_damaged', message: error.message }, 'error');
    // Without a manifest it is a pulled model, which is fetched again.
    await this.putVerified(await (active ? this.leave(error) : this.openConfigured()));
  }

  private async reload(): Promise<void> {
    const { model, store } = this;
    const { active } = store.record;
    try {
      const opened = await (active ? this.open(store.pathOf(active)) : this.openConfigured()).catch(async (error) => {
        // Damage may be why it does not open.
        if (active) await this.hashOf(store.pathOf(active)).catch((damage: unknown) => this.replaceDamaged(damage));
        if (!model.loaded) throw error;
      });
      if (opened) await this.putVerified(opened);
    } catch (error) {
      if (this.hasOthers && FILE_IS_GONE.includes(problemOf(error).code)) await model.clear();
      try {
        if (model.file) throw error;
        this.wait(error);
      } catch {
        this.fail(error);
      }
      throw error;
    } finally {
      this.onSettled();
    }
  }

  /** A device with no other model stops, to be started afresh. */
  private fail(error: unknown): void {
    const { agent } = this;
    if (agent.signal.aborted) return;
    agent.emit({ type: 'model_failed', model: this.model.name, message: messageOf(error) }, 'error');
    if (!this.hasOthers) void agent.stop({ exitStatus: 1, drainMs: 0, reason: 'its model failed' });
  }

  /** For a model that has no file to load. Throws the error again if it is a slip in the configuration. */
  private wait(error: unknown): void {
    const { agent, model, store } = this;
    const { code } = problemOf(error);
    const hasWorked = !!store.record.active || store.record.provenSetting === this.setting || store.isPartial;
    const isDamaged = hasWorked && (code === 'invalid_model' || code === 'model_not_found');
    const sparesOthers = this.hasOthers && (hasWorked || code === 'out_of_memory');
    // A board that reaches only the broker gets even its first model from there.
    const mayPass = code === 'download_failed' || code === 'interrupted' || isDamaged || sparesOthers;
    if (!mayPass || !this.canWait || agent.signal.aborted) throw error;
    Object.assign(store.record, { active: undefined, unfinishedRuns: undefined });
    model.markAwaited();
    const message = `Waiting for \`hexling model push\`: ${messageOf(error)}`;
    agent.emit({ type: 'model_awaited', model: model.name, message });
    this.keepTrying().catch(() => {});
  }

  /** Boards boot before their network and their mounts. */
  private async keepTrying(): Promise<void> {
    const { agent, model } = this;
    const attempt = async (): Promise<void> => {
      if (model.state === 'awaited') await this.putVerified(await this.openConfigured()).then(() => this.settle());
    };
    for (let failures = 0; this.configured; failures++) {
      const pauseMs = backoffMs(failures, 1000 * agent.config.updates.retry_seconds, LONGEST_PAUSE_MS);
      await sleep(pauseMs, undefined, { signal: agent.signal });
      if (model.state !== 'awaited') return;
      await this.configured.fetch();
      await agent.models.change(attempt).catch((error) => agent.log.warn(`Still without a model: ${messageOf(error)}`));
    }
  }
}
