/** What updates add to `reported.model`. */
import type { z } from 'zod';
import type { fileSchema } from '../../protocol/manifest.js';
import type { UpdateState } from '../../protocol/model-report.js';
import type { ModelRecord, Release } from '../../store/model-record.js';
import type { Agent } from '../agent.js';
import { type Desired, desiredOf } from './desired.js';

const PROGRESS_MS = 2000;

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
