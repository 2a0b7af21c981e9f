/** `hexling policy push`, `withdraw`, `rollback`, `show` and `check`: a target's desired policy. */
import type { Command } from 'commander';
import type { Outcome } from '../operator/push/policy.js';
import type { Policy } from '../protocol/policy/schema.js';
import { addBrokerOptions, addTargetOptions } from './broker-options.js';
import { destinationFrom, type OperatorFlags } from './operator.js';
import { decimal, jsonOption, optionWithVariable } from './options.js';
import { formatTable, oneLine, printError, printJson, printLine, printNote, printTable } from './output.js';
import { allowOverridesOption, failOnOverrides } from './overrides.js';

interface Flags extends Omit<OperatorFlags, 'key'> {
  readonly key?: string;
  readonly force?: boolean;
  readonly timeout: number;
  readonly wait: boolean;
  readonly allowOverrides?: boolean;
}

const MEANINGS = { pending: 'no answer yet', offline: 'it gets the policy when it connects' };

async function readPolicy(file: string): Promise<Policy> {
  const { readDocument } = await import('../util/document.js');
  const { parsePolicy } = await import('../protocol/policy/schema.js');
  return parsePolicy(await readDocument(file), file);
}

function rowOf({ device, state, message }: Outcome): string[] {
  return [device, state, (state === 'pending' || state === 'offline' ? MEANINGS[state] : message) ?? ''];
}

async function publish(policy: Policy | 'withdraw' | 'rollback', flags: Flags): Promise<void> {
  const { pushPolicy } = await import('../operator/push/policy.js');
  const { readSigningKey } = await import('../protocol/signing/keys.js');
  const { target, connected } = await destinationFrom(flags);
  const key = flags.key === undefined ? undefined : await readSigningKey(flags.key);
  const options = { key, force: flags.force, timeoutMs: flags.wait ? 1000 * flags.timeout : 0 };
  const pushed = await connected((connection) => pushPolicy(connection, target, policy, options));
  const { devices } = pushed;
  printNote(
    `Published ${policy === 'withdraw' ? 'a withdrawal' : 'the policy'} to ${pushed.target} as version ${pushed.version}`,
  );
  if (flags.json) printJson(pushed);
  else if (flags.wait && devices.length > 0) printTable(devices.map(rowOf));
  if (!flags.wait) return;
  if (!flags.allowOverrides) failOnOverrides('policy', devices);
  failUnlessApplied(devices);
}

/** In a large fleet some boards are always away. That is no failure, as long as others have applied it. */
export function failUnlessApplied(devices: readonly Outcome[]): void {
  const behind = devices.filter(({ state }) => state === 'refused' || state === 'pending').length;
  if (behind === 0 && devices.some(({ state }) => state === 'applied' || state === 'overridden')) return;
  const who = behind > 0 ? `${behind} of ${devices.length} devices have not applied it` : 'No device is online';
  printError(`${who}. It stays on the broker, for devices that connect, until you push another.`);
  process.exitCode = 1;
}

async function show(flags: Flags): Promise<void> {
  const { showPolicy } = await import('../operator/push/policy.js');
  const { leavesOf } = await import('../protocol/policy/layers.js');
  const { target, connected } = await destinationFrom(flags);
  const shown = await connected((connection) => showPolicy(connection, target));
  if (flags.json) return printJson(shown);
  const { policy, signed_by, staged, devices } = shown;
  // Only the policy goes to stdout, so that it can be saved, changed and pushed.
  printNote(
    policy
      ? oneLine(`${shown.target}, ${signed_by ? `signed by ${signed_by}` : 'unsigned'}`)
      : `${shown.target} has no policy`,
  );
  if (policy) printLine(JSON.stringify(policy, undefined, 2));
  if (staged) printNote(oneLine(`A rollout has given some devices ${JSON.stringify(staged)}`));
  const keysOf = (inForce: object): string =>
    leavesOf(inForce)
      .map(([key, value]) => `${key}=${value}`)
      .join(' ');
  if (devices.length > 0)
    printNote(formatTable(devices.map(({ device, state, in_force }) => [device, state, keysOf(in_force)])));
}

function addPublishOptions(command: Command): Command {
  return addBrokerOptions(addTargetOptions(command))
    .addOption(optionWithVariable('--key <file>', 'sign with this private key'))
    .option('--timeout <seconds>', 'how long to wait for the devices', decimal(0, 2e6), 60)
    .option('--force', 'publish although the version is not the highest, or unsigned over a signed policy')
    .option('--no-wait', 'publish and exit')
    .addOption(jsonOption());
}

export function register(program: Command): void {
  const policy = program.command('policy').description("set the placement, limits and thresholds of a fleet's devices");
  addPublishOptions(
    policy
      .command('push <file>')
      .description('check a JSON or YAML policy, publish it, and show which devices applied it')
      .addOption(allowOverridesOption()),
  ).action(async (file: string, flags: Flags) => publish(await readPolicy(file), flags));
  addPublishOptions(policy.command('withdraw').description("let weaker targets' policies apply again")).action(
    (flags: Flags) => publish('withdraw', flags),
  );
  addPublishOptions(policy.command('rollback').description('go back to the previous policy, as a higher version'))
    .addOption(allowOverridesOption())
    .action((flags: Flags) => publish('rollback', flags));
  addBrokerOptions(
    addTargetOptions(
      policy.command('show').description("print a target's policy, and what is in force on its devices"),
    ),
  )
    .addOption(jsonOption())
    .action(show);
  policy
    .command('check <file>')
    .description('check a policy without a broker, and print it as it would be sent')
    .addOption(jsonOption())
    .action(async (file: string, { json }: { json?: boolean }) => {
      const checked = await readPolicy(file);
      if (json) printJson(checked);
      else printLine(JSON.stringify(checked, undefined, 2));
    });
}
