/** A model's updates in `reported`: under `model` for the first chat model, and under `updates` by name. */
import type { z } from 'zod';
import type { fileSchema } from '../../protocol/manifest.js';
import type { UpdateState } from '../../protocol/model-report.js';
import type { Problem } from '../../protocol/problem.js';
import type { ModelRecord, Release } from '../../store/model-record.js';
import type { Agent } from '../agent.js';
import type { HostedModel } from '../models/hosted-model.js';
import type { Desired } from './desired.js';

const PROGRESS_MS = 2000;

function fileOf({ name, size, sha256 }: Release): z.output<typeof fileSchema> {
  return { name, size, sha256 };
}

export class UpdateReport {
  private shown = '';
  private shownAt = 0;

  private fields = {};

  constructor(
    private readonly agent: Agent,
    private readonly model: HostedModel,
    private readonly isFirst: boolean,
  ) {}

  /** `isVerified`: the active model's file was found to have its hash. */
  record(record: ModelRecord, desired: Desired | undefined, isVerified: boolean): void {
    const { active, previous, unfinishedRuns, wishes } = record;
    const accepted = Object.entries(wishes).map(([target, { version }]) => [target, version]);
    this.publish({
      sha256: isVerified ? active?.sha256 : undefined,
      target: active?.target,
      version: active?.version,
      probation: active && unfinishedRuns !== undefined,
      desired: desired?.target,
      previous: previous && fileOf(previous),
      accepted: accepted.length > 0 ? Object.fromEntries(accepted) : undefined,
    });
  }

  /** Each new state is also an event. Progress within one is reported now and then. */
  state({ target, wish, model }: Desired, state: UpdateState, bytes?: number, problem?: Problem): void {
    const { version, tries } = wish;
    const error = problem ?? wish.error;
    const step = `${target} ${version} ${state} ${problem?.code}`;
    if (step === this.shown && bytes !== undefined && performance.now() - this.shownAt < PROGRESS_MS) return;
    this.publish({ update: { state, target, version, ...fileOf(model), bytes, tries, error } });
    this.shownAt = performance.now();
    if (step === this.shown) return;
    this.shown = step;
    const cause =
      error && (problem || ['retrying', 'failed', 'rolled_back'].includes(state)) ? `: ${error.message}` : '';
    const message = `Model ${model.name}, version ${version}: ${state}${cause}`;
    this.agent.emit({ type: 'model_update', model: this.model.givenName, state, target, version, message });
  }

  nothingDesired(): void {
    this.publish({ update: undefined });
  }

  private publish(change: object): void {
    const { agent, model, isFirst } = this;
    this.fields = { ...this.fields, ...change };
    if (isFirst) agent.report('model', change);
    if (model.givenName !== undefined) agent.report('updates', { [model.givenName]: this.fields });
  }
}
