/** One request from submission to its end: its tokens, text and clocks. It knows nothing of queues or back ends. */
import { HexlingError } from '../errors.js';
import type { Tokenizer } from '../model/tokenizer/tokenizer.js';
import { Budget } from './budget.js';
import { continuesLastMessage } from './chat/conversation.js';
import type { Reply } from './chat/reply.js';
import type { Inputs } from './kv-cache.js';
import { type LogitRow, topLogprobs } from './logits.js';
import { Sampler } from './sampling.js';
import type { TextLogprobs } from './text-logprobs.js';
import { TextStream } from './text-stream.js';
import type { Completion, FinishReason, GenerationRequest, SamplingOptions, Timings, TokenLogprob } from './types.js';
import type { PromptImages } from './vision/prompt-images.js';

export interface SequenceSetup {
  readonly promptTokens: readonly number[];
  readonly messageEnds: readonly number[];
  readonly images?: PromptImages;
  readonly tokenizer: Pick<Tokenizer, 'bytesOf' | 'endsTurn' | 'addsSpacePrefix'>;
  readonly context: number;
  /** The model's own defaults. */
  readonly sampling?: SamplingOptions;
  readonly reply?: Pick<Reply, 'stage' | 'thoughtEnd' | 'tags'>;
  readonly scores?: TextLogprobs;
  /** On the clock of `performance.now()`. */
  readonly submittedAt: number;
}

const SPACE = 0x20;
/** A logit that wins at any temperature and penalty, unless a grammar forbids its token. */
const CERTAIN = 1e9;

function perSecond(count: number, milliseconds: number): number {
  return milliseconds > 0 ? (1000 * count) / milliseconds : 0;
}

export class Sequence {
  /** Settles the moment the request ends, even if a step with its rows is still running. */
  readonly result: Promise<Completion>;
  /** The prompt and the answer so far. A token's index is its position. */
  readonly tokens: number[];
  /** Drafted tokens that a step has checked. */
  drafted = 0;
  ended = false;
  /** False until its constraint has worked out which tokens may come next. */
  hasMask = true;

  private readonly sampler: Sampler;
  private readonly stream: TextStream;
  private readonly budget: Budget;
  private readonly logprobs: TokenLogprob[][] = [];
  private text = '';
  private judged = 0;
  private accepted = 0;
  private cachedTokens = 0;
  private startedAt?: number;
  private seenFrom?: number;
  private seenUntil?: number;
  private firstTokenAt?: number;
  private lastTokenAt?: number;
  private mask?: Promise<void>;
  private timer?: NodeJS.Timeout;
  private resolve!: (completion: Completion) => void;
  private reject!: (error: unknown) => void;
  private readonly cancel = (): void => this.finish('cancelled');

  constructor(
    private readonly request: GenerationRequest,
    private readonly setup: SequenceSetup,
  ) {
    this.result = new Promise((resolve, reject) => {
      this.resolve = resolve;
      this.reject = reject;
    });
    this.tokens = [...setup.promptTokens];
    this.sampler = new Sampler(request, setup.promptTokens, setup.sampling);
    this.stream = new TextStream(request.stop ?? []);
    this.budget = new Budget(request, setup.context - this.tokens.length, setup.reply?.thoughtEnd);

    request.signal?.addEventListener('abort', this.cancel);
    if (request.timeoutMs !== undefined) {
      const left = setup.submittedAt + request.timeoutMs - performance.now();
      this.timer = setTimeout(() => this.timeOut(), Math.max(0, left));
    }
    if (request.signal?.aborted) this.cancel();
  }

  get sender(): string | undefined {
    return this.request.sender;
  }

  get inputs(): Inputs {
    const { messageEnds, images } = this.setup;
    return { tokens: this.tokens, messageEnds, media: images?.spans, cacheKey: this.request.promptCacheKey };
  }

  get images(): PromptImages | undefined {
    return this.setup.images;
  }

  get isConstrained(): boolean {
    return this.request.constraint !== undefined;
  }

  get answered(): number {
    return this.tokens.length - this.setup.promptTokens.length;
  }

  /** Tokens that the answer may still take. */
  get room(): number {
    return this.budget.left;
  }

  /** Times the work on its images, which is no wait in a queue. */
  async seeing(work: () => Promise<void>): Promise<void> {
    this.seenFrom = performance.now();
    await work();
    this.seenUntil = performance.now();
  }

  /** The wait in the queue is over. The prompt's first `cachedTokens` need not be read. */
  start(cachedTokens: number): void {
    this.cachedTokens = cachedTokens;
    this.startedAt = performance.now();
    this.hasMask = !this.isConstrained;
    void this.workOutMask();
  }

  /** Once for each token, however often it is called. A failure ends the sequence. */
  async workOutMask(): Promise<void> {
    if (this.hasMask || this.ended) return;
    const onReady = (): void => {
      this.hasMask = true;
    };
    this.mask ??= this.request.constraint?.ready().then(onReady, (error: unknown) => this.fail(error));
    await this.mask;
  }

  /** How many of each row's highest logits the next `tokens` calls of `advance` need; Infinity for whole rows. */
  topKFor(tokens: number): number {
    const mayClose = this.stage !== 'answering' && this.budget.closer(tokens - 1) !== undefined;
    const needsAll = this.request.logprobs || this.setup.scores || this.request.constraint || mayClose;
    return needsAll ? Infinity : this.sampler.topKFor(tokens);
  }

  /** Extends the answer by one token, given the logits that follow `tokens`. True if it goes on, and with `drafted`. */
  async advance(row: () => LogitRow, drafted?: number): Promise<boolean> {
    await this.workOutMask();
    try {
      return !this.ended && this.draw(row(), drafted) === drafted && !this.ended;
    } catch (error) {
      this.fail(error);
      return false;
    }
  }

  fail(error: unknown): void {
    if (this.end()) this.reject(error);
  }

  private get stage(): ReturnType<Reply['stage']> {
    return this.setup.reply?.stage() ?? 'answering';
  }

  private choose({ logits, ids }: LogitRow): number {
    const { logprobs, constraint } = this.request;
    const { scores } = this.setup;
    if (logprobs) this.logprobs.push(topLogprobs(logits, logprobs));
    const sample = (): number => this.sampler.next(logits, ids, (row) => constraint?.mask(row));
    if (this.stage !== 'thinking') return scores && this.stage !== 'calling' ? scores.score(logits, sample) : sample();
    scores?.discard();
    const closer = this.budget.closer();
    if (closer !== undefined) logits[closer] = CERTAIN;
    return sample();
  }

  private draw(row: LogitRow, drafted?: number): number {
    const stageBefore = this.stage;
    const token = this.choose(row);
    this.request.constraint?.accept(token);
    this.tokens.push(token);
    if (drafted !== undefined) this.judged++;
    if (token === drafted) this.accepted++;
    this.lastTokenAt = performance.now();
    this.firstTokenAt ??= this.lastTokenAt;

    const endsTurn = this.setup.tokenizer.endsTurn(token);
    if (!endsTurn) this.emit(this.setup.reply?.tags?.get(token) ?? this.stream.push(this.visibleBytes(token)));
    this.budget.spend(token, [stageBefore, this.stage].includes('thinking'));
    if (endsTurn || this.stream.stopped) this.finish('stop');
    else if (this.room <= 0) this.finish('length');
    else [this.hasMask, this.mask] = [!this.isConstrained, undefined];
    return token;
  }

  private visibleBytes(token: number): Uint8Array {
    const bytes = this.setup.tokenizer.bytesOf(token);
    const { prompt } = this.request;
    // SentencePiece puts a space before every text. A reply is a new text; a continuation is not.
    const opensReply = this.answered === 1 && 'messages' in prompt && !continuesLastMessage(prompt.messages);
    return opensReply && this.setup.tokenizer.addsSpacePrefix && bytes[0] === SPACE ? bytes.subarray(1) : bytes;
  }

  private emit(text: string): void {
    if (text === '') return;
    this.text += text;
    try {
      this.request.onText?.(text);
    } catch (error) {
      this.fail(error);
    }
  }

  private finish(finishReason: FinishReason): void {
    if (this.ended) return;
    this.emit(this.stream.flush());
    if (!this.end()) return;
    const { promptTokens } = this.setup;
    this.resolve({
      text: this.text,
      tokens: this.tokens.slice(promptTokens.length),
      promptTokens,
      finishReason,
      cachedTokens: this.cachedTokens,
      speculation: { drafted: this.drafted, judged: this.judged, accepted: this.accepted },
      ...(this.request.logprobs ? { logprobs: this.logprobs } : {}),
      ...(this.budget.thought > 0 && { reasoningTokens: this.budget.thought }),
      timings: this.timings(),
    });
  }

  private timeOut(): void {
    const progress = this.answered > 0 ? `after ${this.answered} tokens` : 'while reading the prompt';
    const waiting =
      this.seenFrom !== undefined && this.seenUntil === undefined ? 'while encoding its images' : 'in the queue';
    const stage = this.startedAt === undefined ? waiting : progress;
    const remedy = 'raise timeout_ms or ask for less';
    this.fail(new HexlingError('timeout', `the request's ${this.request.timeoutMs} ms ran out ${stage}; ${remedy}`));
  }

  /** False if it had ended already. */
  private end(): boolean {
    if (this.ended) return false;
    this.ended = true;
    clearTimeout(this.timer);
    this.request.signal?.removeEventListener('abort', this.cancel);
    return true;
  }

  private timings(): Timings {
    const now = performance.now();
    const { submittedAt, promptTokens } = this.setup;
    const { startedAt = now, firstTokenAt = now, lastTokenAt = now, seenFrom = now, seenUntil = now } = this;
    const imageMs = seenUntil - seenFrom;
    return {
      queueMs: startedAt - submittedAt - imageMs,
      ...(this.images && { imageMs }),
      firstTokenMs: this.answered > 0 ? firstTokenAt - submittedAt : 0,
      prefillTps: perSecond(this.answered > 0 ? promptTokens.length - this.cachedTokens : 0, firstTokenAt - startedAt),
      // The first token comes out of prefill.
      decodeTps: perSecond(this.answered - 1, lastTokenAt - firstTokenAt),
      totalMs: now - submittedAt,
    };
  }
}
