/** A device's subscriptions as a whole: the few that can stand in for them all, and what it does when some are refused. */
import { QUOTA_EXCEEDED } from '../protocol/mqtt/connection.js';
import { type Filter, isShared } from '../protocol/mqtt/subscriptions.js';
import { EVERY_DEVICE, targetTopic } from '../protocol/topics.js';
import type { Agent } from './agent.js';
import type { Config } from './config/schema.js';

const RETAINED = ['trust', 'policy', 'model', 'config', 'agent'];
/** Without one of these a device cannot do its job, or cannot be steered. The wildcards are those of `fewFilters`. */
const ESSENTIAL = /\/(prompt|cancel|policy|model|command|#|devices\/[^/]+\/\+)$/;
const MOST_REPORTED = 32;

/**
 * Ten for a device in one group. The price is traffic: it also hears its own reports, other groups' retained messages
 * and commands, and a share of its groups' answers.
 */
export function fewFilters({ topic_root: root, groups }: Config, deviceTopic: string): Filter[] {
  return [
    ...[...new Set([EVERY_DEVICE, ...groups])].map((group) => ({
      filter: `${targetTopic(root, { group })}/#`,
      shared: true,
    })),
    { filter: `${deviceTopic}/+` },
    ...['trust', 'policy', 'config', 'agent', 'cancel', 'command'].map((kind) => ({
      filter: `${root}/groups/+/${kind}`,
    })),
    { filter: `${root}/+/+/model/#` },
  ];
}

export function watchSubscriptions(agent: Agent): void {
  const { link, presence } = agent;
  link.on('refusals', () => {
    const refused = [...link.refused];
    // A group that is full has other members to answer for it.
    const matters = ([filter, code]: [string, number]): boolean =>
      ESSENTIAL.test(filter) && !(isShared(filter) && code === QUOTA_EXCEEDED);
    presence.setDeaf(refused.some(matters));
    agent.report(
      'unsubscribed',
      refused.length > 0 ? refused.slice(0, MOST_REPORTED).map(([filter]) => filter) : undefined,
    );
  });

  const fetchRetained = async (): Promise<void> => {
    if (!link.usesFewFilters) return;
    await link.fetchRetained(RETAINED.flatMap((kind) => agent.targets.map((target) => `${target}/${kind}`)));
  };
  link.on('online', fetchRetained);
  // What an unknown key had signed may pass now.
  agent.events.on('keys_changed', () => void link.repeatRetained().then(fetchRetained));
}
