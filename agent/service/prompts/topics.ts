/** Connects the `prompt` and `cancel` topics to the prompt service. */

import { validate } from '../../protocol/fields.js';
import { isModelName, levelOf } from '../../protocol/model-name.js';
import type { Subscription } from '../../protocol/mqtt/subscriptions.js';
import { checkSize, parseJson } from '../../protocol/payload.js';
import { cancelSchema } from '../../protocol/prompt.js';
import { decodeText } from '../../util/text.js';
import type { Agent, TargetMessage } from '../agent.js';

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

type Receiver = (message: TargetMessage, model?: string) => Promise<void>;

/** Subscribes to `TARGET/<kind>`, and to `GROUP/<kind>/NAME`, which only members that have that model share. */
function subscribeByModel(agent: Agent, kind: string, receive: Receiver): void {
  agent.subscribe(kind, receive, { shared: true });
  const options = { shared: true, targets: agent.targets.filter((target) => target !== agent.topic) };
  const byName = new Map<string, Subscription[]>();
  agent.models.on('changed', () => {
    const names = agent.models.inForce.flatMap(({ name = '', task }) =>
      task === 'chat' && isModelName(name) ? name : [],
    );
    for (const [name, subscriptions] of byName) {
      if (!names.includes(name) && byName.delete(name)) for (const each of subscriptions) void each.end();
    }
    for (const name of names) {
      if (byName.has(name)) continue;
      byName.set(
        name,
        agent.subscribe(`${kind}/${levelOf(name)}`, (message) => receive(message, name), options),
      );
    }
  });
}

export function answerPrompts(agent: Agent): void {
  leaveGroupsWhileDiskFails(agent);
  const warnedTopics = new Set<string>();
  subscribeByModel(agent, 'prompt', async (message, model) => {
    if (!message.retained) return agent.prompts.receive(message, message.target, model);
    // The broker repeats a retained message at every connection, for as long as anyone leaves it there.
    const { topic } = message;
    if (warnedTopics.has(topic)) return;
    warnedTopics.add(topic);
    const remedy = 'Clear it, and publish prompts without the retain flag.';
    agent.emit({ type: 'retained_prompt', topic, message: `The retained prompt on ${topic} is not run. ${remedy}` });
  });

  agent.subscribe('cancel', ({ payload, retained }) => {
    if (retained) return;
    const subject = 'The cancel message';
    checkSize(payload.length, MOST_CANCEL_BYTES, subject, 'Send only the id.');
    const body = parseJson(decodeText(payload, subject), subject);
    agent.prompts.cancel(validate(cancelSchema, body, subject, 'invalid_request').id);
  });

  agent.prompts.recover();
}
