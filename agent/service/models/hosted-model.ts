/** One of a device's models: the file in force, its engine while that is loaded, and the requests that run on it. */
import type { Engine } from '../../engine/types.js';
import type { Task } from '../../model/task.js';
import type { EngineSettings } from '../../runtime/settings.js';

export interface ModelFile {
  readonly path?: string;
  /** What the file calls itself. */
  readonly name: string;
  readonly context: number;
  readonly leastBytes?: number;
  /** Absent until the file has been read through. */
  sha256?: string;
}

export interface Opened {
  readonly engine: Engine;
  /** Of the policies, as last given to it. */
  settings: EngineSettings;
}

export class HostedModel {
  /** `absent`: it is neither configured nor delivered. `awaited`: it should be here, and cannot be loaded. */
  state: 'absent' | 'expected' | 'awaited' = 'absent';
  /** Whether the settings are written for it. Any other model does without those that do not suit it. */
  isMain = false;
  /** By the configuration or by a push. */
  givenName?: string;
  task?: Task;
  file?: ModelFile;
  loaded?: Opened;
  /** The projector for one of its files: see `EngineOptions.mmproj`. */
  mmprojOf: (path: string) => string | false | undefined = () => undefined;
  lastUsed = 0;
  private readonly running = new Set<Promise<unknown>>();
  private holds = 0;

  constructor(
    /** Loads the file in force again, and calls `put`. */
    readonly reload: () => Promise<void>,
    private readonly onChange: () => void,
  ) {}

  get name(): string | undefined {
    return this.givenName ?? this.file?.name;
  }

  get isHeld(): boolean {
    return this.holds > 0;
  }

  /** Starts `work` at once, which keeps the engine from being unloaded until it ends. */
  run<T>(work: () => Promise<T>): Promise<T> {
    const result = work().finally(() => {
      this.running.delete(result);
      this.lastUsed = performance.now();
    });
    this.running.add(result);
    return result;
  }

  get isBusy(): boolean {
    return this.running.size > 0;
  }

  /** New requests wait until `work` has ended. */
  async hold(work: () => Promise<void>): Promise<void> {
    this.holds++;
    try {
      await work();
    } finally {
      this.holds--;
      this.onChange();
    }
  }

  /** Puts an engine in force once the running requests have ended. If `commit` fails, the old one stays. */
  put(opened: Opened, sha256?: string, commit?: () => Promise<void>): Promise<void> {
    return this.hold(async () => {
      await Promise.allSettled(this.running);
      await commit?.().catch(async (error: unknown) => {
        await opened.engine.close();
        throw error;
      });
      const { model: name, context, leastBytes, modelPath: path } = opened.engine.status();
      const old = this.loaded;
      Object.assign(this, { state: 'expected', task: opened.engine.task, loaded: opened, lastUsed: performance.now() });
      this.file = { path, name, context, leastBytes, sha256 };
      await old?.engine.close();
    });
  }

  /** Gives its memory back once the running requests have ended. The next request loads it again. */
  unload(): Promise<void> {
    return this.hold(async () => {
      await Promise.allSettled(this.running);
      const old = this.loaded;
      this.loaded = undefined;
      await old?.engine.close();
    });
  }

  markAwaited(): void {
    this.state = 'awaited';
    this.onChange();
  }

  /** Also forgets the file, which must not answer again. */
  clear(state?: 'absent'): Promise<void> {
    return this.hold(async () => {
      await this.unload();
      Object.assign(this, { state: state ?? this.state, file: undefined });
    });
  }
}
