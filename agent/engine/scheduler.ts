/**
 * The bounded queue, and the one loop that feeds the pipeline. Each pass takes a step of every running answer, and a
 * chunk of the prompt that has waited longest.
 */
import { setImmediate as nextTurn } from 'node:timers/promises';
import { HexlingError } from '../errors.js';
import { closedError } from './backend-pool.js';
import { type PassPipeline, rowCount, runPass, type Share } from './batching/pass.js';
import { type Sequence, Sequences } from './batching/sequences.js';
import type { SlotPool } from './batching/slot-pool.js';
import { Totals } from './batching/totals.js';
import type { Generation } from './generation.js';
import type { Pipeline } from './pipeline.js';
import type { Speculator } from './speculation/speculator.js';
import type { BatchingStatus } from './types.js';

export interface SchedulerOptions {
  readonly pipeline: PassPipeline & Pick<Pipeline, 'copy'>;
  readonly pool: SlotPool;
  readonly speculator: Speculator;
  /** Most rows of a prompt in a pass. */
  readonly chunk: number;
  /** Requests that run at once; no more than the pool has slots. */
  readonly parallel: number;
  /** Requests that may wait behind the running ones. */
  readonly queueLimit: number;
}

/** Beside running answers, a prompt's chunk is cut so that a pass takes about this long. */
const LONGEST_STALL_MS = 200;
const SHORTEST_CHUNK = 8;

export class Scheduler {
  private readonly totals = new Totals();
  private readonly sequences: Sequences;
  private generations: Generation[] = [];
  private chunkBesideStreams = SHORTEST_CHUNK;
  private loop?: Promise<void>;
  private closed = false;

  constructor(readonly options: SchedulerOptions) {
    this.sequences = new Sequences(options.pipeline, options.pool);
  }

  get running(): number {
    return Math.min(this.parallel, this.unfinished().length);
  }

  get queued(): number {
    return this.unfinished().length - this.running;
  }

  status(): BatchingStatus {
    const { parallel } = this;
    const { pool, speculator } = this.options;
    const { mode: speculation, sources: draftSources } = speculator;
    const { keptTokens, options } = pool;
    return {
      ...this.totals.read(),
      slots: Math.min(options.slots, pool.limit),
      parallel,
      keptTokens,
      speculation,
      draftSources,
    };
  }

  /** Throws unless a request can be taken now. Ask before spending time on its prompt. */
  checkRoom(): void {
    if (this.closed) throw closedError();
    const { parallel } = this;
    const { queueLimit } = this.options;
    if (this.unfinished().length < parallel + queueLimit) return;
    const running = parallel === 1 ? 'one request is' : `${parallel} requests are`;
    throw new HexlingError('queue_full', `${running} running and ${queueLimit} are waiting; send this one again later`);
  }

  add(generation: Generation): void {
    this.generations.push(generation);
    this.loop ??= this.feed();
  }

  /** Ends every request at once, and resolves when the pipeline is idle. */
  async close(): Promise<void> {
    this.closed = true;
    for (const generation of this.unfinished()) generation.fail(closedError());
    await this.loop;
  }

  /** For a memory limit that comes later. Requests that hold a higher slot finish in it. */
  limitSlots(count = Number.POSITIVE_INFINITY): void {
    this.options.pool.limit = Math.max(1, count);
  }

  private get parallel(): number {
    return Math.min(this.options.parallel, this.options.pool.limit);
  }

  /** A request that is cancelled or times out gives up its place at once. */
  private unfinished(): Generation[] {
    this.generations = this.generations.filter((generation) => !generation.ended);
    return this.generations;
  }

  private async feed(): Promise<void> {
    for (;;) {
      // Timers and sockets get a turn between passes, even if a back end answers without any I/O.
      await nextTurn();
      this.sequences.releaseEnded();
      const running = this.unfinished().slice(0, this.parallel);
      if (running.length === 0) break;
      const streams = this.sequences.streams();
      const reader = running.find(({ answered }) => answered === 0);
      const pass = (): Promise<void> => (reader ? this.passWithPrompt(streams, reader) : this.passOfStreams(streams));
      await (streams.length > 0 ? this.totals.time(pass) : pass());
    }
    this.loop = undefined;
  }

  private async passOfStreams(streams: readonly Sequence[]): Promise<void> {
    const { speculator, pool } = this.options;
    const shares: Share[] = [];
    for (const stream of streams) shares.push(await speculator.shareWithDraft(stream, streams.length));
    await this.run(shares);
    for (const { spare } of shares) if (spare) pool.release(spare);
  }

  private async passWithPrompt(streams: readonly Sequence[], reader: Generation): Promise<void> {
    const { speculator, chunk } = this.options;
    try {
      const isNew = !reader.started;
      const sequence = await this.sequences.of(reader);
      if (isNew) this.totals.countReused(sequence.slot.length);
      const room = streams.length > 0 ? Math.min(chunk, this.chunkBesideStreams) : chunk;
      const stop = sequence.snapshots[0]?.length ?? reader.sequence.length;
      const share = speculator.share(sequence, Math.min(stop, sequence.slot.length + room));
      const rows = rowCount(share);
      const ms = await this.run([...streams.map((stream) => speculator.share(stream)), share]);
      if (ms > 0) this.chunkBesideStreams = Math.max(SHORTEST_CHUNK, Math.floor((rows * LONGEST_STALL_MS) / ms));
      await this.sequences.snapshotIfDue(sequence);
    } catch (error) {
      reader.fail(error);
    }
  }

  /** Returns the milliseconds that the pass took. One that fails is repeated request by request, to find whose fault it is. */
  private async run(shares: readonly Share[]): Promise<number> {
    try {
      const rows = shares.map(rowCount);
      const { ms, committed } = await runPass(this.options.pipeline, shares);
      this.options.speculator.learn(shares, rows, committed, ms);
      this.totals.countPass(shares, committed);
      return ms;
    } catch (error) {
      for (const share of shares) {
        const { generation, slot } = share.sequence;
        if (shares.length > 1 && !generation.ended) await this.run([share]);
        else {
          slot.length = 0;
          generation.fail(error);
        }
      }
      return 0;
    }
  }
}
