import type { Command, Option } from 'commander';
import type { Config } from '../service/config/schema.js';
import type { Started } from '../service/start.js';
import { Mutex } from '../util/mutex.js';
import { addBrokerOptions, type BrokerFlags, brokerLayer } from './broker-options.js';
import { addEngineOptions, type EngineFlags, repeated, wholeNumber } from './options.js';
import { printJson } from './output.js';
import { addSpeculationOptions, type SpeculationFlags } from './speculation-options.js';

interface ServeFlags extends BrokerFlags, Omit<EngineFlags, 'model'>, SpeculationFlags {
  readonly model?: string[];
  readonly parallel?: number;
  readonly deviceId?: string;
  readonly group?: string[];
  readonly trustKey?: string[];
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
      sysfs_root: flags.sysfsRoot,
      ...(flags.model?.length === 1 ? { model: flags.model[0] } : { models: flags.model }),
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

async function start(flags: ServeFlags): Promise<Started> {
  const config = await configFrom(flags);
  // Whoever types a placement sees the error.
  const forgivesPlacement = !flags.placement && !flags.prefillPlacement;
  return (await import('../service/start.js')).startAgent(config, { forgivesPlacement });
}

async function serve(flags: ServeFlags): Promise<void> {
  if (flags.check) return printConfig(await configFrom(flags));
  const starting = start(flags);
  // Before anything slow, as an unhandled SIGHUP ends the process.
  const reloads = new Mutex();
  process.on('SIGHUP', () => {
    void reloads.take(async () => {
      const { reloadConfig } = await import('../service/config/reload.js');
      await reloadConfig((await starting).agent, () => configFrom(flags));
    });
  });
  const { agent, loadModels } = await starting;
  // A second signal does not wait for the drain. The journal makes that safe.
  const stop = (): void => (agent.signal.aborted ? process.exit(1) : void agent.stop());
  process.on('SIGTERM', stop).on('SIGINT', stop);
  await loadModels();
  process.exit(await agent.stopped);
}

export function register(program: Command): void {
  const command = program
    .command('serve')
    .description('run the agent; without --broker it starts one on 127.0.0.1:1883')
    .option('--device-id <id>', "default: the SoC's serial number, else the machine id")
    .option('--group <name>', 'join a group besides all (repeatable)', repeated)
    .option('--trust-key <file>', 'a public key that must sign models, policies and commands (repeatable)', repeated)
    .option('--sysfs-root <folder>', 'where temperatures are read (default: /sys)')
    .option('--parallel <n>', 'prompts answered at once (default: 4, if memory allows)', wholeNumber(1, 64))
    .option('--log-level <level>', 'debug, info, warn, error or silent')
    .option('--check', 'print the configuration in force, and exit');
  addBrokerOptions(addSpeculationOptions(addEngineOptions(command))).action(serve);
  const model = command.options.find(({ long }) => long === '--model') as Option;
  model.argParser(repeated).description += '; repeatable, and NAME=MODEL names it';
}
