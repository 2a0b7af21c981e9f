/** The `embed` and `transcribe` messages, and the topic of each task. */
import { z } from 'zod';
import { MAX_TEXTS, RANGES } from '../engine/request.js';
import type { Task } from '../model/task.js';
import { booleanField, choiceField, integerField, section, textField } from './fields.js';
import { mediaField } from './media.js';
import { requestId, within } from './prompt.js';

/** The level that follows the target. */
export const TASK_TOPICS = { chat: 'prompt', embed: 'embed', transcribe: 'transcribe' } satisfies Record<Task, string>;

/** As in a prompt. */
const deliveryFields = {
  id: requestId.optional(),
  model: textField().optional(),
  stream: booleanField().optional(),
  timeout_ms: within(RANGES.timeoutMs),
  reply_to: textField().optional(),
  acknowledge: booleanField().optional(),
  user: textField().optional(),
};

const texts = z
  .array(textField())
  .min(1, 'must not be empty')
  .max(MAX_TEXTS, `must have at most ${MAX_TEXTS} texts; send the rest in another request`);

export const embedSchema = section({
  ...deliveryFields,
  input: z.union([z.string(), texts], 'must be a text or a list of texts'),
  encoding_format: choiceField(['float', 'base64']).optional(),
  dimensions: integerField(1).optional(),
});

export const transcribeSchema = section({
  ...deliveryFields,
  audio: mediaField,
  language: textField().optional(),
  translate: booleanField().optional(),
  prompt: textField().optional(),
});

export type EmbedMessage = z.output<typeof embedSchema>;
export type TranscribeMessage = z.output<typeof transcribeSchema>;
