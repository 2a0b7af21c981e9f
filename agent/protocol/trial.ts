/** What a manifest asks of a model before a device switches to it. */
import { z } from 'zod';
import { integerField, numberField, section, textField } from './fields.js';

const MOST_CASES = 32;

function isPattern(text: string): boolean {
  try {
    return Boolean(new RegExp(text, 'u'));
  } catch {
    return false;
  }
}

const caseSchema = section({
  prompt: textField().regex(/\S/, 'must not be empty'),
  system: textField().optional(),
  pattern: textField().refine(isPattern, 'must be a regular expression').optional(),
  schema: z.record(z.string(), z.unknown(), 'must be a JSON Schema').optional(),
  max_tokens: integerField(1, 4096).optional(),
}).refine(({ pattern, schema }) => (pattern ?? schema) !== undefined, 'must have a "pattern" or a "schema"');

/** The operator's own, for a chat model: the file of `model push --checks`. */
export const checksSchema = section({
  cases: z.array(caseSchema, 'must be a list').max(MOST_CASES, `must have at most ${MOST_CASES} cases`).optional(),
  min_tokens_per_second: numberField(0).optional(),
});

export const trialSchema = z.object({
  /** As the operator's machine measured them. A device must reproduce one. */
  probes: z
    .array(z.object({ tokens: z.array(z.int().min(0)).optional(), figures: z.array(z.number()) }))
    .min(1)
    .optional(),
  /** Of a vision model, which a device shows a picture: whether it named the colour on the operator's machine. */
  names_colour: z.boolean().optional(),
  checks: checksSchema.optional(),
});

export type Checks = z.output<typeof checksSchema>;
export type Trial = z.output<typeof trialSchema>;
