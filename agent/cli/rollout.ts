/** `hexling rollout model`, `policy`, `config`, `agent` and `abort`: a staged change that halts and reverts by itself. */
import { type Command, InvalidArgumentError } from 'commander';
import type { ClientLink } from '../operator/client/connect.js';
import type { SentFile } from '../operator/push/chunk-sender.js';
import type { Change, Run, Site } from '../operator/rollout/open.js';
import type { Outcome } from '../operator/rollout/rollout.js';
import { connectOptionsFrom } from './broker-options.js';
import { addModelFileOptions, type ModelFileFlags, modelFrom, sendingFiles, sourceFrom } from './model-file.js';
import { addOperatorOptions, type Operator, type OperatorFlags, operatorFrom } from './operator.js';
import { commaList, decimal } from './options.js';
import { oneLine, printError, printJson, printLine, printNote, printTable } from './output.js';
import { allowOverridesOption } from './overrides.js';

interface Flags extends OperatorFlags, ModelFileFlags {
  readonly stages: number[];
  readonly soakSeconds: number;
  readonly grace: number;
  readonly maxSlowdown: number;
  readonly tolerate: number;
  readonly expiresDays: number;
  readonly anew?: boolean;
  readonly allowOlder?: boolean;
  readonly allowOverrides?: boolean;
}

function stageList(text: string): number[] {
  const stages = commaList(decimal(0.001, 100))(text.replaceAll('%', ''));
  if (stages.at(-1) === 100 && stages.every((each, index) => index === 0 || each > stages[index - 1])) return stages;
  throw new InvalidArgumentError('Give rising percentages that end with 100, such as 1,10,100.');
}

function show(result: Outcome, flags: Flags): void {
  const { outcome, reason, devices } = result;
  if (flags.json) printJson(result);
  else {
    printTable(devices.map(({ device, state, message }) => [device, state.replace('_', ' '), message ?? '']));
    printLine(`${outcome}: ${result.target}, version ${result.version}`);
  }
  const namesOf = (...states: string[]): string[] =>
    devices.filter(({ state }) => states.includes(state)).map(({ device }) => device);
  const [stuck, missed] = [
    namesOf('not_reverted'),
    namesOf('unsupported', ...(flags.allowOverrides ? [] : ['overridden'])),
  ];
  const failed = namesOf('failed');
  if (100 * failed.length > flags.tolerate * devices.length) missed.push(...failed);
  const isAbort = flags.stages === undefined;
  if (outcome === 'reverted' && !isAbort) printError(`The rollout was reverted. ${reason}`);
  if (stuck.length > 0)
    printError(`These have yet to follow the revert, which stays on the broker: ${stuck.join(', ')}`);
  if (missed.length > 0) printError(`The change is not wholly in force on: ${missed.join(', ')}`);
  if ((outcome === 'reverted' && !isAbort) || stuck.length + missed.length > 0) process.exitCode = 1;
}

async function drive(
  operator: Operator,
  flags: Flags,
  open: (site: Site) => Promise<Run>,
  files: SentFile[] = [],
): Promise<void> {
  const { createLink } = await import('../operator/client/connect.js');
  const { Rollout } = await import('../operator/rollout/rollout.js');
  const { target, key } = operator;
  const options = await connectOptionsFrom(flags);
  const others: ClientLink[] = [];
  const reach = (broker: string): ClientLink => {
    const other = createLink({ ...options, broker, clientId: undefined, reconnectMaxSeconds: 5 });
    other.link.once('offline', (reason) =>
      printNote(oneLine(`Boards that move to the new broker cannot be seen yet. ${reason}`)),
    );
    other.link.start();
    others.push(other);
    return other;
  };
  const work = async (connection: ClientLink): Promise<Outcome> => {
    const run = await open({ connection, target, key, reach, expiresDays: flags.expiresDays });
    if (run.isResumed) printNote(`Going on with the rollout of version ${run.record.version}`);
    return new Rollout(run, {
      soakMs: 1000 * flags.soakSeconds,
      graceMs: 1000 * flags.grace,
      mostSlowdown: flags.maxSlowdown,
      tolerance: flags.tolerate,
      allowsOverrides: flags.allowOverrides,
      onNote: (note) => printNote(oneLine(note)),
    }).toEnd();
  };
  const result = await operator
    .connected((connection) => sendingFiles(connection, files, () => work(connection)))
    .finally(() => Promise.all(others.map(({ link }) => link.close(0))));
  show(result, flags);
}

/** The change is read after the key and the options, which fail sooner. */
function rolling(read: (argument: string, flags: Flags) => Promise<Change & { file?: SentFile }>) {
  return async (argument: string, flags: Flags): Promise<void> => {
    const { openRollout } = await import('../operator/rollout/open.js');
    const operator = await operatorFrom(flags);
    const { file, ...given } = await read(argument, flags);
    const { readChecks } = await import('./model-trial.js');
    // A model's checks are in its manifest, and run before the switch.
    const checks = flags.checks === undefined || given.kind === 'model' ? undefined : await readChecks(flags.checks);
    const change = { ...given, checks, anew: flags.anew };
    await drive(
      operator,
      flags,
      (site) => openRollout(site, change, flags.stages),
      file && flags.url === undefined ? [file] : [],
    );
  };
}

const model = rolling(async (spec, flags) => {
  const { sent, file, trial } = await modelFrom(spec, flags);
  return {
    kind: 'model',
    name: flags.as,
    body: { ...file, trial },
    identity: [file, trial.checks],
    file: sent,
  };
});

const policy = rolling(async (path) => {
  const { readDocument } = await import('../util/document.js');
  const { parsePolicy } = await import('../protocol/policy/schema.js');
  const body = parsePolicy(await readDocument(path), path);
  return { kind: 'policy', body, identity: body };
});

const config = rolling(async (path) => {
  const { readDocument } = await import('../util/document.js');
  const { validate } = await import('../protocol/fields.js');
  const { settingsSchema } = await import('../protocol/settings.js');
  const { configuredModels } = await import('../service/config/models.js');
  const settings = validate(settingsSchema, await readDocument(path), path, 'usage');
  configuredModels(settings);
  return { kind: 'config', body: { settings }, identity: settings };
});

const agent = rolling(async (path, flags) => {
  const { describeArchive } = await import('../operator/push/archive.js');
  const release = await describeArchive(path, await sourceFrom(flags));
  return {
    kind: 'agent',
    body: { ...release, rollback: flags.allowOlder },
    identity: [release, flags.allowOlder],
    file: { ...release, path },
  };
});

function addWatchOptions(command: Command): Command {
  return addOperatorOptions(command)
    .option('--grace <seconds>', 'how long a device may be silent, as for a restart', decimal(0.1, 2e6), 300)
    .option('--expires-days <n>', 'how long devices may take a model or a release', decimal(0, 36_500), 30);
}

function addStageOptions(command: Command): Command {
  return addWatchOptions(command)
    .option('--stages <percentages>', 'of the devices that are online', stageList, [1, 10, 100])
    .option('--soak-seconds <n>', 'how long each stage is watched', decimal(0, 2e6), 600)
    .option('--max-slowdown <percent>', 'revert if a device decodes this much slower', decimal(0, 100), 50)
    .option('--tolerate <percent>', 'the share of the touched devices that may fail', decimal(0, 99), 0)
    .option('--checks <file>', 'JSON: prompts with a pattern or a schema, and a least speed, that each device tries')
    .option('--anew', 'although the message that the devices have could not be put back')
    .addOption(allowOverridesOption());
}

export function register(program: Command): void {
  const rollout = program
    .command('rollout')
    .description('change a fleet in stages, which halt and revert by themselves');
  const add = (usage: string, description: string): Command =>
    addStageOptions(rollout.command(usage).description(description));
  addModelFileOptions(add('model <model>', 'roll a model out')).action(model);
  add('policy <file>', 'roll a policy out').action(policy);
  add('config <file>', 'roll settings out: groups, models, context, log level, the broker').action(config);
  add('agent <archive>', 'roll a release of the agent out')
    .option('--url <url>', 'where devices download it; without this it is sent over MQTT')
    .option('--allow-older', 'also to devices that run a newer release')
    .action(agent);
  addWatchOptions(rollout.command('abort').description("revert the target's unfinished rollout")).action(
    async (flags: Flags) => {
      const { openAbort } = await import('../operator/rollout/open.js');
      await drive(await operatorFrom(flags), flags, openAbort);
    },
  );
}
