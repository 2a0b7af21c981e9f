/** The form of `reported.policy`. */
import { z } from 'zod';

export const receiptSchema = z.object({
  version: z.int(),
  /** Of the message. It tells two of one version apart. */
  digest: z.string(),
  signed_by: z.string().optional(),
  /** The unsigned policy that this unsigned one replaced. A signed message carries its own. */
  previous: z.record(z.string(), z.unknown()).optional(),
});

const refusalSchema = z.object({
  target: z.string(),
  version: z.int().optional(),
  digest: z.string(),
  key: z.string().optional(),
  code: z.string(),
  message: z.string(),
  /** Only this key is out of force. The rest of the policy, accepted earlier, holds. */
  partial: z.literal(true).optional(),
});

/** Its other keys are those of a policy. */
export const reportedPolicySchema = z.looseObject({
  /** Of the strongest policy in force. */
  version: z.int().optional(),
  /** For each key in force, such as `limits.threads`, the target whose policy sets it. */
  sources: z.record(z.string(), z.string()).optional(),
  accepted: z.record(z.string(), receiptSchema).optional(),
  /** Valid, and waiting for a model to be tried on. */
  pending: z.record(z.string(), receiptSchema).optional(),
  refused: z.array(refusalSchema).optional(),
});

export type Refusal = z.output<typeof refusalSchema>;
export type ReportedPolicy = z.output<typeof reportedPolicySchema>;
