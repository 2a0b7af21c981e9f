/** A model that the configuration names, and the file that this stands for. */

import type { PullOptions } from '../../model/hub/pull.js';
import { verifyPulled } from '../../model/hub/receipt.js';
import { describeProgress, type ProgressListener } from '../../model/progress.js';
import { readTask, type Task } from '../../model/task.js';
import { statePath } from '../../store/state-folder.js';
import type { Agent } from '../agent.js';

export type Resolve = (spec: string, options: PullOptions) => Promise<string>;

/** A line for each stage and each tenth of it. */
function progressLogger({ log }: Agent): ProgressListener {
  let logged = '';
  return (progress) => {
    const step = `${progress.stage} ${progress.subject} ${Math.floor((10 * progress.done) / (progress.total || 1))}`;
    if (step !== logged || progress.note) log.info(describeProgress(progress));
    logged = step;
  };
}

export class ConfiguredModel {
  private readonly options: PullOptions;
  private fetched?: Promise<string>;

  constructor(
    agent: Agent,
    /** A path, a name from the catalog, or `hf:…`. */
    readonly spec: string,
    private readonly resolve: Resolve,
  ) {
    const folder = statePath(agent.stateFolder, 'models');
    this.options = { folder, signal: agent.signal, onProgress: progressLogger(agent), verifiesLater: true };
  }

  /** Ahead of `open`, which then gets the outcome, so that a download holds up no other model's load. */
  async fetch(): Promise<string | undefined> {
    this.fetched ??= this.resolve(this.spec, this.options);
    return this.fetched.catch(() => undefined);
  }

  /** Undefined if its file is not here or cannot be read. */
  async task(mayFetch: boolean): Promise<Task | undefined> {
    // Under a signal that has aborted, only what is on the disk is found.
    const path = mayFetch ? this.fetch() : this.resolve(this.spec, { ...this.options, signal: AbortSignal.abort() });
    return path.then((found) => (found === undefined ? found : readTask(found))).catch(() => undefined);
  }

  /** A pulled file that does not open because it is damaged is fetched again. */
  async open<T>(open: (path: string) => Promise<T>): Promise<T> {
    const { spec, options, fetched = this.resolve(spec, options) } = this;
    this.fetched = undefined;
    const path = await fetched;
    return open(path).catch(async (error: unknown) => {
      if (await verifyPulled(path, options)) throw error;
      return open(await this.resolve(spec, options));
    });
  }
}
