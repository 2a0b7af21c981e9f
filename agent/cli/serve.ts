import type { Command } from 'commander';
import type { Agent } from '../service/agent.js';
import type { Config } from '../service/config/schema.js';
import { addBrokerOptions, type BrokerFlags, brokerLayer } from './broker-options.js';
import { addEngineOptions, type EngineFlags, repeated, wholeNumber } from './options.js';
import { printJson } from './output.js';
import { addSpeculationOptions, type SpeculationFlags } from './speculation-options.js';

interface ServeFlags extends BrokerFlags, EngineFlags, SpeculationFlags {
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
      model: flags.model,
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

async function start(flags: ServeFlags): Promise<Agent> {
  const config = await configFrom(flags);
  return (await import('../service/start.js')).startAgent(config);
}

async function serve(flags: ServeFlags): Promise<void> {
  if (flags.check) return printConfig(await configFrom(flags));
  const starting = start(flags);
  // Before anything slow, as an unhandled SIGHUP ends the process.
  let reloaded: Promise<unknown> = Promise.resolve();
  process.on('SIGHUP', () => {
    reloaded = reloaded.then(async () => {
      const { reloadConfig } = await import('../service/config/reload.js');
      await reloadConfig(await starting, () => configFrom(flags));
    });
  });
  const agent = await starting;
  const { loadFirstModel } = await import('../service/start.js');
  const { forgivingStart } = await import('../service/placement-fallback.js');
  if (!flags.placement && !flags.prefillPlacement) agent.hooks.push(forgivingStart(agent));
  // A second signal does not wait for the drain. The journal makes that safe.
  const stop = (): void => (agent.signal.aborted ? process.exit(1) : void agent.stop());
  process.on('SIGTERM', stop).on('SIGINT', stop);
  await loadFirstModel(agent);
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
}
