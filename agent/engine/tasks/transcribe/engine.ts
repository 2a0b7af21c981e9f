/** The engine of a speech model. A few recordings are open at once and take turns by the window, so a long one holds up no short one. */
import { HexlingError } from '../../../errors.js';
import { checkAudio } from '../../../model/media/audio.js';
import { FRAMES_PER_SECOND } from '../../../model/media/log-mel.js';
import { type Recording, Recordings } from '../../../model/media/recording.js';
import type { Model } from '../../../model/model.js';
import { loadTokenizer, type Tokenizer } from '../../../model/tokenizer/tokenizer.js';
import type { Whisper } from '../../../model/whisper/layers.js';
import type { Device } from '../../../runtime/device.js';
import { LoadedModel } from '../../../runtime/loaded-model.js';
import type { EngineSettings } from '../../../runtime/settings.js';
import { Mutex } from '../../../util/mutex.js';
import { BaseEngine } from '../../base-engine.js';
import { FairQueue } from '../../fair-queue.js';
import type { EngineOptions, EngineStatus, Segment, Transcript, TranscriptionRequest } from '../../types.js';
import { Job } from '../job.js';
import { Listener, languageOf, type Wish } from './listener.js';
import { nonSpeechTokens } from './token-rules.js';
import { DecoderState, WhisperRunner } from './whisper-runner.js';
import type { Vocabulary } from './window-decoder.js';

/** Each has a thread and a window of samples. */
const OPEN_RECORDINGS = 4;
/** The start, the language, the task, and the token before a prompt. */
const PREFIX_TOKENS = 4;

class TranscriptionJob extends Job<Transcript> {
  readonly segments: Segment[] = [];
  seconds = 0;
  doneSeconds = 0;

  constructor(
    readonly request: TranscriptionRequest,
    readonly listener: Listener,
  ) {
    super(request);
  }

  transcript(finishReason: Transcript['finishReason']): Transcript {
    const { segments, seconds, timings } = this;
    const text = segments.map((segment) => segment.text).join('');
    return { text: text.trim(), language: this.listener.language, segments, seconds, finishReason, timings };
  }

  add(segments: readonly Segment[], doneSeconds: number): void {
    if (this.ended) return;
    this.doneSeconds = doneSeconds;
    this.segments.push(...segments);
    for (const segment of segments) this.request.onSegment?.(segment);
    this.request.onProgress?.(doneSeconds, this.seconds);
  }

  protected cancelled(): Transcript {
    return this.transcript('cancelled');
  }

  protected progress(): string {
    return `after ${Math.floor(this.doneSeconds)} of ${Math.ceil(this.seconds)} seconds of audio`;
  }
}

class TranscriptionEngine extends BaseEngine {
  readonly task = 'transcribe';
  private readonly waiting = new FairQueue<TranscriptionJob>();
  private readonly running = new Set<TranscriptionJob>();
  /** Held for a window, whose keys and values fill the decoder's slot. */
  private readonly slot = new Mutex();
  private readonly recordings: Recordings;
  private readonly vocabulary: Vocabulary;

  constructor(
    private readonly loaded: LoadedModel,
    private readonly whisper: Whisper,
    private readonly runner: WhisperRunner,
    private readonly tokenizer: Tokenizer,
  ) {
    super();
    this.recordings = new Recordings(whisper.sizes.bands);
    const mostTokens = loaded.model.context >> 1;
    this.vocabulary = { tokenizer, tokens: whisper.tokens, nonSpeech: nonSpeechTokens(tokenizer), mostTokens };
    const { closed } = loaded.backends;
    closed.addEventListener('abort', () => {
      for (const job of [...this.running, ...this.waiting.items]) job.fail(closed.reason);
    });
  }

  get device(): Device {
    return this.loaded.device;
  }

  override async transcribe(request: TranscriptionRequest): Promise<Transcript> {
    this.loaded.backends.closed.throwIfAborted();
    checkAudio(request.audio);
    const job = new TranscriptionJob(request, new Listener(this.vocabulary, this.wishOf(request)));
    this.waiting.add(job);
    this.admit();
    this.loaded.controller.reviewIfDue();
    return job.result;
  }

  status(): EngineStatus {
    const { name, gguf, context } = this.loaded.model;
    const counts = {
      running: [...this.running].filter(({ ended }) => !ended).length,
      queued: this.waiting.items.length,
    };
    return { model: name, modelPath: gguf.path, context, ...this.loaded.status(), ...counts };
  }

  configure(settings: EngineSettings): Promise<void> {
    return this.loaded.controller.configure(settings);
  }

  async close(): Promise<void> {
    await Promise.all([this.loaded.close(), this.recordings.close()]);
  }

  private wishOf({ language = '', translate = false, prompt = '' }: TranscriptionRequest): Wish {
    const { name } = this.loaded.model;
    if (translate && !this.whisper.translates) {
      const reason = 'was not trained to translate, and would answer in the language that is spoken';
      throw new HexlingError('invalid_request', `${name} ${reason}; use a Whisper that is not turbo`);
    }
    const room = this.vocabulary.mostTokens - PREFIX_TOKENS;
    const ids = prompt.trim() ? this.tokenizer.encodeParts([` ${prompt.trim()}`], room) : [];
    if (ids.length > room) {
      throw new HexlingError(
        'context_exceeded',
        `the prompt has more than the ${room} tokens that ${name} takes; shorten it`,
        { counts: { prompt_tokens: ids.length, context_tokens: room } },
      );
    }
    return { language: languageOf(language, this.whisper.tokens, name), translate, prompt: ids };
  }

  private admit(): void {
    while (this.running.size < OPEN_RECORDINGS) {
      const job = this.waiting.take();
      if (!job) return;
      this.running.add(job);
      void this.run(job).finally(() => {
        this.running.delete(job);
        this.admit();
      });
    }
  }

  private async run(job: TranscriptionJob): Promise<void> {
    job.startedAt = performance.now();
    const ended = new AbortController();
    const abort = (): void => ended.abort();
    job.result.then(abort, abort);
    try {
      await this.recordings.use(job.request.audio, ended.signal, (recording) =>
        this.listen(job, recording, ended.signal),
      );
      job.finish(job.transcript('stop'));
    } catch (error) {
      job.fail(error);
    }
  }

  private async listen(job: TranscriptionJob, recording: Recording, signal: AbortSignal): Promise<void> {
    job.seconds = recording.seconds;
    job.add([], 0);
    for (let window = await recording.next(0); window; ) {
      const heard = window;
      const { segments, next } = await this.slot.take(async () => {
        await this.runner.hear(heard.features, signal);
        return job.listener.listen(heard, (tokens) => this.runner.logits(tokens));
      });
      job.add(segments, next / FRAMES_PER_SECOND);
      window = await recording.next(next);
    }
    job.add([], job.seconds);
  }
}

export async function openTranscriptionEngine(model: Model, options: EngineOptions): Promise<BaseEngine> {
  const tokenizer = loadTokenizer(model.gguf.metadata, model.vocabSize);
  const state = new DecoderState();
  const loaded = await LoadedModel.load(model, state, options);
  const whisper = model.whisper as Whisper;
  return new TranscriptionEngine(loaded, whisper, new WhisperRunner(loaded.runner, whisper, state), tokenizer);
}
