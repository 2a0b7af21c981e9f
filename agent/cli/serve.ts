import type { Command, Option } from 'commander';
import type { Config } from '../service/config/schema.js';
import { LAUNCHED_VARIABLE, RELAUNCH_STATUS, RESTART_STATUS } from '../service/releases/contract.js';
import type { Started } from '../service/start.js';
import { Mutex } from '../util/mutex.js';
import { addBrokerOptions, type BrokerFlags, brokerLayer } from './broker-options.js';
import { addMmprojOptions, type MmprojFlags } from './mmproj-options.js';
import { addEngineOptions, type EngineFlags, repeated, wholeNumber } from './options.js';
import { printJson } from './output.js';
import { addSpeculationOptions, type SpeculationFlags } from './speculation-options.js';

interface ServeFlags extends MmprojFlags, BrokerFlags, Omit<EngineFlags, 'model'>, SpeculationFlags {
  readonly model?: string[];
  readonly parallel?: number;
  readonly deviceId?: string;
  readonly group?: string[];
  readonly trustKey?: string[];
  readonly rootKey?: string;
  readonly sysfsRoot?: string;
  readonly logLevel?: string;
  readonly check?: boolean;
}

async function configFrom(flags: ServeFlags): Promise<Config> {
  const { loadConfig } = await import('../service/config/load.js');
  return loadConfig({
    file: flags.config,
    flags: {
      ...brokerLayer(flags),
      device_id: flags.deviceId,
      groups: flags.group,
      state_dir: flags.stateDir,
      trust_key_files: flags.trustKey,
      root_key_file: flags.rootKey,
      sysfs_root: flags.sysfsRoot,
      ...(flags.model?.length === 1 ? { model: flags.model[0] } : { models: flags.model }),
      mmproj: flags.mmproj || undefined,
      images: flags.mmproj === false ? false : undefined,
      placement: flags.placement,
      prefill_placement: flags.prefillPlacement,
      threads: flags.threads,
      context: flags.context,
      kv_type: flags.kvType,
      activations: flags.activations,
      speculation: flags.speculation,
      draft_tokens: flags.draftTokens,
      draft_window: flags.draftWindow,
      parallel: flags.parallel,
      cache_mb: flags.cacheMb,
      log: { level: flags.logLevel },
    },
  });
}

async function printConfig(config: Config): Promise<void> {
  const { displayUrl } = await import('../protocol/mqtt/settings.js');
  const mqtt = { ...config.mqtt, password: config.mqtt.password && '(hidden)' };
  printJson({ ...config, broker: config.broker && displayUrl(config.broker), mqtt });
}

let serving: Promise<Started> | undefined;

/** Resolves with the exit status. */
async function serveHere(config: Config, flags: ServeFlags): Promise<number> {
  // Whoever types a placement sees the error.
  const forgivesPlacement = !flags.placement && !flags.prefillPlacement;
  serving = import('../service/start.js').then(({ startAgent }) => startAgent(config, { forgivesPlacement }));
  const { agent, loadModels } = await serving;
  let isTold = false;
  const stop = (): void => {
    // A second signal does not wait for the drain. The journal makes that safe.
    if (isTold) process.exit(1);
    isTold = true;
    void agent.stop();
  };
  process.on('SIGTERM', stop).on('SIGINT', stop);
  await loadModels();
  const status = await agent.stopped;
  process.off('SIGTERM', stop).off('SIGINT', stop);
  serving = undefined;
  return isTold && status === RELAUNCH_STATUS ? 0 : status;
}

async function serve(flags: ServeFlags): Promise<void> {
  if (flags.check) return printConfig(await configFrom(flags));
  // Before anything slow, as an unhandled SIGHUP ends the process.
  const reloads = new Mutex();
  process.on('SIGHUP', () => {
    void reloads.take(async () => {
      const { reloadConfig } = await import('../service/config/reload.js');
      const started = await serving;
      if (started) await reloadConfig(started.agent, () => configFrom(flags));
    });
  });
  const isLaunched = Boolean(process.env[LAUNCHED_VARIABLE]);
  // An orphan would keep the next start out of the state folder.
  if (isLaunched) process.stdin.on('close', () => process.exit(1)).resume();
  // systemd has been told of the stop by then, and starts the service afresh.
  const isService = Boolean(process.env.NOTIFY_SOCKET);
  for (;;) {
    const config = await configFrom(flags);
    const { launchDelivered } = await import('../service/releases/launcher.js');
    const status = (await launchDelivered(config)) ?? (await serveHere(config, flags));
    if (status !== RELAUNCH_STATUS || isLaunched) process.exit(status);
    if (isService) process.exit(RESTART_STATUS);
  }
}

export function register(program: Command): void {
  const command = program
    .command('serve')
    .description('run the agent; without --broker it starts one on 127.0.0.1:1883')
    .option('--device-id <id>', "default: the SoC's serial number, else the machine id")
    .option('--group <name>', 'join a group besides all (repeatable)', repeated)
    .option('--trust-key <file>', 'a public key that must sign models, policies and commands (repeatable)', repeated)
    .option('--root-key <file>', 'the public key that signs the list of trusted keys')
    .option('--sysfs-root <folder>', 'where temperatures are read (default: /sys)')
    .option('--parallel <n>', 'prompts answered at once (default: 4, if memory allows)', wholeNumber(1, 64))
    .option('--log-level <level>', 'debug, info, warn, error or silent')
    .option('--check', 'print the configuration in force, and exit');
  addBrokerOptions(addSpeculationOptions(addMmprojOptions(addEngineOptions(command)))).action(serve);
  const model = command.options.find(({ long }) => long === '--model') as Option;
  model.argParser(repeated).description += '; repeatable, and NAME=MODEL names it';
}
