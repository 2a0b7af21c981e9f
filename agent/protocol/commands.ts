/** The signed body on `TARGET/command`, and a device's answers to it. */
import { z } from 'zod';
import { COMMAND_NAMES } from './command-names.js';
import { timeField } from './manifest.js';
import { acceptedSchema, errorSchema, partSchema } from './messages.js';
import { nameField } from './topics.js';
import { checksSchema } from './trial.js';

const count = (min: number, max: number) => z.int(`must be a whole number from ${min} to ${max}`).min(min).max(max);

const argumentsSchema = z.object({
  backend: z.string('must be text').optional(),
  lines: count(1, 1000).optional(),
  prefill: count(0, 4096).optional(),
  decode: count(0, 1024).optional(),
  repeat: count(1, 10).optional(),
  checks: checksSchema.optional(),
});

/** What is read even of a command that is refused, to address the refusal. */
export const addressSchema = z.object({ id: nameField(), reply_to: z.string().optional() });

export const commandSchema = addressSchema.extend({
  name: z.enum(COMMAND_NAMES, `must be one of: ${COMMAND_NAMES.join(', ')}`),
  issued: timeField,
  expires: timeField,
  /** From this device's `expired` error: proof that the command is fresh, whatever the clocks say. */
  challenge: z.string().optional(),
  args: argumentsSchema.default({}),
});

const resultSchema = z.looseObject({
  id: z.string(),
  device: z.string(),
  type: z.literal('result'),
  result: z.unknown().optional(),
  /** If present, this many `part` messages have carried the result's JSON. */
  parts: z.int().optional(),
});

export const commandAnswerSchema = z.discriminatedUnion('type', [
  acceptedSchema,
  partSchema,
  resultSchema,
  errorSchema.extend({ challenge: z.string().optional() }),
]);

export type CommandMessage = z.output<typeof commandSchema>;
export type CommandArguments = z.output<typeof argumentsSchema>;
export type CommandAnswer = z.output<typeof commandAnswerSchema>;
