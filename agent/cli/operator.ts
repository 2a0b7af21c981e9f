/** What the operator's signed commands share: a key, a target and a link. */
import type { Command } from 'commander';
import type { ClientLink } from '../operator/client/connect.js';
import type { Key } from '../protocol/signing/keys.js';
import type { Target } from '../protocol/topics.js';
import {
  addBrokerOptions,
  addTargetOptions,
  type BrokerFlags,
  connectOptionsFrom,
  type TargetFlags,
} from './broker-options.js';
import { jsonOption, optionWithVariable } from './options.js';

export interface OperatorFlags extends BrokerFlags, TargetFlags {
  readonly key: string;
  readonly json?: boolean;
}

export interface Operator {
  readonly key: Key;
  readonly target: Target;
  /** Runs `work` on a link to the broker, which is closed afterwards. */
  connected<T>(work: (connection: ClientLink) => Promise<T>): Promise<T>;
}

export function addOperatorOptions(command: Command): Command {
  command.addOption(optionWithVariable('--key <file>', 'the private key that signs').makeOptionMandatory());
  return addBrokerOptions(addTargetOptions(command)).addOption(jsonOption());
}

export async function destinationFrom(flags: BrokerFlags & TargetFlags): Promise<Omit<Operator, 'key'>> {
  const { validate } = await import('../protocol/fields.js');
  const { EVERY_DEVICE, targetName } = await import('../protocol/topics.js');
  const { connectLink } = await import('../operator/client/connect.js');
  const target =
    flags.device === undefined
      ? { group: validate(targetName, flags.group ?? EVERY_DEVICE, '--group', 'usage') }
      : { device: validate(targetName, flags.device, '--device', 'usage') };
  const options = await connectOptionsFrom(flags);
  return {
    target,
    async connected(work) {
      const connection = await connectLink(options);
      return work(connection).finally(() => connection.link.close());
    },
  };
}

export async function operatorFrom(flags: OperatorFlags): Promise<Operator> {
  const { readSigningKey } = await import('../protocol/signing/keys.js');
  return { ...(await destinationFrom(flags)), key: await readSigningKey(flags.key) };
}

/** For a command that runs until it is stopped. */
export function untilSignal(): Promise<void> {
  return new Promise((resolve) => {
    for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, () => resolve());
  });
}
