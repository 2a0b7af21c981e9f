/**
 * A device's models. It hands requests their engine, and is the one place that loads, evicts and retries a load.
 * Which file a model should have is the business of `updates/`.
 */
import { EventEmitter, once } from 'node:events';
import { isDeepStrictEqual } from 'node:util';
import type { Engine, EngineEvent, EngineOptions, EngineStatus } from '../../engine/types.js';
import { HexlingError, messageOf } from '../../errors.js';
import { problemOf } from '../../protocol/problem.js';
import { neverFits } from '../../runtime/memory.js';
import { isDueToQuarantine } from '../../runtime/resolve-settings.js';
import { type EngineSettings, SettingError } from '../../runtime/settings.js';
import { Mutex } from '../../util/mutex.js';
import { HostedModel, type Opened } from './hosted-model.js';
import { type Need, pick } from './pick.js';

export interface ModelsParts {
  /** As configured, with the device that the models share. */
  readonly options: Omit<EngineOptions, 'modelPath'>;
  readonly openEngine: (options: EngineOptions) => Promise<Engine>;
  /** Calls `open` with the policies' settings, and again without those that it refuses. */
  readonly underPolicies: (open: (settings: EngineSettings) => Promise<Opened>) => Promise<Opened>;
  /** Whether a start goes on with `auto` when the configured placement cannot be had. */
  readonly forgivesPlacement: boolean;
  readonly emit: (event: EngineEvent) => void;
}

export interface Patience {
  readonly signal?: AbortSignal;
  readonly timeoutMs?: number;
}

/** What a request runs on. */
export interface Turn {
  readonly engine: Engine;
  readonly model: string;
  readonly sha256?: string;
  /** For the model to be loaded, verified or replaced. */
  readonly waitedMs: number;
}

/** What a model's own old engine may be the cause of, by holding an accelerator. */
const CROWDED = ['invalid_placement', 'backend_failed'];
const AUTO = { placement: 'auto', prefillPlacement: undefined };

const stopping = (): HexlingError => new HexlingError('unavailable', 'The device is stopping. Send the request again.');
export const cannotLoad = (): HexlingError =>
  new HexlingError('unavailable', 'The device cannot load that model. Ask another, or push the model.');

export class Models extends EventEmitter<{ changed: [] }> {
  readonly all: HostedModel[] = [];
  /** Whether the start has come to every model. */
  private isComplete = false;
  private isClosed = false;
  /** Each tries to start a request. They are called at every change, before another can take the engine away. */
  private readonly waiting = new Set<() => void>();
  private readonly loading = new Map<HostedModel, Promise<void>>();
  private readonly changes = new Mutex();

  constructor(private readonly parts: ModelsParts) {
    super();
    this.setMaxListeners(0);
  }

  /** Those that have a file, loaded or not. The first stands for the device where only one can be named. */
  get inForce(): HostedModel[] {
    return this.all.filter(({ file }) => file);
  }

  get isReady(): boolean {
    return this.isComplete && this.inForce.length > 0;
  }

  /** Of those that are loaded. */
  statuses(): EngineStatus[] {
    return this.all.flatMap(({ loaded }) => loaded?.engine.status() ?? []);
  }

  add(reload: () => Promise<void>): HostedModel {
    const model = new HostedModel(reload, () => this.announce());
    this.all.push(model);
    return model;
  }

  markComplete(): void {
    this.isComplete = true;
    this.announce();
  }

  /** Also resolves when the models are closed. */
  async whenReady(): Promise<void> {
    while (!this.isReady && !this.isClosed) await once(this, 'changed');
  }

  /** Throws `model_not_found`. Undefined if that is not known yet. */
  pick(need: Need): HostedModel | undefined {
    return pick(this.all, need, this.isComplete);
  }

  /** Runs `work` once the model is loaded. Resolves with undefined if the signal aborts before that. */
  use<T>(need: Need, { signal, timeoutMs }: Patience, work: (turn: Turn) => Promise<T>): Promise<T | undefined> {
    const since = performance.now();
    return new Promise((resolve, reject) => {
      const end = (outcome: () => void): void => {
        if (!this.waiting.delete(attempt)) return;
        clearTimeout(timer);
        signal?.removeEventListener('abort', attempt);
        outcome();
      };
      const fail = (error: unknown): void => end(() => reject(error));
      const attempt = (): void => {
        try {
          if (this.isClosed) throw stopping();
          const model = this.pick(need);
          const { loaded, name = '', file } = model ?? {};
          if (model && loaded && !model.isHeld) {
            const turn = { engine: loaded.engine, model: name, sha256: file?.sha256 };
            end(() => resolve(model.run(async () => work({ ...turn, waitedMs: performance.now() - since }))));
          } else if (signal?.aborted) end(() => resolve(undefined));
          // It would hold its place in the queue, and the recovered prompts behind it, against the other models'.
          else if (model?.state === 'awaited' && this.inForce.length > 0) throw cannotLoad();
          else if (model && file && !model.isHeld) this.load(model).catch(fail);
        } catch (error) {
          fail(error);
        }
      };
      const message = `No model was ready within ${timeoutMs} ms. Raise timeout_ms, or try later.`;
      const timer = timeoutMs && setTimeout(() => fail(new HexlingError('timeout', message)), timeoutMs);
      signal?.addEventListener('abort', attempt);
      this.waiting.add(attempt);
      attempt();
    });
  }

  /** Engines are opened, replaced and unloaded only in here, one at a time, so each load knows the memory it has. */
  change<T>(work: () => Promise<T>): Promise<T> {
    return this.changes.take(work);
  }

  /** For one that was unloaded. */
  load(model: HostedModel): Promise<void> {
    const reload = async (): Promise<void> => {
      try {
        if (model.file && !model.loaded) await model.reload();
      } finally {
        this.loading.delete(model);
      }
    };
    if (!this.loading.has(model)) this.loading.set(model, this.change(reload));
    return this.loading.get(model) as Promise<void>;
  }

  /** If the changes under way leave none loaded, loads the one that was used last. */
  async loadAny(): Promise<void> {
    await this.changes.idle();
    const [latest] = this.inForce.sort((a, b) => b.lastUsed - a.lastUsed);
    if (latest && !this.all.some(({ loaded }) => loaded)) await this.load(latest);
  }

  /** Within `change`: opens a file for `model`, and makes room for it. `trial` is for a file that is new. */
  async open(model: HostedModel, modelPath: string, trial?: (engine: Engine) => Promise<void>): Promise<Opened> {
    // A board whose accelerator has died must still come up, or nobody can reach it to change its placement.
    const takesAuto = !model.isMain || (!trial && (this.parts.forgivesPlacement || this.isComplete));
    for (let options: EngineOptions = { ...this.parts.options, modelPath, mmproj: model.mmprojOf(modelPath) }; ; ) {
      try {
        return await this.openOnce(options, trial);
      } catch (error) {
        const { code } = problemOf(error);
        // The board already serves without that back end, and must still be able to take an update.
        const isOut = isDueToQuarantine(error);
        const isCrowded = model.loaded && CROWDED.includes(code) && !isOut;
        const victim = this.victimFor(error) ?? (isCrowded ? model : undefined);
        if (victim) await this.evict(victim, victim === model ? 'its next file' : (model.name ?? modelPath));
        else if (code === 'invalid_placement' && (takesAuto || isOut) && !isAuto(options)) {
          this.abandonPlacement(error);
          options = { ...options, ...AUTO };
        } else if (code === 'context_exceeded' && !model.isMain && options.context) {
          options = { ...options, context: undefined };
        } else throw error;
      }
    }
  }

  /** Puts the policies' settings in force for every loaded model, or for none. */
  async configure(settings: EngineSettings): Promise<void> {
    this.requireEachFits(settings);
    const undo: (() => Promise<void>)[] = [];
    try {
      for (const model of this.byRecency().reverse()) {
        const { loaded } = model;
        if (!loaded || isDeepStrictEqual(loaded.settings, settings)) continue;
        const before = loaded.settings;
        await this.configureOne(model, loaded, settings);
        undo.push(() => this.configureOne(model, loaded, before));
      }
    } catch (error) {
      for (const step of undo) await step().catch(() => {});
      throw error;
    }
  }

  async close(): Promise<void> {
    this.isClosed = true;
    this.announce();
    await Promise.all(this.all.map(({ loaded }) => loaded?.engine.close()));
  }

  private announce(): void {
    for (const attempt of [...this.waiting]) attempt();
    // An engine that was on its way when the others were closed.
    if (this.isClosed) for (const { loaded } of this.all) loaded?.engine.close().catch(() => {});
    this.emit('changed');
  }

  private async openOnce(options: EngineOptions, trial?: (engine: Engine) => Promise<void>): Promise<Opened> {
    if (this.isClosed) throw stopping();
    const { openEngine, underPolicies } = this.parts;
    const opened = await underPolicies(async (settings) => ({
      engine: await openEngine({ ...options, settings }),
      settings,
    }));
    await trial?.(opened.engine).catch(async (error: unknown) => {
      await opened.engine.close();
      throw error;
    });
    return opened;
  }

  private async configureOne(model: HostedModel, loaded: Opened, wanted: EngineSettings): Promise<void> {
    for (let settings = wanted; model.loaded === loaded && loaded.settings !== wanted; ) {
      try {
        await loaded.engine.configure?.(settings);
        loaded.settings = wanted;
      } catch (error) {
        const victim = this.victimFor(error, model);
        if (victim) await this.change(() => this.evict(victim, `${model.name} under the new policy`));
        else if (problemOf(error).code === 'invalid_placement' && !model.isMain && settings === wanted) {
          this.abandonPlacement(error);
          settings = { ...wanted, placement: 'auto', prefillPlacement: 'auto' };
        } else throw error;
      }
    }
  }

  /** A model that is unloaded, or is about to be, cannot refuse a limit for itself. */
  private requireEachFits({ memoryMb = Number.POSITIVE_INFINITY }: EngineSettings): void {
    for (const { name, file } of this.inForce) {
      const needMb = Math.ceil((file?.leastBytes ?? 0) / 1e6);
      if (needMb <= Math.ceil(memoryMb)) continue;
      const remedy = 'allow that much, or use a smaller model or context';
      const reason = `${name} needs ${needMb} MB with a context of ${file?.context} tokens, not ${memoryMb}; ${remedy}`;
      throw new SettingError('memoryMb', 'out_of_memory', reason);
    }
  }

  /** The loaded models, the least recently used first. */
  private byRecency(): HostedModel[] {
    const loaded = this.all.filter((each) => each.loaded);
    return loaded.sort((a, b) => Number(a.isBusy) - Number(b.isBusy) || a.lastUsed - b.lastUsed);
  }

  private victimFor(error: unknown, spared?: HostedModel): HostedModel | undefined {
    const helps = problemOf(error).code === 'out_of_memory' && !neverFits(error);
    return helps ? this.byRecency().find((each) => each !== spared) : undefined;
  }

  private evict(victim: HostedModel, beneficiary: string): Promise<void> {
    const message = `Unloading ${victim.name} to make room for ${beneficiary}.`;
    this.parts.emit({ type: 'model_unloaded', model: victim.name, message });
    return victim.unload();
  }

  private abandonPlacement(cause: unknown): void {
    this.parts.emit({ type: 'placement_abandoned', message: `Using the placement auto instead. ${messageOf(cause)}` });
  }
}

function isAuto({ placement, prefillPlacement }: EngineSettings): boolean {
  return placement === AUTO.placement && prefillPlacement === undefined;
}
