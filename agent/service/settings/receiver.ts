/** Takes signed settings, restarts the agent under them, and goes back if it then cannot connect or serve. */
import { setTimeout as sleep } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import { HexlingError } from '../../errors.js';
import type { Standing } from '../../protocol/change-report.js';
import { validate } from '../../protocol/fields.js';
import { credentialsOf } from '../../protocol/mqtt/settings.js';
import { leavesOf } from '../../protocol/policy/layers.js';
import { digestOf } from '../../protocol/policy/payload.js';
import { settingsMessageSchema } from '../../protocol/settings.js';
import { Mutex } from '../../util/mutex.js';
import type { Agent, TargetMessage } from '../agent.js';
import { Inbox, requireNewer } from '../inbox.js';
import { abilitiesOf, watchProbation } from '../probation.js';
import { mergedSettings, targetsOf } from './layers.js';
import type { SettingsRecord } from './store.js';

// Retained messages arrive one by one, and one restart serves them all.
const SETTLE_MS = 500;

export function receiveSettings(agent: Agent): void {
  const { settings: store, deviceId } = agent;
  const changes = new Mutex();
  let isRestarting = false;

  /** The log level needs no restart. */
  const actAlike = (a: SettingsRecord['good'], b: SettingsRecord['good']): boolean =>
    isDeepStrictEqual({ ...store.configUnder(a), log: null }, { ...store.configUnder(b), log: null });

  function standingOf(target: string): Standing {
    const { accepted, trial, good } = store.record;
    const { version, error } = accepted[target];
    if (error) return { version, state: 'rolled_back', error };
    if (store.running[target]?.version !== version) return { version, state: 'switching' };
    if (good[target]?.version !== version && !trial?.isProven) return { version, state: 'trial' };
    const inForce = new Map(leavesOf(mergedSettings(store.own, deviceId, store.running)));
    const holds = leavesOf(store.running[target].settings).every(([key, value]) =>
      isDeepStrictEqual(value, inForce.get(key)),
    );
    return { version, state: holds ? 'active' : 'overridden' };
  }

  function report(): void {
    const targets = Object.keys(store.record.accepted).map((target) => [target, standingOf(target)]);
    const set = leavesOf(mergedSettings(store.own, deviceId, store.running)).filter(([, value]) => value !== undefined);
    const keys = set.map(([key]) => key);
    agent.report('config', { targets: Object.fromEntries(targets), keys, probation: store.isOnTrial });
  }

  async function restartSoon(): Promise<void> {
    if (isRestarting) return;
    isRestarting = true;
    const pauseMs = SETTLE_MS + 1000 * agent.config.updates.stagger_seconds * Math.random();
    await sleep(pauseMs, undefined, { signal: agent.signal });
    agent.relaunch('its settings changed');
  }

  async function admit({ payload, target }: TargetMessage): Promise<void> {
    const { body, keyId } = await agent.trust.verify(payload, { kind: 'config', target });
    const { version, settings } = validate(settingsMessageSchema, body, 'The configuration', 'invalid_request');
    const { good, trial, accepted: earlier } = store.record;
    const known = earlier[target];
    const receipt = { version, signed_by: keyId, digest: digestOf(JSON.stringify(settings)) };
    if (known?.version === version && known.digest === receipt.digest) {
      if (known.signed_by !== keyId)
        await store.commit({ accepted: { ...earlier, [target]: { ...known, ...receipt } } });
      return;
    }
    requireNewer(agent, 'config', version, known, store.floors.get(target));
    const layers = { ...(trial?.layers ?? good), [target]: { version, settings } };
    if (settings.groups && !targetsOf(store.own, deviceId, layers).ofGroups.includes(target)) {
      const reason = 'Settings put this device in that group, so the group cannot set its groups';
      throw new HexlingError('invalid_request', `${reason}. Send them to the target that did, or to the device.`);
    }
    const config = store.configUnder(layers);
    if (config.broker) await credentialsOf({ ...config.mqtt, url: config.broker });

    const accepted = { ...earlier, [target]: receipt };
    const isRunning = actAlike(layers, store.running);
    if (actAlike(layers, good)) {
      await store.commit({ accepted, good: layers, trial: undefined });
      store.isOnTrial = false;
    } else if (isRunning && trial) {
      await store.commit({ accepted, trial: { ...trial, layers } });
    } else {
      await store.commit({
        accepted,
        trial: { before: trial?.before ?? abilitiesOf(agent), unfinishedRuns: 0, layers },
      });
      store.isOnTrial = false;
    }
    if (isRunning) {
      store.running = layers;
      if (config.log.level !== agent.config.log.level) agent.log.level = config.log.level;
      agent.config.log.level = config.log.level;
    } else restartSoon().catch(() => {});
    agent.emit({ type: 'config_accepted', target, version, message: `Took the settings ${version} of ${target}.` });
    report();
  }

  /** A newer message may have ended the trial meanwhile. */
  const whileOnTrial = (change: (trial: NonNullable<SettingsRecord['trial']>) => Promise<void>): Promise<void> =>
    changes.take(async () => {
      if (store.isOnTrial && store.record.trial) await change(store.record.trial);
      report();
    });

  if (store.loss) {
    const message = `${store.loss} The device's own configuration holds until the retained settings arrive.`;
    agent.emit({ type: 'config_record_lost', message }, 'error');
  }
  report();
  const inbox = new Inbox(agent, 'config', (message) => changes.take(() => admit(message)));
  const targets = targetsOf(store.own, deviceId, store.running).all;
  // What the device can do is known only once its models have had their turn.
  agent.subscribe('config', (message) => void agent.whenLoaded().then(() => inbox.receive(message)), {
    targets,
    staged: true,
  });

  if (!store.isOnTrial || !store.record.trial) return;
  watchProbation(agent, store.record.trial.before, {
    onProven: () => whileOnTrial((trial) => store.commit({ trial: { ...trial, isProven: true } })),
    onPassed: () =>
      whileOnTrial(async ({ layers }) => {
        await store.commit({ good: layers, trial: undefined });
        store.isOnTrial = false;
      }),
    onFailed: (problem) =>
      whileOnTrial(async () => {
        await store.revert(problem);
        agent.emit(
          { type: 'config_rolled_back', message: `Going back to the last good settings. ${problem.message}` },
          'error',
        );
        agent.relaunch(`its new settings failed. ${problem.message}`);
      }),
  });
  agent.onStop((exitStatus) =>
    whileOnTrial(async (trial) => {
      if (exitStatus !== 1) await store.commit({ trial: { ...trial, unfinishedRuns: trial.unfinishedRuns - 1 } });
    }),
  );
}
