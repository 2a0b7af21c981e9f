/** Clears all that the broker retains of a device that is gone for good. */
import { HexlingError } from '../../errors.js';
import { targetTopic } from '../../protocol/topics.js';
import type { ClientLink } from '../client/connect.js';
import { RetainedTopic } from '../push/retained-topic.js';
import { Retained } from './retained.js';
import { isOnline, Roster } from './roster.js';

/** Resolves with the topics that it has cleared. */
export async function retire(connection: ClientLink, device: string, { force = false } = {}): Promise<string[]> {
  const { link, root } = connection;
  const prefix = `${targetTopic(root, { device })}/`;
  const retained = await Retained.watch(connection);
  const roster = await Roster.watch(connection, { device }, { believesClocks: true });
  const [member] = roster.members;
  if (member && isOnline(member) && !force) {
    throw new HexlingError(
      'usage',
      `${device} is online, and would come back at once. Stop it first, or give --force.`,
    );
  }
  await retained.fetchFor([{ id: device, reported: { ...member?.reported, groups: [] } }]);
  const desired = [...retained.messages.keys()].filter((topic) => topic.startsWith(prefix));
  if (!member && desired.length === 0) {
    throw new HexlingError('usage', `The broker holds nothing of ${device}. Check the id with \`hexling fleet\`.`);
  }
  // The status last, so that a command that is cut short still finds the device.
  const topics = [...desired, ...['telemetry', 'reported', 'status'].map((kind) => prefix + kind)];
  for (const topic of topics) await RetainedTopic.clear(link, topic);
  return topics;
}
