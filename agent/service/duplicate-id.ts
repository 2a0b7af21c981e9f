/** Notices another board with this device's id, by reading our own status topic. */
import { hostname } from 'node:os';
import { join } from 'node:path';
import { z } from 'zod';
import { messageOf } from '../errors.js';
import { statusSchema } from '../protocol/messages.js';
import { readMessage } from '../protocol/payload.js';
import { DeviceRecord } from '../store/device-record.js';
import type { Agent } from './agent.js';

const REMEMBERED_BOOTS = 32;

/** A broker that restarts from an old snapshot shows an earlier boot of ours, which is no second board. */
async function ownBoots(agent: Agent): Promise<string[]> {
  const { folder, bootId, log } = agent;
  const file = new DeviceRecord(join(folder, 'boots.json'), 1, z.array(z.string()));
  const { data: earlier, loss } = await file.load();
  if (loss) agent.emit({ type: 'boot_record_lost', message: loss }, 'error');
  const boots = [...(earlier ?? []), bootId].slice(-REMEMBERED_BOOTS);
  await file.write(boots).catch((error: unknown) => log.warn(messageOf(error)));
  return boots;
}

export async function watchForDuplicateId(agent: Agent): Promise<void> {
  const boots = await ownBoots(agent);
  const { presence } = agent;
  let lastNamed: string | undefined;

  agent.link.subscribe(`${agent.topic}/status`, ({ payload }) => {
    const status = readMessage(statusSchema, payload);
    if (!status) return;
    if (boots.includes(status.boot_id)) {
      const thisBoot = status.boot_id === agent.bootId;
      // The will of a dead connection can come after its successor's status.
      if (presence.hearsItself && status.state === 'lost') presence.announce();
      presence.hearsItself ||= thisBoot;
      return;
    }
    // What was there before we first spoke may be the board that this one replaces.
    if (!presence.hearsItself || status.boot_id === lastNamed) return;
    lastNamed = status.boot_id;
    const other = { host: status.host?.slice(0, 255) ?? 'unknown', boot_id: status.boot_id.slice(0, 64) };
    const cause = `Two boards use the id ${agent.deviceId}: this one on ${hostname()}, and one on ${other.host}`;
    agent.emit({ type: 'duplicate_device_id', other, message: `${cause}. Give each its own device_id.` });
    agent.report('duplicate_of', other);
  });
}
