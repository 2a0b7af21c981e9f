/**
 * A model's only queue, and the one loop that feeds its runner. Each step decodes every running answer, and prefills a
 * chunk of one sequence: a new prompt, or an answer whose state a back end has lost.
 */
import { setImmediate as nextTurn } from 'node:timers/promises';
import type { RunOutput } from '../backend/backend.js';
import { recycleOutput } from '../backend/output-buffer.js';
import type { Batch } from '../runtime/batch.js';
import type { Runner } from '../runtime/runner.js';
import { FairQueue } from './fair-queue.js';
import type { KvCache, Slot } from './kv-cache.js';
import { drawTokens, rowCount, type Scheduled, toBatch } from './scheduled.js';
import type { Sequence } from './sequence.js';
import type { Speculator } from './speculation/speculator.js';
import { MOST_ROWS } from './speculation/step-costs.js';
import { Totals } from './totals.js';

/** Beside running answers, a prefill chunk is cut so that a step takes about this long. */
const LONGEST_STALL_MS = 200;
const SHORTEST_CHUNK = 8;

export class Scheduler {
  readonly totals = new Totals();
  private readonly waiting = new FairQueue<Sequence>();
  /** In the order of their admission. */
  private readonly running = new Map<Sequence, Slot>();
  /** Those of a step that failed. Each runs alone until its next token, so that only the one at fault fails. */
  private suspects: Sequence[] = [];
  /** Those to whom a failure of the step under way is put down. */
  private inStep: Sequence[] = [];
  private chunkBesideAnswers = SHORTEST_CHUNK;
  private looping = false;

  constructor(
    private readonly runner: Runner,
    private readonly cache: KvCache,
    private readonly speculator: Speculator,
    /** Requests that run at once, if the cache has as many slots. */
    private readonly mostRunning: number,
  ) {
    const { closed } = runner.backends;
    closed.addEventListener('abort', () => {
      for (const sequence of this.unfinished) sequence.fail(closed.reason);
    });
  }

  get parallel(): number {
    return Math.min(this.mostRunning, this.cache.size);
  }

  get unfinished(): Sequence[] {
    return [...this.running.keys(), ...this.waiting.items].filter(({ ended }) => !ended);
  }

  add(sequence: Sequence): void {
    this.waiting.add(sequence);
    if (!this.looping) void this.loop();
  }

  private async loop(): Promise<void> {
    const { device, closed } = this.runner.backends;
    this.looping = true;
    // Timers and sockets get a turn between steps, even if a back end answers without any I/O.
    for (await nextTurn(); this.releaseEnded() > 0; await nextTurn()) {
      const stopClock = [...this.running.keys()].some(({ answered }) => answered > 0) && this.totals.startClock();
      await device.compute(closed, (contended) => this.step(contended)).catch((error: unknown) => this.blame(error));
      if (stopClock) stopClock();
    }
    this.looping = false;
  }

  /** `contended`: another model is computing too. */
  private async step(contended: boolean): Promise<void> {
    await this.admit();
    const { scheduled, prefill } = await this.schedule(contended);
    try {
      if (scheduled.length === 0) return;
      const startedAt = performance.now();
      for (const { slot, checkpoint } of scheduled) {
        if (checkpoint && !(await this.runner.copy(slot.id, checkpoint.id, 0))) return;
      }
      const batch = toBatch(scheduled, prefill);
      const result = await this.runner.run(batch);
      // No result means that a back end failed. The slots that it lost have `computed` 0, and are prefilled again.
      if (!result) return;
      const ms = performance.now() - startedAt;
      await this.commit(scheduled, batch, result, ms);
      // A quick mask is then ready for the next step.
      if (!this.isAlone(contended)) for (const { sequence } of scheduled) void sequence.workOutMask();
      if (prefill) await this.afterPrefill(prefill, ms);
    } finally {
      for (const { checkpoint } of scheduled) if (checkpoint) this.cache.release(checkpoint);
    }
  }

  /** Returns how many are left. Between steps only: a cancelled request's rows may still have been running. */
  private releaseEnded(): number {
    for (const [sequence, slot] of this.running) {
      if (sequence.ended && this.running.delete(sequence)) this.cache.release(slot);
    }
    this.suspects = this.suspects.filter(({ ended }) => !ended);
    return this.running.size + this.waiting.items.length;
  }

  /** For the next step: all that are running, or the first suspect alone. */
  private get candidates(): [Sequence, Slot][] {
    return [...this.running].filter(([sequence]) => sequence === (this.suspects[0] ?? sequence));
  }

  private isAlone(contended: boolean): boolean {
    return this.candidates.length === 1 && !contended;
  }

  private needsPrefill([sequence, slot]: [Sequence, Slot]): boolean {
    return sequence.answered === 0 || slot.computed === 0 || sequence.tokens.length - slot.computed > MOST_ROWS;
  }

  /** One at a time, and as late as this, so that requests that arrive together share their prefix too. */
  private async admit(): Promise<void> {
    this.releaseEnded();
    const isBusy = this.suspects.length > 0 || [...this.running].some((each) => this.needsPrefill(each));
    const sequence = isBusy || this.running.size >= this.parallel ? undefined : this.waiting.take();
    this.inStep = sequence ? [sequence] : this.candidates.map(([each]) => each);
    await this.runner.settle(sequence !== undefined);
    if (!sequence) return;
    const { slot, source, reused } = this.cache.claim(sequence.inputs);
    this.running.set(sequence, slot);
    if (reused === 0 || source === slot || (await this.runner.copy(source.id, slot.id, reused))) slot.computed = reused;
    sequence.start(slot.computed);
    this.totals.counts.reused += slot.computed;
  }

  private async schedule(contended: boolean): Promise<{ scheduled: Scheduled[]; prefill?: Scheduled }> {
    const { speculator, candidates } = this;
    // A grammar's mask is worked out while the model computes. Beside others, its sequence sits out until that is done.
    const isAlone = this.isAlone(contended);
    for (const [sequence] of candidates) if (!sequence.hasMask) setImmediate(() => void sequence.workOutMask());
    const ready = candidates.filter(([sequence]) => !sequence.ended && (isAlone || sequence.hasMask));
    const decoding = ready.filter((each) => !this.needsPrefill(each));
    const [sequence, slot] = ready.find((each) => this.needsPrefill(each)) ?? [];
    this.inStep = [...decoding.map(([each]) => each), ...(sequence ? [sequence] : [])];
    const scheduled: Scheduled[] = [];
    // Speculative rows cannot be cut, so they share a batch only with rows that are few for certain.
    const isSmall =
      !sequence && decoding.every(([{ tokens }, { computed }]) => isAlone || tokens.length === computed + 1);
    for (const each of decoding) {
      const drafts = isSmall && (isAlone || !each[0].isConstrained);
      scheduled.push(drafts ? await speculator.withDraft(...each, decoding.length) : speculator.plain(...each));
    }
    if (!sequence || !slot) return { scheduled };
    const { maxRows } = this.runner.backends.session;
    const room = decoding.length > 0 || contended ? Math.min(maxRows, this.chunkBesideAnswers) : maxRows;
    const stop = slot.snapshotPoints.find(({ length }) => length > slot.computed)?.length ?? sequence.tokens.length;
    const prefill = speculator.plain(sequence, slot, Math.min(stop, slot.computed + room));
    return { scheduled: [...scheduled, prefill], prefill };
  }

  private async commit(scheduled: readonly Scheduled[], batch: Batch, result: RunOutput, ms: number): Promise<void> {
    const drawn = await drawTokens(scheduled, batch, result);
    recycleOutput(result.output);
    const rejected: Scheduled[] = [];
    for (const [index, each] of scheduled.entries()) {
      const accepted = Math.max(0, drawn[index].length - 1);
      if (accepted > 0) this.runner.backends.countTokens(accepted);
      if (drawn[index].length > 0) this.suspects = this.suspects.filter((suspect) => suspect !== each.sequence);
      if (each.checkpoint && accepted < each.draft.length) rejected.push(each);
      else each.slot.computed = each.end + accepted;
    }
    const startedAt = performance.now();
    await this.rollBack(rejected);
    this.speculator.learn(scheduled, drawn, ms + performance.now() - startedAt);
    this.totals.countStep(scheduled, drawn);
  }

  /** A recurrent state goes back to before the step. The accepted tokens are read again as part of the next one. */
  private async rollBack(rejected: readonly Scheduled[]): Promise<void> {
    // Each counts as lost until it is back, in case a copy fails.
    for (const { slot } of rejected) slot.computed = 0;
    for (const { slot, checkpoint, start } of rejected) {
      if (!checkpoint || !(await this.runner.copy(checkpoint.id, slot.id, 0))) return;
      slot.computed = start;
    }
  }

  private async afterPrefill(prefill: Scheduled, ms: number): Promise<void> {
    const { slot } = prefill;
    this.chunkBesideAnswers = Math.max(SHORTEST_CHUNK, Math.floor((rowCount(prefill) * LONGEST_STALL_MS) / ms));
    const snapshot = this.cache.borrowForSnapshot(slot);
    if (!snapshot) return;
    try {
      if (await this.runner.copy(slot.id, snapshot.id, slot.computed)) snapshot.computed = slot.computed;
    } finally {
      this.cache.release(snapshot);
    }
  }

  private blame(error: unknown): void {
    if (this.inStep.length > 1) this.suspects = this.inStep;
    else this.inStep[0]?.fail(error);
  }
}
