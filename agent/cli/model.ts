/** `hexling model push`, `rollback` and `withdraw`: a target's desired model. */
import { type Command, InvalidArgumentError } from 'commander';
import { HexlingError, messageOf } from '../errors.js';
import type { DeviceProgress } from '../operator/push/follow.js';
import type { Releaser } from '../operator/push/release.js';
import type { SourcedFile } from '../protocol/manifest.js';
import { isModelName, NAME_RULE } from '../protocol/model-name.js';
import type { Trial } from '../protocol/trial.js';
import { addOperatorOptions, type Operator, type OperatorFlags, operatorFrom } from './operator.js';
import { decimal, modelPathFrom, stateDirOption, wholeNumber } from './options.js';
import { oneLine, printError, printJson, printNote, printTable } from './output.js';
import { allowOverridesOption, failOnOverrides } from './overrides.js';
import { withProgressBar } from './progress-bar.js';

interface Flags extends OperatorFlags {
  readonly url?: string;
  readonly name?: string;
  readonly as?: string;
  readonly stateDir?: string;
  readonly modelVersion?: number;
  readonly rollout?: number;
  readonly rollback?: boolean;
  readonly checks?: string;
  readonly force?: boolean;
  readonly trial?: Trial;
  readonly expiresDays: number;
  readonly timeout?: number;
  readonly grace: number;
  readonly wait: boolean;
  readonly allowOverrides?: boolean;
}

function describe({ state, percent, message }: DeviceProgress): string {
  return `${state}${percent === undefined ? '' : ` ${percent}%`}${message ? `: ${message}` : ''}`;
}

async function release(releaser: Releaser, file: SourcedFile | undefined, flags: Flags): Promise<void> {
  const { follow, GOOD_ENDS } = await import('../operator/push/follow.js');
  const manifest = await releaser.publish(file, { ...flags, version: flags.modelVersion });
  printNote(
    `Published ${file ? oneLine(file.name) : 'a withdrawal'} to ${releaser.topic} as version ${manifest.version}`,
  );
  const onProgress = (progress: DeviceProgress): void =>
    printNote(oneLine(`${progress.device}: ${describe(progress)}`));
  const times = { timeoutMs: 1000 * (flags.timeout ?? Number.POSITIVE_INFINITY), graceMs: 1000 * flags.grace };
  const devices = flags.wait ? await follow(releaser, manifest, { ...times, onProgress }) : [];
  if (flags.json) printJson({ target: releaser.topic, version: manifest.version, sha256: file?.sha256, devices });
  else if (devices.length > 0) printTable(devices.map((progress) => [progress.device, describe(progress)]));
  if (!flags.allowOverrides) failOnOverrides('model', devices);
  if (await releaser.onBroker.isReplaced()) {
    throw new HexlingError(
      'interrupted',
      'Another push has replaced this one. See `hexling fleet` for what devices run.',
    );
  }
  const behind = devices.filter(({ state }) => !GOOD_ENDS.includes(state)).length;
  if (!flags.wait || (behind === 0 && devices.length > 0)) return;
  const who = behind > 0 ? `${behind} of ${devices.length} devices have not followed` : 'No device was heard';
  const later = file?.source === 'mqtt' ? 'push again to resume the transfer' : 'devices that come online follow it';
  printError(`${who}. The manifest stays on the broker; ${later}.`);
  process.exitCode = 1;
}

async function withReleaser(
  { connected, target, key }: Operator,
  flags: Flags,
  work: (releaser: Releaser) => Promise<void>,
) {
  const { Releaser } = await import('../operator/push/release.js');
  await connected(async (connection) => work(await Releaser.open(connection, target, key, flags.as)));
}

async function push(model: string, flags: Flags): Promise<void> {
  const { url } = flags;
  if (url === undefined && !flags.wait) {
    throw new HexlingError('usage', '--no-wait needs --url: without one, this command sends the bytes itself');
  }
  const { parseWebUrl } = await import('../model/hub/http.js');
  const { readTask, TASK_VERBS } = await import('../model/task.js');
  const { OVER_MQTT } = await import('../protocol/manifest.js');
  const { describeModel } = await import('../operator/push/release.js');
  const { sendChunks } = await import('../operator/push/chunk-sender.js');
  let source = OVER_MQTT;
  try {
    if (url !== undefined) source = parseWebUrl(url, '--url').href;
  } catch (error) {
    throw new HexlingError('usage', messageOf(error));
  }
  const operator = await operatorFrom(flags);
  const path = await modelPathFrom({ model, stateDir: flags.stateDir });
  const task = await readTask(path);
  if (task !== 'chat' && flags.as === undefined) {
    const cause = `${model} can ${TASK_VERBS[task]}, and a push without a name replaces the chat model`;
    throw new HexlingError('usage', `${cause}; name it with --as NAME`);
  }
  const file = await withProgressBar((onProgress) => describeModel(path, source, { onProgress }));
  const trial = await (await import('./model-trial.js')).trialFor(path, task, flags);
  await withReleaser(operator, flags, async (releaser) => {
    const onError = (error: unknown): void => printNote(`Cannot read ${path}: ${messageOf(error)}`);
    const stopSending =
      url === undefined ? await sendChunks(releaser.connection, { ...file, path }, onError) : undefined;
    await release(releaser, { ...file, name: flags.name ?? file.name }, { ...flags, trial }).finally(stopSending);
  });
}

function modelName(text: string): string {
  if (isModelName(text)) return text;
  throw new InvalidArgumentError(`Give ${NAME_RULE}.`);
}

function addReleaseOptions(command: Command): Command {
  return addOperatorOptions(command)
    .option('--as <name>', "which of a device's models, new or not (default: its first chat model)", modelName)
    .option('--model-version <n>', 'default: the time in seconds, or the last version plus 1', wholeNumber(1, 2 ** 47))
    .option('--expires-days <n>', 'how long devices may take the manifest', decimal(0, 36_500), 30)
    .option('--timeout <seconds>', 'stop following the devices after this long', decimal(0))
    .option('--grace <seconds>', 'how long to wait for devices that drop out', decimal(0, 2e6), 60)
    .addOption(allowOverridesOption())
    .option('--no-wait', 'publish the manifest and exit');
}

export function register(program: Command): void {
  const model = program.command('model').description("set the model that a fleet's devices run");
  addReleaseOptions(
    model
      .command('push <model>')
      .description('sign a manifest for a model, and follow the devices as they take it')
      .option('--url <url>', 'where devices download it; without this it is sent over MQTT')
      .option('--name <name>', "default: the file's name")
      .option('--rollout <percent>', 'the share of devices that take it', decimal(0, 100), 100)
      .option('--checks <file>', 'JSON: prompts with a pattern or a schema, and a least speed, that each device tries')
      .option('--force', 'push a model that makes no sense, or that cannot be measured here')
      .addOption(stateDirOption()),
  ).action(push);
  addReleaseOptions(model.command('rollback').description('go back to the previous model, as a higher version')).action(
    async (flags: Flags) =>
      withReleaser(await operatorFrom(flags), flags, (to) => release(to, to.previous(), { ...flags, rollback: true })),
  );
  addReleaseOptions(model.command('withdraw').description("let a weaker target's manifest apply again")).action(
    async (flags: Flags) => withReleaser(await operatorFrom(flags), flags, (to) => release(to, undefined, flags)),
  );
}
