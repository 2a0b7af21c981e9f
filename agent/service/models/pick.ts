/** Which of a device's models a request means. */
import { HexlingError } from '../../errors.js';
import { type Task, wrongTask } from '../../model/task.js';
import { quoted } from '../../protocol/fields.js';
import { isAnyModel } from '../../protocol/model-name.js';
import type { HostedModel } from './hosted-model.js';

export interface Need {
  readonly task: Task;
  readonly name?: string;
}

/** A given name wins over one that a file gives itself. */
export function named(models: readonly HostedModel[], name: string): HostedModel | undefined {
  return models.find((each) => each.givenName === name) ?? models.find((each) => each.name === name);
}

/** Undefined if the answer depends on models that the start has yet to come to. */
export function pick(all: readonly HostedModel[], { task, name }: Need, isComplete: boolean): HostedModel | undefined {
  // One that has never loaded may be of any task.
  const models = all.filter((each) => each.state !== 'absent' && (each.task ?? task) === task);
  const meant = isAnyModel(name) ? models.find((each) => each.task === task) : named(models, name as string);
  if (meant || !isComplete) return meant;
  const other = isAnyModel(name) ? undefined : named(all, name as string);
  if (other?.task && other.state !== 'absent') throw wrongTask({ name: name as string, task: other.task }, task);
  if (models.length === 1 || (models.length > 1 && isAnyModel(name))) return models[0];
  const names = models.flatMap((each) => (each.name === undefined ? [] : quoted(each.name))).join(', ');
  const message =
    models.length === 0
      ? `This device has no model for the task ${task}. Configure one, or push one with --as NAME.`
      : `This device has no model ${quoted(name ?? '')}. For ${task} it has ${names}.`;
  throw new HexlingError('model_not_found', message);
}
