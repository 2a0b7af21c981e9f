/** What the engine offers to the commands and to the MQTT side. */

import type { FaultKind } from '../backend/fault.js';
import type { PluginOptions } from '../backend/plugin/plugin-backend.js';
import type { QuarantinePolicy } from '../backend/quarantine.js';
import type { Layer } from '../model/ops.js';
import type { ReplyOptions, ToolCall } from './chat/types.js';
import type { EngineSettings, Steering } from './settings.js';
import type { Traffic } from './steering/usage.js';

export interface ChatMessage {
  readonly role: string;
  readonly content: string;
  /** Of an assistant's message. */
  readonly reasoning?: string;
  readonly toolCalls?: readonly ToolCall[];
  /** The call that a `tool` message answers. */
  readonly toolCallId?: string;
}

export type Prompt =
  /** Rendered by the model's chat template. Control tokens inside a message are text. */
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
  readonly presencePenalty?: number;
  readonly frequencyPenalty?: number;
  readonly seed?: number;
}

/** Limits which token may come next. It works out each mask while the model computes the logits. */
export interface TokenConstraint {
  /** Await it before each `mask`. Rejects if the constraint has failed. */
  ready(): Promise<void>;
  /** Sets the logits of forbidden tokens to -Infinity. */
  mask(logits: Float32Array): void;
  accept(token: number): void;
}

export interface GenerationRequest extends SamplingOptions, ReplyOptions {
  readonly prompt: Prompt;
  readonly constraint?: TokenConstraint;
  readonly maxTokens?: number;
  readonly stop?: readonly string[];
  /** Report this many of the likeliest tokens at each step, before sampling. */
  readonly logprobs?: number;
  /** Counted from submission, so waiting in the queue is included. Rejects with `timeout`. */
  readonly timeoutMs?: number;
  /** Aborting resolves with the text so far and `cancelled`. */
  readonly signal?: AbortSignal;
  /** Whole characters only, and never a part of a stop string. */
  readonly onText?: (text: string) => void;
}

export type FinishReason = 'stop' | 'length' | 'cancelled' | 'tool_calls';

export interface TokenLogprob {
  readonly id: number;
  readonly logprob: number;
}

export interface Timings {
  readonly queueMs: number;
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
  /** Of the drafted tokens, those after a wrong one are not judged. */
  readonly speculation?: { readonly drafted: number; readonly judged: number; readonly accepted: number };
  readonly logprobs?: readonly (readonly TokenLogprob[])[];
  readonly timings: Timings;
}

/** A transition worth telling an operator, such as a back end's fault. Its keys are published as they are. */
export interface EngineEvent {
  readonly type: string;
  readonly message: string;
  readonly [detail: string]: unknown;
}

export interface BackendStatus {
  readonly name: string;
  readonly device: string;
  readonly emulated: boolean;
  readonly busyMs: number;
  readonly counters: Readonly<Record<string, number>>;
  /** SHA-256 of a plugin's executable. */
  readonly binaryHash?: string;
}

export interface QuarantineStatus {
  readonly backend: string;
  readonly cause: FaultKind;
  readonly reason: string;
  readonly faults: number;
  /** Its restarts are used up, so it stays out until it is cleared. */
  readonly permanent: boolean;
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

export interface EngineStatus {
  readonly batching?: BatchingStatus;
  readonly model: string;
  readonly modelPath?: string;
  readonly context: number;
  /** What really runs, as ranges. */
  readonly placement: string;
  /** Only where prompts run elsewhere. */
  readonly prefillPlacement?: string;
  /** `boundaries` is how often a token passes between back ends. */
  readonly traffic?: Traffic & {
    readonly boundaries: number;
    /** Of `bytesRead`, by passes with rows of a prompt. */
    readonly promptBytes: number;
  };
  readonly backends: readonly BackendStatus[];
  readonly quarantined?: readonly QuarantineStatus[];
  readonly running: number;
  readonly queued: number;
}

export interface PipelineOptions extends EngineSettings {
  /** As if given to `configure` at once, without loading the weights twice. */
  readonly settings?: EngineSettings;
  /** For a service: it answers elsewhere while back ends are measured or compile, where a command would wait. */
  readonly prepareInBackground?: boolean;
  /** Rows in a prefill chunk. */
  readonly chunk?: number;
  /** Most rows of logits per step. */
  readonly maxOutputs?: number;
  /** Sequences whose state is kept at once. */
  readonly slots?: number;
  /** What drafting loads beside the model. It counts against a memory limit, and gives way to one that is too low. */
  readonly draftLayers?: readonly Layer[];
  /** Where plugins keep compiled programs and tuning results. */
  readonly cacheFolder?: string;
  readonly plugins?: PluginOptions;
  readonly quarantine?: Partial<QuarantinePolicy>;
  readonly onEvent?: (event: EngineEvent) => void;
}

export interface EngineOptions extends PipelineOptions {
  readonly modelPath: string;
  readonly context?: number;
  /** Requests that may wait behind the running ones. */
  readonly queueLimit?: number;
  /** Requests that run at once. By default 4, or as many as `cacheMb` has room for. */
  readonly parallel?: number;
  /** Memory for sequences beyond the first: running requests, kept prefixes and a recurrent model's rollbacks. */
  readonly cacheMb?: number;
  readonly prefixReuse?: boolean;
  /** Fixes the length of drafts under `ngram` and `mtp`. */
  readonly draftTokens?: number;
  /** Most positions that the MTP block attends over. */
  readonly draftWindow?: number;
}

export interface Engine {
  /** Rejects with a `HexlingError`; `queue_full`, `context_exceeded` and `invalid_request` come without waiting. */
  generate(request: GenerationRequest): Promise<Completion>;
  status(): EngineStatus;
  /**
   * Lays `settings` over the options that the engine was opened with, in place of any earlier call's, between two steps.
   * All or nothing: a `SettingError` names the key that cannot be had.
   */
  configure?(settings: EngineSettings): Promise<void>;
  readonly steering?: Steering;
  /** For one back end, or all. Returns those that were out and are being tried again. */
  clearQuarantine?(backend?: string): string[];
  /** Ends unfinished requests with `unavailable` and gives the model's memory back. */
  close(): Promise<void>;
}
