/** Batches an answer's text into `delta` messages, or its thinking into `reasoning` messages. */
import type { Route } from './address.js';
import type { Responder } from './responder.js';

export interface DeltaOptions {
  readonly type: 'delta' | 'reasoning';
  readonly id: string;
  readonly route: Route;
  readonly attempt: number;
  readonly intervalMs: number;
}

/**
 * The first text goes out at once. Each later delta waits for the interval and for the broker to acknowledge the one
 * before, so a slow link gets fewer, larger messages and a dead one gets no backlog.
 */
export class DeltaStream {
  private waiting = '';
  private seq = 0;
  private holding = false;
  private ended = false;

  constructor(
    private readonly responder: Responder,
    private readonly options: DeltaOptions,
  ) {}

  add(text: string): void {
    this.waiting += text;
    if (!this.holding) void this.sendInTurn();
  }

  /** Queues the rest, so that the deltas add up to the whole text before the final message. */
  end(): void {
    this.ended = true;
    void this.send();
  }

  private async sendInTurn(): Promise<void> {
    this.holding = true;
    while (this.waiting && !this.ended) {
      await Promise.all([this.send(), new Promise((resolve) => setTimeout(resolve, this.options.intervalMs).unref())]);
    }
    this.holding = false;
  }

  private async send(): Promise<void> {
    if (!this.waiting) return;
    const { responder } = this;
    const { type, id, route, attempt } = this.options;
    const pieces = responder.pieces(route, id, this.waiting);
    this.waiting = '';
    const { device } = responder;
    await Promise.all(
      pieces.map((text) => responder.send(route, { id, type, seq: this.seq++, text, device, attempt })),
    );
  }
}
