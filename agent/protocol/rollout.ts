/** The signed body on `TARGET/rollout`: all that another machine needs to go on with a rollout. No device reads it. */
import { z } from 'zod';

export const ROLLOUT_KINDS = ['model', 'policy', 'config', 'agent'] as const;

const baselineSchema = z.object({
  /** Decode, in tokens a second. */
  tps: z.number().optional(),
  /** The share of its requests that failed. */
  errors: z.number().optional(),
  paused: z.boolean().optional(),
});

export const rolloutSchema = z.object({
  kind: z.enum(ROLLOUT_KINDS),
  /** What the change's messages are signed for. */
  scope: z.string(),
  /** A hash of the change. Only a command with the same one goes on with it. */
  change: z.string(),
  /** Of the change's message. The message that reverts it has the next. */
  version: z.int(),
  /** The body that reverts it, without a version. */
  undo: z.record(z.string(), z.unknown()),
  phase: z.enum(['running', 'reverting', 'done', 'reverted']),
  /** Why it is reverted. */
  reason: z.string().optional(),
  /** The percentages, and the index of the present one. */
  stages: z.array(z.number()),
  stage: z.int(),
  /** Those that the stages before the last have named. */
  devices: z.array(z.string()),
  /** How each device fared before it was touched. */
  baselines: z.record(z.string(), baselineSchema),
  /** The broker that the change moves devices to. */
  broker: z.string().optional(),
  /** New for each command, so that the one before it sees that it has been replaced. */
  runner: z.string(),
});

export type RolloutKind = (typeof ROLLOUT_KINDS)[number];
export type RolloutRecord = z.output<typeof rolloutSchema>;
export type Baseline = z.output<typeof baselineSchema>;
