/** `hexling model push`, `rollback`, `withdraw` and `serve`: a target's desired model. */
import type { Command } from 'commander';
import { HexlingError } from '../errors.js';
import type { SentFile } from '../operator/push/chunk-sender.js';
import type { DeviceProgress } from '../operator/push/follow.js';
import type { Releaser } from '../operator/push/release.js';
import type { SourcedFile } from '../protocol/manifest.js';
import type { Trial } from '../protocol/trial.js';
import { addBrokerOptions, type BrokerFlags } from './broker-options.js';
import { addMmprojOptions } from './mmproj-options.js';
import {
  addModelFileOptions,
  asOption,
  type ModelFileFlags,
  modelFrom,
  sendingFiles,
  sourceFrom,
} from './model-file.js';
import {
  addOperatorOptions,
  destinationFrom,
  type Operator,
  type OperatorFlags,
  operatorFrom,
  untilSignal,
} from './operator.js';
import { decimal, modelPathFrom, stateDirOption, wholeNumber } from './options.js';
import { oneLine, printError, printJson, printNote, printTable } from './output.js';
import { allowOverridesOption, failOnOverrides } from './overrides.js';
import { withProgressBar } from './progress-bar.js';

interface Flags extends OperatorFlags, ModelFileFlags {
  readonly modelVersion?: number;
  readonly rollout?: number;
  readonly rollback?: boolean;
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
  const later =
    file?.source === 'mqtt' ? '`hexling model serve` sends them the file' : 'devices that come online follow it';
  const haveGivenUp =
    behind > 0 && devices.every(({ state }) => [...GOOD_ENDS, 'failed', 'rolled_back', 'refused'].includes(state));
  printError(
    `${who}. ${haveGivenUp ? 'Mend the cause that each names, and push again' : `The manifest stays on the broker; ${later}`}.`,
  );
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
  if (flags.url === undefined && !flags.wait) {
    throw new HexlingError('usage', '--no-wait needs --url: without one, this command sends the bytes itself');
  }
  await sourceFrom(flags);
  const operator = await operatorFrom(flags);
  const { sent, file, trial } = await modelFrom(model, flags);
  await withReleaser(operator, flags, (releaser) =>
    sendingFiles(releaser.connection, flags.url === undefined ? [sent] : [], () =>
      release(releaser, file, { ...flags, trial }),
    ),
  );
}

async function serve(names: string[], flags: BrokerFlags & ModelFileFlags): Promise<void> {
  const { describeFiles } = await import('../operator/push/model-files.js');
  const { findProjector } = await import('../model/vision/projector.js');
  const { sizeOf } = await import('../model/disk.js');
  const { connected } = await destinationFrom(flags);
  const files: SentFile[] = [];
  for (const name of names) {
    const path =
      (await sizeOf(name)) === undefined ? await modelPathFrom({ model: name, stateDir: flags.stateDir }) : name;
    const mmprojPath = flags.mmproj ?? (await findProjector(path));
    // Devices ask by hash, and the push may have been with or without the projector.
    for (const paths of mmprojPath ? [{ path }, { path, mmprojPath }] : [{ path }]) {
      files.push(await withProgressBar((onProgress) => describeFiles(paths, { onProgress })));
    }
  }
  const lastSent = new Map<string, string>();
  const onRequest = (device: string, { path }: SentFile): void => {
    if (lastSent.get(device) !== path) printNote(oneLine(`Sending ${path} to ${device}`));
    lastSent.set(device, path);
  };
  await connected((connection) => {
    connection.link.on('problem', printError).on('offline', (reason) => printNote(oneLine(reason)));
    const wait = async (): Promise<void> => {
      for (const { path, mmprojPath, sha256 } of files)
        printNote(oneLine(`Serving ${path}${mmprojPath ? ' with its projector' : ''} (${sha256.slice(0, 8)})`));
      await untilSignal();
    };
    return sendingFiles(connection, files, wait, onRequest);
  });
}

function addReleaseOptions(command: Command): Command {
  return addOperatorOptions(command)
    .option('--model-version <n>', 'default: the time in seconds, or the last version plus 1', wholeNumber(1, 2 ** 47))
    .option('--expires-days <n>', 'how long devices may take the manifest', decimal(0, 36_500), 30)
    .option('--timeout <seconds>', 'stop following the devices after this long', decimal(0))
    .option('--grace <seconds>', 'how long to wait for devices that drop out', decimal(0, 2e6), 60)
    .addOption(allowOverridesOption())
    .option('--no-wait', 'publish the manifest and exit');
}

export function register(program: Command): void {
  const model = program.command('model').description("set the model that a fleet's devices run");
  const pushing = model
    .command('push <model>')
    .description('sign a manifest for a model, and follow the devices as they take it');
  addReleaseOptions(addModelFileOptions(pushing))
    .option('--checks <file>', 'JSON: prompts with a pattern or a schema, and a least speed, that each device tries')
    .option('--rollout <percent>', 'the share of devices that take it', decimal(0, 100), 100)
    .action(push);
  const serving = model
    .command('serve <files...>')
    .description('keep sending models or releases over MQTT, for boards that come late');
  addBrokerOptions(addMmprojOptions(serving)).addOption(stateDirOption()).action(serve);
  addReleaseOptions(
    model.command('rollback').description('go back to the previous model, as a higher version').addOption(asOption()),
  ).action(async (flags: Flags) =>
    withReleaser(await operatorFrom(flags), flags, (to) => release(to, to.previous(), { ...flags, rollback: true })),
  );
  addReleaseOptions(
    model.command('withdraw').description("let a weaker target's manifest apply again").addOption(asOption()),
  ).action(async (flags: Flags) =>
    withReleaser(await operatorFrom(flags), flags, (to) => release(to, undefined, flags)),
  );
}
