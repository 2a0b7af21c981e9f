/** What updates add to `reported.model`. */
import { z } from 'zod';
import type { ModelRecord, Release } from '../../store/model-record.js';
import type { Agent } from '../agent.js';
import { problemSchema } from '../protocol/problem.js';
import { type Desired, desiredOf, fileSchema } from './manifest.js';

const PROGRESS_MS = 2000;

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

const refusalSchema = problemSchema.extend({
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

function fileOf({ name, size, sha256 }: Release): z.output<typeof fileSchema> {
  return { name, size, sha256 };
}

export class UpdateReport {
  private shown = '';
  private shownAt = 0;

  constructor(private readonly agent: Agent) {}

  /** `isVerified`: the active model's file was found to have its hash. */
  record(record: ModelRecord, isVerified: boolean): void {
    const { active, previous, unfinishedRuns, wishes } = record;
    const accepted = Object.entries(wishes).map(([target, { version }]) => [target, version]);
    this.agent.report('model', {
      sha256: isVerified ? active?.sha256 : undefined,
      target: active?.target,
      version: active?.version,
      probation: active && unfinishedRuns !== undefined,
      desired: desiredOf(record, this.agent.targets, this.agent.deviceId)?.target,
      previous: previous && fileOf(previous),
      accepted: accepted.length > 0 ? Object.fromEntries(accepted) : undefined,
    });
  }

  /** Each new state is also an event. Progress within one is reported now and then. */
  state({ target, wish, model }: Desired, state: UpdateState, bytes?: number): void {
    const { version, tries, error } = wish;
    const step = `${target} ${version} ${state}`;
    if (step === this.shown && bytes !== undefined && performance.now() - this.shownAt < PROGRESS_MS) return;
    this.agent.report('model', { update: { state, target, version, ...fileOf(model), bytes, tries, error } });
    this.shownAt = performance.now();
    if (step === this.shown) return;
    this.shown = step;
    const cause = error && ['retrying', 'failed', 'rolled_back'].includes(state) ? `: ${error.message}` : '';
    const message = `Model ${model.name}, version ${version}: ${state}${cause}`;
    this.agent.emit({ type: 'model_update', state, target, version, message });
  }

  nothingDesired(): void {
    this.agent.report('model', { update: undefined });
  }
}
