/** What a device publishes. Readers keep keys that they do not know, so that a newer agent can add some. */
import { z } from 'zod';
import { logprobsSchema } from './logprobs.js';
import { toolCallSchema } from './tools.js';

const answer = { id: z.string(), device: z.string() };

/** Sent only for a request with `acknowledge`: the request is on this device's disk. */
export const acceptedSchema = z.looseObject({ ...answer, type: z.literal('accepted') });

const deltaSchema = z.looseObject({
  ...answer,
  type: z.literal('delta'),
  /** 1, or more when the prompt is run again after a restart. `seq` starts from 0 in each. */
  attempt: z.int(),
  seq: z.int(),
  text: z.string(),
});

/** A reasoning model's thinking, as a stream with a `seq` of its own. */
const reasoningSchema = deltaSchema.extend({ type: z.literal('reasoning') });

/** The device has `offset` bytes of an announced payload, and takes `length` more. */
const fetchSchema = z.looseObject({ ...answer, type: z.literal('fetch'), offset: z.int().min(0), length: z.int() });

/** In seconds. */
const cue = { start: z.number(), end: z.number(), text: z.string() };

const segmentSchema = deltaSchema.extend({ type: z.literal('segment'), ...cue });

/** In seconds of audio, or in texts. */
const progressSchema = z.looseObject({
  ...answer,
  type: z.literal('progress'),
  attempt: z.int(),
  done: z.number(),
  total: z.number(),
});

export const PART_FIELDS = [
  'reasoning_content',
  'tool_calls',
  'transcripts',
  'segments',
  'embeddings',
  'logprobs',
] as const;

/** A piece of an answer that is too long for one `done` message. */
export const partSchema = z.looseObject({
  ...answer,
  type: z.literal('part'),
  index: z.int(),
  /** The field of `done` that it belongs to, if not `text`. Pieces of a list add up to JSON. */
  field: z.enum(PART_FIELDS).optional(),
  text: z.string(),
});

const done = {
  ...answer,
  type: z.literal('done'),
  /** If present, this many `part` messages have carried its texts and lists. */
  parts: z.int().optional(),
  finish_reason: z.enum(['stop', 'cancelled']),
  model: z.string(),
  model_sha256: z.string().optional(),
  timings: z.looseObject({ queue_ms: z.number(), total_ms: z.number() }),
};

/** Of a prompt. */
export const doneSchema = z.looseObject({
  ...done,
  task: z.never().optional(),
  text: z.string(),
  reasoning_content: z.string().optional(),
  tool_calls: z.array(toolCallSchema).optional(),
  logprobs: logprobsSchema.optional(),
  /** What was heard in each audio part. */
  transcripts: z.array(z.string()).optional(),
  /** How many of the oldest messages `truncation` left out, if any. */
  truncated_messages: z.int().optional(),
  finish_reason: z.enum(['stop', 'length', 'cancelled', 'tool_calls']),
  usage: z.looseObject({
    prompt_tokens: z.int(),
    completion_tokens: z.int(),
    total_tokens: z.int(),
    prompt_tokens_details: z.looseObject({ cached_tokens: z.int() }).optional(),
    completion_tokens_details: z
      .looseObject({
        accepted_prediction_tokens: z.int(),
        rejected_prediction_tokens: z.int(),
        reasoning_tokens: z.int().optional(),
      })
      .optional(),
  }),
  timings: z.looseObject({
    queue_ms: z.number(),
    image_ms: z.number().optional(),
    first_token_ms: z.number(),
    prefill_tps: z.number(),
    decode_tps: z.number(),
    total_ms: z.number(),
  }),
});

const embeddingsSchema = z.looseObject({
  ...done,
  task: z.literal('embed'),
  embeddings: z.array(z.union([z.string(), z.array(z.number())])),
  usage: z.looseObject({ prompt_tokens: z.int(), total_tokens: z.int() }),
});

const transcriptSchema = z.looseObject({
  ...done,
  task: z.literal('transcribe'),
  text: z.string(),
  /** Null if it was to be detected, and nothing is said. */
  language: z.string().nullable(),
  /** Of the recording, in seconds. */
  duration: z.number(),
  segments: z.array(z.looseObject(cue)),
});

export const anyDoneSchema = z.union([doneSchema, embeddingsSchema, transcriptSchema]);

export const errorSchema = z.looseObject({
  ...answer,
  type: z.literal('error'),
  code: z.string(),
  message: z.string(),
  /** The device did not take the request, and the same id may be sent again. */
  retryable: z.boolean(),
  /** These two come with `context_exceeded`. Far past the context, the first is a lower bound. */
  prompt_tokens: z.int().optional(),
  context_tokens: z.int().optional(),
});

export const responseSchema = z.union([
  z.discriminatedUnion('type', [
    acceptedSchema,
    fetchSchema,
    deltaSchema,
    reasoningSchema,
    segmentSchema,
    progressSchema,
    partSchema,
    errorSchema,
  ]),
  anyDoneSchema,
]);

export const statusSchema = z.looseObject({
  state: z.enum(['starting', 'ready', 'stopped', 'lost']),
  boot_id: z.string(),
  host: z.string().optional(),
});

export const eventSchema = z.looseObject({
  type: z.string(),
  message: z.string(),
  device: z.string(),
  boot_id: z.string(),
  /** Counts from 0 in each boot, so a gap shows that events were dropped. */
  seq: z.int(),
  time: z.iso.datetime(),
});

export type DeltaMessage = z.output<typeof deltaSchema | typeof reasoningSchema>;
export type PartMessage = z.output<typeof partSchema>;
export type DoneMessage = z.output<typeof doneSchema>;
export type ErrorMessage = z.output<typeof errorSchema>;
export type FetchResponse = z.output<typeof fetchSchema>;
export type SegmentMessage = z.output<typeof segmentSchema>;
export type EmbeddingsMessage = z.output<typeof embeddingsSchema>;
export type TranscriptMessage = z.output<typeof transcriptSchema>;
export type AnyDone = z.output<typeof anyDoneSchema>;
export type FinalMessage = AnyDone | ErrorMessage;
export type ResponseMessage = z.output<typeof responseSchema>;
export type StatusMessage = z.output<typeof statusSchema>;
export type EventMessage = z.output<typeof eventSchema>;
