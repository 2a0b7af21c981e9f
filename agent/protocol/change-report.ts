/** What a device reports of its trust list, its signed settings and its agent's release. */
import { z } from 'zod';
import { refusalSchema } from './model-report.js';
import { problemSchema } from './problem.js';

const standingSchema = z.object({
  version: z.int(),
  /** `overridden`: a stronger target's message applies. `trial`: it runs, and has yet to connect and answer. */
  state: z.enum(['waiting', 'downloading', 'switching', 'trial', 'active', 'overridden', 'failed', 'rolled_back']),
  percent: z.int().optional(),
  error: problemSchema.optional(),
});

export const changeReportSchema = z.looseObject({
  /** The newest message that was accepted from each target, and what has become of it. */
  targets: z.record(z.string(), standingSchema).optional(),
  refused: z.array(refusalSchema).optional(),
  /** A crash still counts against the change. */
  probation: z.boolean().optional(),
});

export type Standing = z.output<typeof standingSchema>;
