/** One timed pass of `bench`: a prefill and a decode, each starting at the same depth, as llama-bench times them. */

import { argmax, takeLikeliest } from '../../engine/logits.js';
import { HexlingError } from '../../errors.js';
import type { Reader } from '../reader.js';

export interface Workload {
  readonly prefill: number;
  readonly decode: number;
  /** Tokens already in the context. */
  readonly depth: number;
}

export interface Trial {
  readonly prefill_tps: number;
  readonly decode_tps: number;
}

export function contextFor({ prefill, decode, depth }: Workload): number {
  if (prefill + decode > 0) return depth + Math.max(prefill, decode) + 1;
  throw new HexlingError('usage', 'there is nothing to time; give --prefill or --decode a number above 0');
}

/** The same tokens on every run and machine, spread over the vocabulary. */
export function benchTokens(count: number, vocabSize: number): number[] {
  return Array.from({ length: count }, (_, position) => (position * 7919 + 1000) % vocabSize);
}

export class TrialRunner {
  private readonly tokens: number[];
  private filled = false;

  constructor(
    private readonly reader: Reader,
    private readonly workload: Workload,
    vocabSize: number,
    /** Recurrent state cannot be cut back to the depth, so it is computed again for each pass. */
    private readonly recurrent: boolean,
  ) {
    this.tokens = benchTokens(contextFor(workload), vocabSize);
  }

  /** Untimed. The kernels compile at their first use. */
  async warmUp(): Promise<void> {
    const { prefill, decode } = this.workload;
    await this.prefill(Math.min(prefill, 8));
    await this.decode(Math.min(decode, 4));
  }

  async run({ prefill, decode }: Omit<Workload, 'depth'> = this.workload): Promise<Trial> {
    return { prefill_tps: await this.prefill(prefill), decode_tps: await this.decode(decode) };
  }

  private prefill(count: number): Promise<number> {
    const { depth } = this.workload;
    return this.rate(count, async () => argmax(await this.feed(depth, depth + count, true)));
  }

  /** Each step picks its token as a real answer would, and feeds it back. */
  private decode(count: number): Promise<number> {
    const { depth } = this.workload;
    return this.rate(count, async () => {
      const sequence = this.tokens.slice(0, depth + 1);
      for (let at = depth; at < depth + count; at++) {
        sequence.push(...takeLikeliest(await this.reader.read(sequence, at, at + 1, 1, { promptRows: 0, topK: 1 })));
      }
    });
  }

  private async rate(count: number, work: () => Promise<unknown>): Promise<number> {
    if (count === 0) return 0;
    if (!this.filled) await this.feed(0, this.workload.depth, false);
    this.filled = !this.recurrent;
    const start = performance.now();
    await work();
    return (1000 * count) / (performance.now() - start);
  }

  private async feed(from: number, to: number, wantsLogits: boolean): Promise<Float32Array> {
    let logits: Float32Array = new Float32Array(0);
    const { maxRows } = this.reader.loaded.backends.session;
    for (let start = from; start < to; start += maxRows) {
      const end = Math.min(to, start + maxRows);
      const outputs = wantsLogits && end === to ? 1 : 0;
      logits = (await this.reader.read(this.tokens, start, end, outputs, { promptRows: end - start })).output;
    }
    return logits;
  }
}
