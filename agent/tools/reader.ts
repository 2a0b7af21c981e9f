/** Runs one sequence of given tokens through a model, for tools that measure it. */
import type { RunOutput } from '../backend/backend.js';
import type { Model } from '../model/model.js';
import { requireTask } from '../model/task.js';
import { type Batch, batchOf } from '../runtime/batch.js';
import { LoadedModel, type LoadOptions } from '../runtime/loaded-model.js';

export class Reader {
  private constructor(
    readonly loaded: LoadedModel,
    private readonly slot: { computed: number },
  ) {}

  static async open(model: Model, options: LoadOptions): Promise<Reader> {
    requireTask(model, 'chat');
    const slot = { computed: 0 };
    const lose = (): void => {
      slot.computed = 0;
    };
    return new Reader(await LoadedModel.load(model, { computed: () => slot.computed, lose }, options), slot);
  }

  /** Positions `start` up to `end`, with logits for the last `outputs`. What a fault has cost is read again first. */
  async read(
    tokens: readonly number[],
    start: number,
    end: number,
    outputs: number,
    extra?: Partial<Batch>,
  ): Promise<RunOutput> {
    const { device, backends, runner } = this.loaded;
    for (;;) {
      const wanted = await device.compute(backends.closed, async () => {
        await runner.settle(start === 0);
        const from = Math.min(this.slot.computed, start);
        const to = from < start ? Math.min(start, from + backends.session.maxRows) : end;
        const result = await runner.run(
          from < start ? batchOf(tokens, from, to, 0) : { ...batchOf(tokens, start, end, outputs), ...extra },
        );
        if (result) this.slot.computed = to;
        return from === start && result;
      });
      if (wanted) return wanted;
    }
  }
}
