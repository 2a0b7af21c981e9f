/** What a model has been doing: the mix of prompts and answers, the bytes read, and how long its splits take. */
import { isHead } from '../model/layer.js';
import type { Layer } from '../model/ops.js';
import { AUDIO_ROWS } from '../model/whisper/layers.js';
import { DEFAULT_MIX, type Mix } from '../placement/cost-model.js';
import type { Sample } from '../placement/live-timings.js';
import type { Batch } from './batch.js';
import type { Traffic } from './status.js';

const WINDOW_SECONDS = 10;
const MOST_SAMPLES = 256;
/** What is left of the past after each request, and after each generated token. */
const KEPT_PER_REQUEST = 0.95;
const KEPT_PER_TOKEN = 0.98;
/** A speech model's request is a window, whose encoding always costs the same. This is half a minute of talk. */
const WINDOW_MIX: Mix = { promptTokens: AUDIO_ROWS, outputTokens: 100, depth: 50 };

export class Usage {
  bytesRead = 0;
  private promptBytes = 0;
  private readonly bytesBySecond = new Map<number, number>();
  private readonly decoding = { bytes: 0, tokens: 0 };
  /** The default counts as one request. */
  private readonly totals = { ...DEFAULT_MIX, requests: 1, depth: DEFAULT_MIX.depth * DEFAULT_MIX.outputTokens };
  private readonly samples: Sample[] = [];

  /** False for a model that only reads, as an embedding model does. */
  private readonly decodes: boolean;
  private readonly hears: boolean;

  constructor(layers: readonly Layer[]) {
    this.decodes = layers.some(isHead);
    this.hears = layers.some(({ phase }) => phase);
  }

  get mix(): Mix {
    if (this.hears) return WINDOW_MIX;
    const { promptTokens, outputTokens, depth, requests } = this.totals;
    const perRequest = (total: number): number => Math.max(1, Math.round(total / requests));
    if (!this.decodes) return { promptTokens: perRequest(promptTokens), outputTokens: 0, depth: 0 };
    return {
      promptTokens: perRequest(promptTokens),
      outputTokens: perRequest(outputTokens),
      depth: Math.round(depth / outputTokens),
    };
  }

  get traffic(): Traffic {
    const now = performance.now() / 1000;
    const since = Math.floor(now) - WINDOW_SECONDS + 1;
    const recent = [...this.bytesBySecond].reduce((sum, [second, bytes]) => (second >= since ? sum + bytes : sum), 0);
    const { bytes, tokens } = this.decoding;
    return {
      bytesRead: this.bytesRead,
      promptBytes: this.promptBytes,
      bytesPerToken: tokens > 0 ? Math.round(bytes / tokens) : 0,
      bytesPerSecond: Math.round(recent / (now - since)),
    };
  }

  countBytes(bytes: number): void {
    const second = Math.floor(performance.now() / 1000);
    this.bytesRead += bytes;
    this.bytesBySecond.set(second, (this.bytesBySecond.get(second) ?? 0) + bytes);
    for (const old of this.bytesBySecond.keys()) if (old <= second - WINDOW_SECONDS) this.bytesBySecond.delete(old);
  }

  countBatch({ promptRows, draws, positions, outputs }: Batch, bytes: number): void {
    const { totals } = this;
    if (promptRows === 0) this.countTokens(draws, bytes, positions[0]);
    else this.promptBytes += bytes;
    totals.promptTokens += promptRows;
    // A request counts when its prompt ends. Rows of answers return logits too, but a prompt does so only then.
    if (promptRows === 0 || outputs.length <= positions.length - promptRows) return;
    for (const key of ['promptTokens', 'outputTokens', 'depth', 'requests'] as const) totals[key] *= KEPT_PER_REQUEST;
    totals.requests++;
  }

  countTokens(tokens: number, bytes: number, depth = this.mix.depth): void {
    this.totals.outputTokens += tokens;
    this.totals.depth += tokens * depth;
    const kept = KEPT_PER_TOKEN ** tokens;
    this.decoding.bytes = kept * this.decoding.bytes + bytes;
    this.decoding.tokens = kept * this.decoding.tokens + tokens;
  }

  addSample(sample: Sample): void {
    // Prompts are rare beside tokens, so a sample displaces only one of its own phase.
    const alike = ({ phase }: Sample): boolean => phase === sample.phase;
    if (this.samples.length >= MOST_SAMPLES) this.samples.splice(Math.max(0, this.samples.findIndex(alike)), 1);
    this.samples.push(sample);
  }

  takeSamples(): Sample[] {
    return this.samples.splice(0);
  }
}
