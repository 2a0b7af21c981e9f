/**
 * The installed package starts a delivered release as its child, with no more rights than its own, and stays to watch it.
 * So the service's unit never changes, and a release that hangs or cannot even start is still left behind.
 */
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { commandOf } from '../../protocol/release-tree.js';
import { lockFolder } from '../../store/folder-lock.js';
import { type Delivered, RELEASE_RECORD, ReleaseStore } from '../../store/release-record.js';
import { stateFolder, statePath } from '../../store/state-folder.js';
import { defaultDeviceId } from '../config/device-id.js';
import type { Config } from '../config/schema.js';
import { readRootKey } from '../trust/chain.js';
import { LAUNCHED_VARIABLE, RELAUNCH_STATUS } from './contract.js';
import { chooseRelease } from './switch.js';

/** A release that works gives its own verdict first, which has the cause. */
const LATE_MS = 3000;
const CLOSING_MS = 5000;

const warn = (msg: string): void => {
  process.stderr.write(`${JSON.stringify({ level: 'warn', time: new Date().toISOString(), msg })}\n`);
};

async function whileLocked<T>(store: ReleaseStore, work: () => Promise<T>): Promise<T> {
  const unlock = await lockFolder(store.deviceFolder);
  return store.load().then(work).finally(unlock);
}

async function run(store: ReleaseStore, release: Delivered, config: Config): Promise<number> {
  const isOnTrial = store.record.trial !== undefined;
  // The child is the one to ping systemd's watchdog. In a group of its own, it gets a terminal's Ctrl-C once, from us.
  const env = { ...process.env, WATCHDOG_PID: undefined, [LAUNCHED_VARIABLE]: release.sha256 };
  const child = spawn(...commandOf(store.pathOf(release), process.argv.slice(2)), {
    env,
    stdio: ['pipe', 'inherit', 'inherit'],
    detached: true,
  });
  let isStopping = false;
  const forward = (signal: NodeJS.Signals): void => {
    isStopping ||= signal !== 'SIGHUP';
    child.kill(signal);
  };
  const signals = ['SIGTERM', 'SIGINT', 'SIGHUP'] as const;
  for (const signal of signals) process.on(signal, forward);

  const ended = new AbortController();
  const seconds = config.updates.probation_seconds;
  let isLate = false;
  const endIfUnproven = async (): Promise<void> => {
    await sleep(1000 * seconds + LATE_MS, undefined, ended);
    await store.load();
    if (!store.record.trial || store.record.trial.isProven) return;
    isLate = true;
    child.kill('SIGTERM');
    await sleep(1000 * config.prompts.drain_seconds + CLOSING_MS, undefined, ended);
    child.kill('SIGKILL');
  };
  if (isOnTrial) endIfUnproven().catch(() => {});

  const [status] = await once(child, 'exit')
    .catch((error: Error) => void warn(error.message))
    .then((end) => end ?? [1]);
  ended.abort();
  for (const signal of signals) process.off(signal, forward);
  if (isLate) {
    await whileLocked(store, async () => {
      const { trial } = store.record;
      const error = { code: 'timeout', message: `Within ${seconds} s of its start, it did not show that it works.` };
      if (trial) await store.commit({ trial: { ...trial, error: trial.error ?? error } });
    });
  }
  const isUnproven = isOnTrial && (await store.load().then(() => store.record.trial !== undefined));
  return !isStopping && isUnproven ? RELAUNCH_STATUS : ((status as number | null) ?? 1);
}

/** Resolves with the exit status of the delivered release, or at once with undefined if this package is to serve. */
export async function launchDelivered(config: Config): Promise<number | undefined> {
  const folder = statePath(stateFolder(config.state_dir), 'devices', config.device_id ?? (await defaultDeviceId()));
  if (process.env[LAUNCHED_VARIABLE] || !existsSync(join(folder, RELEASE_RECORD))) return undefined;
  const store = new ReleaseStore(folder);
  const root = await readRootKey(config.root_key_file);
  const release = await whileLocked(store, () => chooseRelease(store, root, warn));
  return release && run(store, release, config);
}
