/** Connects the topics of the tasks, of uploads and of cancels to the prompt service. */

import { TASKS, type Task } from '../../model/task.js';
import { validate } from '../../protocol/fields.js';
import { ANY_MODEL, isModelName, levelOf, nameOf } from '../../protocol/model-name.js';
import type { Subscription } from '../../protocol/mqtt/subscriptions.js';
import { checkSize, parseJson } from '../../protocol/payload.js';
import { cancelSchema } from '../../protocol/prompt.js';
import { TASK_TOPICS } from '../../protocol/tasks.js';
import { UPLOAD_TOPIC } from '../../protocol/upload.js';
import { decodeText } from '../../util/text.js';
import type { Agent, TargetMessage } from '../agent.js';
import { Peers } from './peers.js';
import type { Offerer } from './service.js';

const MOST_CANCEL_BYTES = 4096;

/** Prompts that name this device are still tried, and HTTP needs no journal. */
function leaveGroupsWhileDiskFails(agent: Agent): void {
  let rejoin = (): void => {};
  agent.prompts.disk.on('failed', (message) => {
    rejoin = agent.link.leaveShares();
    agent.report('journal_error', message);
    agent.emit({ type: 'journal_failed', message }, 'error');
  });
  agent.prompts.disk.on('recovered', () => {
    rejoin();
    agent.report('journal_error', undefined);
    agent.emit({ type: 'journal_recovered', message: 'The journal can be written again.' });
  });
}

type Receiver = (message: TargetMessage, model?: string, isStray?: boolean) => Promise<void>;

/**
 * Subscribes to `TARGET/<kind>`, to `GROUP/<kind>/NAME`, which only members that have that model share, and to
 * `GROUP/<kind>/any`, which only those with a model for the task do.
 */
function subscribeByModel(agent: Agent, task: Task, receive: Receiver): void {
  const kind = TASK_TOPICS[task];
  agent.subscribe(kind, receive, { shared: true });
  const options = { shared: true, targets: agent.targets.filter((target) => target !== agent.topic) };
  const receiveNamed = (message: TargetMessage): Promise<void> => {
    const name = nameOf(message.topic.slice(message.topic.lastIndexOf('/') + 1));
    if (name === ANY_MODEL) return receive(message);
    return receive(message, name, agent.link.usesFewFilters && agent.models.isReady && !byName.has(name));
  };
  // What the broker has kept since a crash arrives before the models are loaded.
  agent.subscribe(`${kind}/+`, receiveNamed, { targets: options.targets, leftovers: true });
  const byName = new Map<string, Subscription[]>();
  // A sender may write a dot as it is, where the broker takes one.
  const levelsOf = (name: string): string[] =>
    agent.config.mqtt.escape_dots
      ? [levelOf(name)]
      : [...new Set([levelOf(name), levelOf(name).replaceAll('%2E', '.')])];
  agent.models.on('changed', () => {
    const models = agent.models.inForce.filter((model) => model.task === task);
    const names = models.flatMap(({ name = '' }) => (isModelName(name) ? [ANY_MODEL, name] : ANY_MODEL));
    for (const [name, subscriptions] of byName) {
      if (!names.includes(name) && byName.delete(name)) for (const each of subscriptions) void each.end();
    }
    for (const name of names) {
      if (!byName.has(name))
        byName.set(
          name,
          levelsOf(name).flatMap((level) => agent.subscribe(`${kind}/${level}`, receiveNamed, options)),
        );
    }
  });
}

export async function answerPrompts(agent: Agent): Promise<void> {
  leaveGroupsWhileDiskFails(agent);
  const peers = new Peers(agent);
  const warnedTopics = new Set<string>();
  const receiverFor =
    (task: Task): Receiver =>
    async (message, model, isStray) => {
      const { target } = message;
      const offer: Offerer | undefined = target === agent.topic ? undefined : (offered) => peers.offer(offered);
      if (!message.retained) return agent.prompts.receive(message, { task, target, model, isStray }, { offer });
      // The broker repeats a retained message at every connection, for as long as anyone leaves it there.
      const { topic } = message;
      if (warnedTopics.has(topic)) return;
      warnedTopics.add(topic);
      const remedy = 'Clear it, and publish prompts without the retain flag.';
      agent.emit({ type: 'retained_prompt', topic, message: `The retained prompt on ${topic} is not run. ${remedy}` });
    };
  for (const task of TASKS) subscribeByModel(agent, task, receiverFor(task));
  agent.subscribe(UPLOAD_TOPIC, ({ payload }) => agent.prompts.uploads.receive(payload), { targets: [agent.topic] });

  agent.subscribe('cancel', ({ payload, retained }) => {
    if (retained) return;
    const subject = 'The cancel message';
    checkSize(payload.length, MOST_CANCEL_BYTES, subject, 'Send only the id.');
    const body = parseJson(decodeText(payload, subject), subject);
    agent.prompts.cancel(validate(cancelSchema, body, subject, 'invalid_request').id);
  });

  await agent.prompts.recover();
}
