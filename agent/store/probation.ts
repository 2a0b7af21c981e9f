/** A change that needs a restart, while it is on probation. */
import { z } from 'zod';

/** Runs that may end without a clean stop before the change is reverted. Power cuts count too. */
export const MOST_UNFINISHED_RUNS = 3;

/** What the device could do before the change. No more is asked of it afterwards. */
export const abilitiesSchema = z.looseObject({ serves: z.boolean(), hearsItself: z.boolean() });

export const probationSchema = z.looseObject({
  before: abilitiesSchema,
  /** The present one included. */
  unfinishedRuns: z.int(),
  /** It has connected and answered. */
  isProven: z.boolean().optional(),
});

export type Abilities = z.output<typeof abilitiesSchema>;

export const CRASHED = {
  code: 'interrupted',
  message: `The agent died at ${MOST_UNFINISHED_RUNS} starts in a row. Read the system's log.`,
};
