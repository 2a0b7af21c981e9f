/** What a device publishes. Readers keep keys that they do not know, so that a newer agent can add some. */
import { z } from 'zod';
import { toolCallSchema } from './tools.js';

const answer = { id: z.string(), device: z.string() };

/** Sent only for a prompt with `acknowledge`: the prompt is on this device's disk. */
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

/** A piece of an answer that is too long for one `done` message. */
export const partSchema = z.looseObject({
  ...answer,
  type: z.literal('part'),
  index: z.int(),
  /** The field of `done` that it belongs to, if not `text`. Pieces of `tool_calls` add up to JSON. */
  field: z.enum(['reasoning_content', 'tool_calls']).optional(),
  text: z.string(),
});

export const doneSchema = z.looseObject({
  ...answer,
  type: z.literal('done'),
  text: z.string(),
  reasoning_content: z.string().optional(),
  tool_calls: z.array(toolCallSchema).optional(),
  /** If present, this many `part` messages have carried the three fields above. */
  parts: z.int().optional(),
  finish_reason: z.enum(['stop', 'length', 'cancelled', 'tool_calls']),
  model: z.string(),
  model_sha256: z.string().optional(),
  usage: z.looseObject({
    prompt_tokens: z.int(),
    completion_tokens: z.int(),
    total_tokens: z.int(),
    prompt_tokens_details: z.looseObject({ cached_tokens: z.int() }).optional(),
    completion_tokens_details: z
      .looseObject({ accepted_prediction_tokens: z.int(), rejected_prediction_tokens: z.int() })
      .optional(),
  }),
  timings: z.looseObject({
    queue_ms: z.number(),
    first_token_ms: z.number(),
    prefill_tps: z.number(),
    decode_tps: z.number(),
    total_ms: z.number(),
  }),
});

export const errorSchema = z.looseObject({
  ...answer,
  type: z.literal('error'),
  code: z.string(),
  message: z.string(),
  /** The device did not take the prompt, and the same id may be sent again. */
  retryable: z.boolean(),
});

export const responseSchema = z.discriminatedUnion('type', [
  acceptedSchema,
  deltaSchema,
  reasoningSchema,
  partSchema,
  doneSchema,
  errorSchema,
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
export type FinalMessage = DoneMessage | ErrorMessage;
export type ResponseMessage = z.output<typeof responseSchema>;
export type StatusMessage = z.output<typeof statusSchema>;
export type EventMessage = z.output<typeof eventSchema>;
