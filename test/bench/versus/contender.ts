// One side of a comparison, in a process of its own so that its memory is its own. It loads once and runs on request.
import { type ChildProcess, fork } from 'node:child_process';
import { once } from 'node:events';
import type { Trial, Workload } from '../../../agent/tools/bench/trial.js';
import { packagePath } from '../../../agent/util/package-path.js';

export type Side = 'hexling' | 'llama-cpp' | 'bandwidth' | 'hexling-embed' | 'llama-cpp-embed';

export interface Setup extends Workload {
  modelPath: string;
  threads: number;
  context: number;
  /** Where node-llama-cpp is installed. */
  rivalFolder: string;
  flashAttention?: boolean;
}

export interface Measurement extends Trial {
  peak_rss_mb: number;
  /** Which of its builds the rival runs, such as `haswell` for AVX2. */
  library: string;
  /** Bytes a second, from the bandwidth probe alone. */
  plain_read: number;
  memcmp: number;
}

/** The sides are plain JavaScript, so that no TypeScript loader counts in their memory or start-up. */
export function scriptOf(side: Side | 'serve'): string {
  return packagePath(`test/bench/versus/${side}.mjs`);
}

export class Contender {
  private constructor(private readonly child: ChildProcess) {}

  static async start(side: Side, setup: Partial<Setup>): Promise<Contender> {
    const contender = new Contender(fork(scriptOf('serve'), [JSON.stringify({ ...setup, side })], { execArgv: [] }));
    await contender.reply();
    return contender;
  }

  measure<Figures = Measurement>(): Promise<Figures> {
    this.child.send('run');
    return this.reply();
  }

  async stop(): Promise<void> {
    this.child.kill();
    await once(this.child, 'exit');
  }

  private reply<Figures>(): Promise<Figures> {
    return new Promise((resolve, reject) => {
      const died = (status: number | null) => reject(new Error(`a benchmark process ended with ${status}`));
      this.child.once('exit', died).once('message', (message) => {
        this.child.off('exit', died);
        resolve(message as Figures);
      });
    });
  }
}
