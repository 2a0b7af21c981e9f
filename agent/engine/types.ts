/** What the engine offers to the commands and to the MQTT side. */

import type { AudioSource } from '../model/media/audio-file.js';
import type { KvType } from '../model/ops.js';
import type { Task } from '../model/task.js';
import type { Detail } from '../model/vision/layout.js';
import type { Device } from '../runtime/device.js';
import type { LoadOptions } from '../runtime/loaded-model.js';
import type { EngineSettings } from '../runtime/settings.js';
import type { SlotOptions } from '../runtime/slot-plan.js';
import type { ModelStatus } from '../runtime/status.js';
import type { ReplyOptions, ToolCall } from './chat/types.js';

export type { BackendStatus, EngineEvent } from '../runtime/status.js';

export interface Image {
  /** The bytes of a JPEG, PNG or WebP file. */
  readonly data: Uint8Array;
  /** `low` by default: one tile, or a few hundred tokens. */
  readonly detail?: Detail;
}

export interface ChatMessage {
  readonly role: string;
  readonly content: string;
  /** Of whoever speaks. Few templates show it. */
  readonly name?: string;
  /** Of a message with images: those and its text, in their order. `content` is then the text alone. */
  readonly parts?: readonly (string | Image)[];
  /** Of an assistant's message. */
  readonly reasoning?: string;
  readonly toolCalls?: readonly ToolCall[];
  /** The call that a `tool` message answers. */
  readonly toolCallId?: string;
}

export type Prompt =
  /** Rendered by the model's chat template. Control tokens inside a message are text. The assistant's last is continued. */
  | { readonly messages: readonly ChatMessage[] }
  /** Continued as it stands, with no template. */
  | { readonly text: string }
  | { readonly tokens: readonly number[] };

export interface SamplingOptions {
  readonly temperature?: number;
  readonly topK?: number;
  readonly topP?: number;
  readonly minP?: number;
  readonly repeatPenalty?: number;
  /** Tokens that the repeat penalty looks back over; -1 for all. */
  readonly repeatLastN?: number;
  readonly presencePenalty?: number;
  readonly frequencyPenalty?: number;
  /** Added to the logits of these tokens, before the penalties. */
  readonly logitBias?: ReadonlyMap<number, number>;
  readonly seed?: number;
}

/** Limits which token may come next. It works out each mask while the model computes the logits. */
export interface TokenConstraint {
  /** Starts the work on the next mask. Await it before each `mask`. Rejects if the constraint has failed. */
  ready(): Promise<void>;
  /** Sets the logits of forbidden tokens to -Infinity. */
  mask(logits: Float32Array): void;
  accept(token: number): void;
}

/** What a request of any task may have. */
export interface JobRequest {
  /** Whose request it is, as far as that is known. Senders take turns. */
  readonly sender?: string;
  /** Counted from submission, so waiting in the queue is included. Rejects with `timeout`. */
  readonly timeoutMs?: number;
  /** Aborting resolves with the result so far and `cancelled`. */
  readonly signal?: AbortSignal;
}

export interface GenerationRequest extends JobRequest, SamplingOptions, ReplyOptions {
  readonly prompt: Prompt;
  /** The oldest turns make way if the context is too small for the prompt and its answer. */
  readonly truncates?: boolean;
  readonly constraint?: TokenConstraint;
  /** Requests with one key share any prefix, with different keys nothing, and without one only whole messages. */
  readonly promptCacheKey?: string;
  readonly maxTokens?: number;
  /** The limit without `maxTokens`. A thought does not count toward it. */
  readonly answerTokens?: number;
  readonly stop?: readonly string[];
  /** Report this many of the likeliest tokens at each step, before sampling. */
  readonly logprobs?: number;
  /** Score each token of the text, beside this many of the likeliest at its place. */
  readonly textLogprobs?: number;
  /** Whole characters only, and never a part of a stop string. */
  readonly onText?: (text: string, logprobs?: readonly TextLogprob[]) => void;
}

export type FinishReason = 'stop' | 'length' | 'cancelled' | 'tool_calls';

export interface TokenLogprob {
  readonly id: number;
  readonly logprob: number;
}

export interface SpeltLogprob {
  readonly token: string;
  readonly logprob: number;
  readonly bytes: Uint8Array;
}

export interface TextLogprob extends SpeltLogprob {
  readonly alternatives: readonly SpeltLogprob[];
}

export interface Timings {
  readonly queueMs: number;
  /** For decoding and encoding its images, if it has any. */
  readonly imageMs?: number;
  /** From submission. */
  readonly firstTokenMs: number;
  readonly prefillTps: number;
  readonly decodeTps: number;
  readonly totalMs: number;
}

export interface Completion {
  /** Without the thinking and the calls. */
  readonly text: string;
  readonly reasoning?: string;
  readonly toolCalls?: readonly ToolCall[];
  readonly tokens: readonly number[];
  readonly promptTokens: readonly number[];
  readonly finishReason: FinishReason;
  /** Leading tokens of the prompt whose state was kept from an earlier request. */
  readonly cachedTokens?: number;
  /** How many were left out, under `truncates`. */
  readonly truncatedMessages?: number;
  /** Of the drafted tokens, those after a wrong one are not judged. */
  readonly speculation?: { readonly drafted: number; readonly judged: number; readonly accepted: number };
  readonly logprobs?: readonly (readonly TokenLogprob[])[];
  readonly textLogprobs?: readonly TextLogprob[];
  /** How many of `tokens` were a thought. */
  readonly reasoningTokens?: number;
  readonly timings: Timings;
}

export type JobTimings = Pick<Timings, 'queueMs' | 'totalMs'>;

export interface EmbeddingRequest extends JobRequest {
  readonly texts: readonly string[];
  /** The length that the caller expects of a vector. Any but the model's is refused. */
  readonly dimensions?: number;
  /** With the number of texts that are done. */
  readonly onProgress?: (texts: number) => void;
}

export interface Embeddings {
  /** In the order of the texts. A cancelled request has only the first ones. */
  readonly vectors: readonly Float32Array[];
  readonly promptTokens: number;
  readonly finishReason: 'stop' | 'cancelled';
  readonly timings: JobTimings;
}

export interface TranscriptionRequest extends JobRequest {
  readonly audio: AudioSource;
  /** A code such as `de`. Detected if absent. */
  readonly language?: string;
  /** Into English. */
  readonly translate?: boolean;
  /** Text like that which is expected: names, terms, a style of punctuation. */
  readonly prompt?: string;
  readonly onSegment?: (segment: Segment) => void;
  /** In seconds of audio. The first call says that the audio is sound. */
  readonly onProgress?: (done: number, total: number) => void;
}

export interface Segment {
  /** In seconds. */
  readonly start: number;
  readonly end: number;
  /** With its leading space, in a language that has spaces. */
  readonly text: string;
  readonly tokens: readonly number[];
  /** These four are of the window that the segment lies in. */
  readonly temperature: number;
  readonly meanLogprob: number;
  readonly compressionRatio: number;
  readonly noSpeech: number;
}

export interface Transcript {
  readonly text: string;
  /** That is spoken. Undefined if it was to be detected, and nothing is said. */
  readonly language?: string;
  readonly segments: readonly Segment[];
  /** Of the recording. */
  readonly seconds: number;
  readonly finishReason: 'stop' | 'cancelled';
  readonly timings: JobTimings;
}

export type SpeculationMode = NonNullable<EngineSettings['speculation']>;

/** Since the engine was opened. */
export interface TokenTotals {
  readonly passes: number;
  readonly drafted: number;
  readonly accepted: number;
  /** Every token of every answer, drafted or not. */
  readonly committed: number;
  /** Prompt tokens that did not have to be read. */
  readonly reused: number;
  /** Of all answers together, per wall-clock second of the latest time in which any was under way. */
  readonly committedTps: number;
}

export interface BatchingStatus extends TokenTotals {
  readonly slots: number;
  readonly parallel: number;
  /** In idle slots, ready for reuse. */
  readonly keptTokens: number;
  readonly speculation: SpeculationMode;
  /** Those that the mode, the model and the memory allow. */
  readonly draftSources: readonly string[];
}

export interface VisionStatus {
  readonly projectorPath: string;
  /** Of the tower's own layers. */
  readonly placement: string;
  /** Images that went through the tower, and those whose rows were known. */
  readonly encoded: number;
  readonly reused: number;
}

export interface EngineStatus
  extends Pick<ModelStatus, 'placement' | 'backends'>,
    Partial<Omit<ModelStatus, 'placement' | 'backends'>> {
  readonly batching?: BatchingStatus;
  readonly vision?: VisionStatus;
  readonly model: string;
  readonly modelPath?: string;
  readonly context: number;
  readonly kvType?: KvType;
  readonly running: number;
  readonly queued: number;
}

export interface EngineOptions extends Omit<LoadOptions, 'slots' | 'maxOutputs'>, SlotOptions {
  readonly modelPath: string;
  /** A vision model's projector. By default the one in the model's file or beside it; `false` for text alone. */
  readonly mmproj?: string | false;
  /** A model of another task is then refused before its weights are read. */
  readonly task?: Task;
  readonly context?: number;
  readonly kvType?: KvType;
  /** Fixes the length of drafts under `ngram` and `mtp`. */
  readonly draftTokens?: number;
  /** Most positions that the MTP block attends over. */
  readonly draftWindow?: number;
}

/** Each task has its call. That of another task rejects with `invalid_request`. */
export interface Engine {
  readonly task: Task;
  /** Rejects with a `HexlingError`; `context_exceeded` and `invalid_request` come without waiting. */
  generate(request: GenerationRequest): Promise<Completion>;
  embed(request: EmbeddingRequest): Promise<Embeddings>;
  transcribe(request: TranscriptionRequest): Promise<Transcript>;
  status(): EngineStatus;
  /**
   * Lays `settings` over the options that the engine was opened with, in place of any earlier call's, between two steps.
   * All or nothing: a `SettingError` names the key that cannot be had. Limits hold for the device's models together.
   */
  configure?(settings: EngineSettings): Promise<void>;
  /** Resolves once `auto` has measured the back ends and placed the layers by that, which a service does not wait for. */
  replan?(): Promise<void>;
  readonly device?: Device;
  /** Ends unfinished requests with `unavailable` and gives the model's memory back. */
  close(): Promise<void>;
}
