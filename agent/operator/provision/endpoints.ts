/** Where the fleet's members look for the broker and each other. Installed members cannot follow a change of these. */
import { join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { z } from 'zod';
import { HexlingError } from '../../errors.js';
import { VersionedFile } from '../../store/versioned-file.js';
import type { Fleet } from './fleet-file.js';

const endpointsSchema = z.object({ port: z.number(), application_port: z.number(), topic_root: z.string() });

type Endpoints = z.output<typeof endpointsSchema>;

function endpointsFile({ folder }: Fleet): VersionedFile<Endpoints> {
  return new VersionedFile(join(folder, 'endpoints.json'), 1, endpointsSchema);
}

function endpointsOf({ port, applicationPort, topicRoot }: Fleet): Endpoints {
  return { port, application_port: applicationPort, topic_root: topicRoot };
}

export async function refuseNewEndpoints(fleet: Fleet): Promise<void> {
  const [before, now] = [await endpointsFile(fleet).read(), endpointsOf(fleet)];
  const key = endpointsSchema.keyof().options.find((each) => before && before[each] !== now[each]);
  if (!before || !key) return;
  const change = `Changing ${key === 'port' ? "the broker's port" : key} from ${before[key]} to ${now[key]}`;
  const remedy = 'Change it back, or give --force if they will all get their new folders.';
  throw new HexlingError('usage', `${change} would cut off the members that are installed. ${remedy}`);
}

export async function recordEndpoints(fleet: Fleet): Promise<void> {
  const [file, now] = [endpointsFile(fleet), endpointsOf(fleet)];
  if (!isDeepStrictEqual(await file.read(), now)) await file.write(now);
}
