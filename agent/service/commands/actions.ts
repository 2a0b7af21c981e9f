/** What each command does. */

import { HexlingError } from '../../errors.js';
import type { CommandName } from '../../protocol/command-names.js';
import type { CommandArguments } from '../../protocol/commands.js';
import { pluginCacheFolder } from '../../store/state-folder.js';
import type { Agent } from '../agent.js';
import { runTrial } from '../updates/trial.js';
import type { Ledger } from './ledger.js';
import { recentLogLines } from './recent-logs.js';

type Action = (args: CommandArguments) => unknown;

async function bench(agent: Agent, { prefill = 128, decode = 32, repeat = 3 }: CommandArguments): Promise<unknown> {
  if ([...agent.prompts.pauses].some(({ code }) => code === 'overheated')) {
    throw new HexlingError('overheated', 'The device is pausing to cool. Send the command later.');
  }
  const { bench: measure } = await import('../../tools/bench/bench.js');
  const resume = agent.pause(
    new HexlingError('unavailable', 'The device is running a benchmark. Send the prompt again.'),
  );
  const { models, config, signal } = agent;
  const model = models.inForce.find(({ task }) => task === 'chat');
  try {
    const modelPath = model?.file?.path;
    if (!modelPath)
      throw new HexlingError('unavailable', 'No chat model is loaded. Try again when the device is ready.');
    await agent.prompts.whenIdle();
    return await models.change(async () => {
      const placement = model.loaded?.engine.status().placement ?? config.placement;
      for (const each of models.all) await each.unload();
      agent.device.quarantine.clear();
      const { threads, context, kv_type: kvType, activations } = config;
      const options = { modelPath: model.file?.path ?? modelPath, placement, threads, context, kvType, activations };
      const cacheFolder = pluginCacheFolder(agent.stateFolder);
      const cooling = { sysfsRoot: config.sysfs_root, coolWaitSeconds: 30, signal };
      const workload = { prefill, decode, repeat, depth: 0 };
      return measure({ ...options, cacheFolder, ...cooling, ...workload }, () => signal.throwIfAborted());
    });
  } finally {
    if (model && !signal.aborted) await models.load(model).finally(resume);
    else resume();
  }
}

async function doctor(agent: Agent, { backend }: CommandArguments): Promise<unknown> {
  const { examine } = await import('../../tools/doctor/doctor.js');
  const plugins = { cacheFolder: pluginCacheFolder(agent.stateFolder) };
  return examine({ backends: backend ? [backend] : undefined, sysfsRoot: agent.config.sysfs_root, plugins });
}

async function check({ models, config, signal }: Agent, { checks }: CommandArguments): Promise<unknown> {
  const job = { signal, timeoutMs: Math.ceil(1000 * config.updates.trial_seconds) };
  const result = await models.use({ task: 'chat' }, job, async ({ engine, model }) => {
    await runTrial(engine, 'chat', { checks }, job);
    return { model, passed: true };
  });
  signal.throwIfAborted();
  return result;
}

export function commandActions(agent: Agent, ledger: Ledger): Record<CommandName, Action> {
  let undrain: (() => void) | undefined;
  const applyDrain = (): void => {
    if (ledger.drained) undrain ??= agent.pause(new HexlingError('unavailable', 'The device is drained. Ask another.'));
    else {
      undrain?.();
      undrain = undefined;
    }
    agent.report('drained', ledger.drained);
  };
  applyDrain();

  // Two at once would disturb each other's figures.
  let isExamining = false;
  const alone = async (work: () => Promise<unknown>): Promise<unknown> => {
    if (isExamining) throw new HexlingError('unavailable', 'A doctor or bench is running. Send the command after it.');
    isExamining = true;
    return work().finally(() => {
      isExamining = false;
    });
  };

  return {
    doctor: (args) => alone(() => doctor(agent, args)),
    bench: (args) => alone(() => bench(agent, args)),
    check: (args) => check(agent, args),
    logs: ({ lines = 100 }) => ({ lines: recentLogLines(lines) }),
    async drain() {
      await ledger.setDrained(true).finally(applyDrain);
      await agent.prompts.whenIdle();
      return { drained: true };
    },
    async resume() {
      await ledger.setDrained(false).finally(applyDrain);
      return { drained: false };
    },
    // The stop follows the answer.
    restart: () => ({ boot_id: agent.bootId }),
    'clear-quarantine': ({ backend }) => ({ cleared: agent.device.quarantine.clear(backend) }),
    clock: () => ({ system: new Date().toISOString(), in_use: new Date(agent.clock.now()).toISOString() }),
  };
}
