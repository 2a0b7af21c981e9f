/** What a device reports of a model's updates. */
import { z } from 'zod';
import { fileSchema } from './manifest.js';
import { problemSchema } from './problem.js';

const updateSchema = z.object({
  state: z.enum([
    'held',
    'waiting',
    'downloading',
    'verifying',
    'loading',
    'trial',
    'switching',
    'active',
    'retrying',
    'failed',
    'rolled_back',
  ]),
  target: z.string(),
  version: z.int(),
  ...fileSchema.shape,
  /** Downloaded so far. */
  bytes: z.int().optional(),
  tries: z.int(),
  error: problemSchema.optional(),
});

export const refusalSchema = problemSchema.extend({
  target: z.string(),
  version: z.int().optional(),
  sha256: z.string().optional(),
});

export const reportedModelSchema = z.looseObject({
  sha256: z.string().optional(),
  target: z.string().optional(),
  version: z.int().optional(),
  probation: z.boolean().optional(),
  previous: fileSchema.optional(),
  /** The highest version accepted from each target. */
  accepted: z.record(z.string(), z.int()).optional(),
  /** The target whose manifest applies. */
  desired: z.string().optional(),
  update: updateSchema.optional(),
  refused: z.array(refusalSchema).optional(),
});

export type Refusal = z.output<typeof refusalSchema>;
export type UpdateState = z.output<typeof updateSchema>['state'];

/** Two manifests may share a version, so the hash counts too, where the device tells it. */
export function refusalOfManifest(
  refusals: readonly Refusal[] | undefined,
  { target, version, sha256 }: Pick<Refusal, 'target' | 'version' | 'sha256'>,
): Refusal | undefined {
  return refusals?.find(
    (each) => each.target === target && each.version === version && (each.sha256 ?? sha256) === sha256,
  );
}
