/** The engine of an embedding model. Texts of one request or of several share a pass, and requests take turns. */
import { setImmediate as nextTurn } from 'node:timers/promises';
import { HexlingError } from '../../errors.js';
import type { Pooling } from '../../model/families/pooling.js';
import { graphOf } from '../../model/graph.js';
import type { Model } from '../../model/model.js';
import { loadTokenizer, type Tokenizer } from '../../model/tokenizer/tokenizer.js';
import { Device } from '../../runtime/device.js';
import { sessionFor } from '../../runtime/loaded-model.js';
import type { EngineSettings } from '../../runtime/settings.js';
import { planSlots } from '../../runtime/slot-plan.js';
import { BaseEngine } from '../base-engine.js';
import { checkTexts } from '../request.js';
import type { EmbeddingRequest, Embeddings, EngineOptions, EngineStatus } from '../types.js';
import { Job, JobQueue, type Take } from './job.js';
import { TextEncoder } from './text-encoder.js';

/** Of an encoder, whose slots hold no state. */
const TEXTS_PER_PASS = 32;
/** Counting a text's tokens holds up the event loop, so it stops here. */
const MOST_COUNTED = 100_000;
const LONGEST_HOLD_MS = 10;

class EmbeddingJob extends Job<Embeddings> {
  readonly texts: Int32Array[] = [];
  readonly vectors: Float32Array[] = [];

  constructor(private readonly request: EmbeddingRequest) {
    super(request);
  }

  add(vectors: readonly Float32Array[]): void {
    if (this.ended || vectors.length === 0) return;
    this.vectors.push(...vectors);
    this.request.onProgress?.(this.vectors.length);
    if (this.vectors.length === this.texts.length) this.finish({ ...this.cancelled(), finishReason: 'stop' });
  }

  protected cancelled(): Embeddings {
    const { vectors, timings } = this;
    const promptTokens = vectors.reduce((sum, _, index) => sum + this.texts[index].length, 0);
    return { vectors, promptTokens, finishReason: 'cancelled', timings };
  }

  protected progress(): string {
    return `after ${this.vectors.length} of ${this.texts.length} texts`;
  }
}

class EmbeddingEngine extends BaseEngine {
  readonly task = 'embed';
  private readonly queue: JobQueue<EmbeddingJob>;

  constructor(
    private readonly encoder: TextEncoder,
    private readonly tokenizer: Tokenizer,
  ) {
    super();
    this.queue = new JobQueue(encoder.loaded.backends.closed, (take) => this.turn(take));
  }

  get device(): Device {
    return this.encoder.loaded.device;
  }

  override async embed(request: EmbeddingRequest): Promise<Embeddings> {
    checkTexts(request);
    const { name, width } = this.encoder.loaded.model;
    if ((request.dimensions ?? width) !== width) {
      throw new HexlingError(
        'invalid_request',
        `the vectors of ${name} have ${width} dimensions; leave out dimensions`,
      );
    }
    const job = new EmbeddingJob(request);
    this.admit(job, request.texts).catch((error: unknown) => job.fail(error));
    return job.result;
  }

  status(): EngineStatus {
    const { loaded } = this.encoder;
    const { name, gguf, context } = loaded.model;
    return { model: name, modelPath: gguf.path, context, ...loaded.status(), ...this.queue.counts };
  }

  configure(settings: EngineSettings): Promise<void> {
    return this.encoder.loaded.controller.configure(settings);
  }

  close(): Promise<void> {
    return this.encoder.loaded.close();
  }

  /** Every text is counted before any is computed, so that a refusal is cheap. */
  private async admit(job: EmbeddingJob, texts: readonly string[]): Promise<void> {
    let heldSince = performance.now();
    for (const [index, text] of texts.entries()) {
      job.texts.push(this.tokensOf(text, texts.length > 1 ? `input[${index}]` : 'the text'));
      if (performance.now() - heldSince < LONGEST_HOLD_MS) continue;
      await nextTurn();
      if (job.ended) return;
      heldSince = performance.now();
    }
    this.queue.add(job);
    this.encoder.loaded.controller.reviewIfDue();
  }

  private tokensOf(text: string, subject: string): Int32Array {
    const { tokenizer } = this;
    const { name, context, trainedContext } = this.encoder.loaded.model;
    const limit = Math.max(MOST_COUNTED, context);
    const ids = tokenizer.withEnds(tokenizer.encodeParts([tokenizer.withStandIns(text)], limit));
    if (ids.length === 0) throw new HexlingError('invalid_request', `${subject} has no tokens; give some text`);
    if (ids.length <= context) return Int32Array.from(ids);
    const count = ids.length > limit ? `more than ${limit}` : ids.length;
    const remedy = `split it into shorter texts${ids.length <= trainedContext ? ', or raise the context' : ''}`;
    throw new HexlingError(
      'context_exceeded',
      `${subject} has ${count} tokens, and ${name} takes ${context}; ${remedy}`,
      { counts: { prompt_tokens: ids.length, context_tokens: context } },
    );
  }

  /** Fills a pass from the requests whose turn it is. */
  private async turn(take: Take<EmbeddingJob>): Promise<void> {
    const { backends, controller } = this.encoder.loaded;
    const slots = controller.inForce?.usableSlots ?? 1;
    const texts: Int32Array[] = [];
    const counts = new Map<EmbeddingJob, number>();
    let room = backends.session.maxRows;
    const fits = ({ length }: Int32Array): boolean => texts.length === 0 || (texts.length < slots && length <= room);
    const next = () => take((job) => fits(job.texts[job.vectors.length]));
    for (let job = next(); job; job = next()) {
      const before = texts.length;
      for (let at = job.vectors.length; at < job.texts.length && fits(job.texts[at]); at++) {
        texts.push(job.texts[at]);
        room -= job.texts[at].length;
      }
      counts.set(job, texts.length - before);
    }
    if (texts.length === 0) return;
    const vectors = await this.encoder.encode(texts, () => [...counts.keys()].some(({ ended }) => !ended));
    for (const [job, count] of counts) job.add(vectors?.splice(0, count) ?? []);
  }
}

/** How many texts share a pass. A causal model needs a KV cache for each. */
export async function slotsFor(model: Model, availableBytes: number, options: EngineOptions): Promise<number> {
  if (!graphOf(model.layers).causal) return TEXTS_PER_PASS;
  return planSlots(model, [], await sessionFor(model, options), availableBytes, { ...options, prefixReuse: false })
    .slots;
}

export async function openEmbeddingEngine(model: Model, options: EngineOptions): Promise<EmbeddingEngine> {
  const { device = new Device(options) } = options;
  const tokenizer = loadTokenizer(model.gguf.metadata, model.vocabSize);
  const slots = await slotsFor(model, await device.memory.available(options), options);
  const encoder = await TextEncoder.load(model, model.pooling as Pooling, { ...options, slots, device });
  return new EmbeddingEngine(encoder, tokenizer);
}
