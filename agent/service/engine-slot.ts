/** Holds the engine in force. Requests wait here while a model loads, or while it is being replaced. */
import { EventEmitter, once } from 'node:events';
import type { Completion, Engine, EngineStatus, GenerationRequest } from '../engine/types.js';
import { HexlingError } from '../errors.js';
import { Mutex } from '../util/mutex.js';

export interface Answer extends Completion {
  readonly model: string;
}

function cancelledAfter(waitedMs: number): Answer {
  const timings = { queueMs: waitedMs, firstTokenMs: 0, prefillTps: 0, decodeTps: 0, totalMs: waitedMs };
  return { text: '', tokens: [], promptTokens: [], finishReason: 'cancelled', timings, model: '' };
}

export class EngineSlot extends EventEmitter<{ changed: [] }> {
  /** Undefined until the first model has loaded. Send requests through `generate`, not through this. */
  current?: Engine;
  private readonly running = new Set<Promise<unknown>>();
  private replacements = 0;
  private readonly turns = new Mutex();
  private closed = false;

  constructor() {
    super();
    this.setMaxListeners(0);
  }

  status(): EngineStatus | undefined {
    return this.current?.status();
  }

  /** Also resolves when the slot is closed. */
  async whenLoaded(): Promise<void> {
    while (!this.current && !this.closed) await once(this, 'changed');
  }

  /** Resolves when no engine is being loaded, verified or replaced. */
  async whenSettled(): Promise<void> {
    while (this.replacements > 0 && !this.closed) await once(this, 'changed');
  }

  /** As `Engine.generate`. Time spent waiting for an engine counts toward the timeout and the timings. */
  async generate(request: GenerationRequest): Promise<Answer> {
    const { signal, timeoutMs = Number.POSITIVE_INFINITY } = request;
    const start = performance.now();
    let waitedMs = 0;
    while (this.closed || this.replacements > 0 || !this.current) {
      if (this.closed) throw new HexlingError('unavailable', 'The device is stopping. Send the request again.');
      if (signal?.aborted) return cancelledAfter(waitedMs);
      await this.nextChange(signal, timeoutMs - waitedMs);
      waitedMs = performance.now() - start;
      if (timeoutMs - waitedMs < 1) {
        throw new HexlingError('timeout', `No model was ready within ${timeoutMs} ms. Raise timeout_ms, or try later.`);
      }
    }
    const { model } = this.current.status();
    const work = this.current.generate({
      ...request,
      timeoutMs: request.timeoutMs && timeoutMs - waitedMs,
    });
    this.running.add(work);
    const { timings, ...completion } = await work.finally(() => this.running.delete(work));
    const { queueMs, firstTokenMs, totalMs } = timings;
    const waited = { queueMs: queueMs + waitedMs, firstTokenMs: firstTokenMs + waitedMs, totalMs: totalMs + waitedMs };
    return { ...completion, model, timings: { ...timings, ...waited } };
  }

  /**
   * Holds new requests, lets the started ones end, and puts in force the engine that `next` returns; the old one is
   * then closed. If `next` throws, the old one stays: so a `next` that closes it to make room must return an engine.
   */
  replace(next: (old: Engine | undefined) => Engine | Promise<Engine>): Promise<void> {
    this.replacements++;
    return this.turns
      .take(async () => {
        await Promise.allSettled(this.running);
        const old = this.current;
        this.current = await next(old);
        if (old !== this.current) await old?.close();
        if (this.closed) await this.current.close();
      })
      .finally(() => {
        this.replacements--;
        this.emit('changed');
      });
  }

  /** Within `replace`: closes an engine that must not answer again, whatever becomes of the next. */
  async discard(): Promise<void> {
    const { current } = this;
    this.current = undefined;
    await current?.close();
  }

  async close(): Promise<void> {
    this.closed = true;
    this.emit('changed');
    await this.current?.close();
  }

  private async nextChange(cancel: AbortSignal | undefined, mostMs: number): Promise<void> {
    const waiting = new AbortController();
    const giveUp = (): void => waiting.abort();
    const timer = Number.isFinite(mostMs) ? setTimeout(giveUp, mostMs) : undefined;
    cancel?.addEventListener('abort', giveUp);
    await once(this, 'changed', { signal: waiting.signal }).catch(() => {});
    cancel?.removeEventListener('abort', giveUp);
    clearTimeout(timer);
  }
}
