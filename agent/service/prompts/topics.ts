/** Connects the `prompt` and `cancel` topics to the prompt service. */

import { validate } from '../../protocol/fields.js';
import { checkSize, parseJson } from '../../protocol/payload.js';
import { cancelSchema } from '../../protocol/prompt.js';
import { decodeText } from '../../util/text.js';
import type { Agent } from '../agent.js';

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

export function answerPrompts(agent: Agent): void {
  leaveGroupsWhileDiskFails(agent);
  const warnedTopics = new Set<string>();
  agent.subscribe(
    'prompt',
    async (message) => {
      if (!message.retained) return agent.prompts.receive(message, message.target);
      // The broker repeats a retained message at every connection, for as long as anyone leaves it there.
      const { topic } = message;
      if (warnedTopics.has(topic)) return;
      warnedTopics.add(topic);
      const remedy = 'Clear it, and publish prompts without the retain flag.';
      agent.emit({ type: 'retained_prompt', topic, message: `The retained prompt on ${topic} is not run. ${remedy}` });
    },
    { shared: true },
  );

  agent.subscribe('cancel', ({ payload, retained }) => {
    if (retained) return;
    const subject = 'The cancel message';
    checkSize(payload.length, MOST_CANCEL_BYTES, subject, 'Send only the id.');
    const body = parseJson(decodeText(payload, subject), subject);
    agent.prompts.cancel(validate(cancelSchema, body, subject, 'invalid_request').id);
  });

  agent.prompts.recover();
}
