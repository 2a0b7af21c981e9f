/** What the commands that send a request to the fleet share: their options, the client, and Ctrl-C. */
import { readFile, stat } from 'node:fs/promises';
import type { Command } from 'commander';
import { HexlingError } from '../errors.js';
import type { HexlingClient, RequestOptions } from '../operator/client/client.js';
import { audioFileFrom } from './audio-input.js';
import {
  addBrokerOptions,
  addTargetOptions,
  type BrokerFlags,
  connectOptionsFrom,
  type TargetFlags,
} from './broker-options.js';
import { decimal, type EngineFlags } from './options.js';
import { formatBytes } from './output.js';

export interface FleetFlags extends BrokerFlags, TargetFlags {
  readonly model?: string;
  readonly id?: string;
  readonly timeout?: number;
  readonly wait: number;
}

const CANCEL_GRACE_MS = 2000;
const LOCAL_FLAGS: (keyof EngineFlags)[] = [
  'placement',
  'prefillPlacement',
  'threads',
  'context',
  'kvType',
  'activations',
];

export function addFleetOptions(command: Command): Command {
  command
    .option('--id <id>', 'the request id; asking again with it gives the stored answer')
    .option('--timeout <seconds>', 'how long the device may take', decimal(0.001, 86_400))
    .option('--wait <seconds>', 'how long to wait for a device to take the request', decimal(0.001, 86_400), 10);
  return addBrokerOptions(addTargetOptions(command));
}

/**
 * For a command that can do either. `--model` alone runs here; beside a broker, a device or a group it names one of
 * theirs. HEXLING_MODEL has no say, since it names the agent's chat model.
 */
export function runsHere(command: Command): boolean {
  const isGiven = (name: string): boolean => command.getOptionValueSource(name) === 'cli';
  if (!isGiven('model')) command.setOptionValue('model', undefined);
  else if (!['broker', 'device', 'group'].some(isGiven)) return true;
  const local = command.options.find((option) =>
    LOCAL_FLAGS.some((name) => name === option.attributeName() && isGiven(name)),
  );
  if (!local) return false;
  throw new HexlingError(
    'usage',
    `${local.long} is for a model that runs here; give --model and no broker, device or group`,
  );
}

export function requestFieldsFrom({ id, model, timeout }: FleetFlags): {
  id?: string;
  model?: string;
  timeout_ms?: number;
} {
  return { id, model, timeout_ms: timeout && Math.ceil(timeout * 1000) };
}

/** The bytes of a recording, for a request. */
export async function recordingFrom(name: string): Promise<Buffer> {
  const { MOST_MEDIA_BYTES } = await import('../protocol/media.js');
  const { path } = await audioFileFrom(name);
  const { size } = await stat(path);
  if (size <= MOST_MEDIA_BYTES) return readFile(path);
  const cause = `${name} has ${formatBytes(size)}, and no device takes more than ${formatBytes(MOST_MEDIA_BYTES)}`;
  throw new HexlingError('payload_too_large', `${cause}; compress it, as to Opus or MP3`);
}

/** Ctrl-C cancels the request on the device. Whoever cancels it, the command fails. */
export async function askFleet<Done extends { finish_reason: string }>(
  flags: FleetFlags,
  ask: (client: HexlingClient, options: RequestOptions) => Promise<Done>,
): Promise<Done> {
  const { cancelledElsewhere, HexlingClient } = await import('../operator/client/client.js');
  const client = await HexlingClient.connect(await connectOptionsFrom(flags));
  const interrupt = new AbortController();
  process.once('SIGINT', () => {
    process.exitCode = 1;
    interrupt.abort();
    setTimeout(() => client.close(), CANCEL_GRACE_MS).unref();
  });
  const { device, group } = flags;
  try {
    const done = await ask(client, { device, group, waitMs: Math.ceil(flags.wait * 1000), signal: interrupt.signal });
    if (done.finish_reason === 'cancelled' && !interrupt.signal.aborted) throw cancelledElsewhere();
    return done;
  } finally {
    await client.close();
  }
}
