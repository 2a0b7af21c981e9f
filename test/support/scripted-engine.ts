// An engine whose answers a test controls, for what happens around inference. It echoes the prompt word by word.
import { setImmediate as nextTurn } from 'node:timers/promises';
import { BaseEngine } from '../../agent/engine/base-engine.js';
import type { Completion, EngineStatus, GenerationRequest } from '../../agent/engine/types.js';
import { HexlingError } from '../../agent/errors.js';

export class ScriptedEngine extends BaseEngine {
  readonly task = 'chat';
  readonly requests: GenerationRequest[] = [];
  /** While true, an answer stops after its first word. */
  holding = false;
  closed = false;
  private running = 0;

  constructor(private readonly model = 'scripted') {
    super();
  }

  override async generate(request: GenerationRequest): Promise<Completion> {
    this.requests.push(request);
    const asked = 'messages' in request.prompt ? (request.prompt.messages.at(-1)?.content ?? '') : '';
    const words = asked.split(/(?= )/);
    let text = '';
    this.running++;
    try {
      for (const word of words) {
        if (request.signal?.aborted) break;
        text += word;
        request.onText?.(word);
        await nextTurn();
        while (this.holding && !this.closed && !request.signal?.aborted) await new Promise((r) => setTimeout(r, 10));
        if (this.closed) throw new HexlingError('unavailable', 'closed');
      }
    } finally {
      this.running--;
    }
    const tokens = words.map((_, index) => index);
    const timings = { queueMs: 0, firstTokenMs: 20, prefillTps: 300, decodeTps: 40, totalMs: 100 };
    return {
      text,
      tokens,
      promptTokens: tokens,
      finishReason: request.signal?.aborted ? 'cancelled' : 'stop',
      timings,
    };
  }

  status(): EngineStatus {
    const backends = [{ name: 'cpu', device: 'none', emulated: false, busyMs: 12, counters: { ops: 7 } }];
    return {
      model: this.model,
      context: 4096,
      placement: 'cpu:embed-head',
      backends,
      running: this.running,
      queued: 0,
    };
  }

  async close(): Promise<void> {
    this.closed = true;
  }
}
