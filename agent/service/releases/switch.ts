/**
 * Before each start, while no agent runs: switches to the release that is waiting, or back from one that has failed.
 * Each step can be done twice, and one write of the record ends it, so a power cut at any moment leaves a release that runs.
 */
import { rm } from 'node:fs/promises';
import { gte } from 'semver';
import { messageOf } from '../../errors.js';
import { type Problem, problemOf } from '../../protocol/problem.js';
import type { Key } from '../../protocol/signing/keys.js';
import { CRASHED, MOST_UNFINISHED_RUNS } from '../../store/probation.js';
import type { Delivered, ReleaseStore } from '../../store/release-record.js';
import { copyState, restoreState } from '../../store/state-copy.js';
import { buildInfo } from '../../util/build-info.js';
import { packageVersion } from '../../util/package-version.js';
import { verifyDelivered } from './proof.js';

/** More than a model gets, so that a model that kills the agent is left first. */
const MOST_FAILED_STARTS = 10;

type Warn = (message: string) => void;

const installedBuild = (): string => `${packageVersion()} ${buildInfo().commit}`;

/** `givenUp`: its message is not followed again. Otherwise it is fetched anew. */
function blame({ record }: ReleaseStore, release: Delivered, error: Problem, givenUp?: 'rolled_back' | 'failed'): void {
  for (const wish of Object.values(record.wishes)) {
    if (wish.release?.sha256 === release.sha256) Object.assign(wish, { error, givenUp, tries: wish.tries + 1 });
  }
}

async function goBack(store: ReleaseStore, active: Delivered, warn: Warn): Promise<void> {
  const tell = (error: unknown): void => warn(messageOf(error));
  await restoreState(store.deviceFolder, store.pathOf(active, '.state')).catch(tell);
  // Also on a full disk: the next start then comes to the same end.
  Object.assign(store.record, {
    active: store.record.previous,
    previous: undefined,
    trial: undefined,
    failedStarts: 0,
  });
  await store.save().catch(tell);
}

async function switchToNext(store: ReleaseStore): Promise<void> {
  const { active, previous, next, trial } = store.record;
  if (!next) return;
  const { release, before } = next;
  // A release that is still on probation is nothing to fall back on.
  const leavesActive = trial || !release || release.sha256 === previous?.sha256;
  if (active && leavesActive) await restoreState(store.deviceFolder, store.pathOf(active, '.state'));
  if (release) await copyState(store.deviceFolder, store.pathOf(release, '.state'));
  const fallback = trial ? previous : active;
  await store.commit({
    active: release,
    previous: release && fallback?.sha256 !== release.sha256 ? fallback : undefined,
    next: undefined,
    trial: release && { before, unfinishedRuns: 0 },
    failedStarts: 0,
    installed: installedBuild(),
  });
}

/** Resolves with the release to start, verified, or with undefined for the installed package. */
export async function chooseRelease(
  store: ReleaseStore,
  root: Key | undefined,
  warn: Warn,
): Promise<Delivered | undefined> {
  const { active: last, trial, next, installed, failedStarts = 0 } = store.record;
  if (last && installed !== installedBuild() && gte(packageVersion(), last.name)) {
    blame(
      store,
      last,
      { code: 'usage', message: `Version ${packageVersion()} was installed by hand since.` },
      'failed',
    );
    Object.assign(store.record, { active: undefined, previous: undefined, trial: undefined });
    await store.save().catch((error: unknown) => warn(messageOf(error)));
  } else if (last && trial && (trial.error || trial.unfinishedRuns >= MOST_UNFINISHED_RUNS)) {
    const error = trial.error ?? CRASHED;
    warn(`Going back from release ${last.name}. ${error.message}`);
    blame(store, last, error, 'rolled_back');
    await goBack(store, last, warn);
  } else if (last && failedStarts >= MOST_FAILED_STARTS) {
    // It has worked, so the fault may lie elsewhere, and it gets further tries.
    const message = `Release ${last.name} died at ${failedStarts} starts in a row.`;
    warn(message);
    blame(store, last, { ...CRASHED, message });
    await goBack(store, last, warn);
  }
  await switchToNext(store).catch(async (error: unknown) => {
    warn(`Cannot switch releases: ${messageOf(error)}`);
    if (next?.release) blame(store, next.release, problemOf(error));
    await store.commit({ next: undefined }).catch(() => {});
  });

  for (let active = store.record.active; active; active = store.record.active) {
    try {
      await verifyDelivered(store, active, root);
      const { trial } = store.record;
      // A release whose starts cannot be counted could crash forever.
      if (trial) await store.commit({ trial: { ...trial, unfinishedRuns: trial.unfinishedRuns + 1, isProven: false } });
      else await store.commit({ failedStarts: (store.record.failedStarts ?? 0) + 1 }).catch(() => {});
      return active;
    } catch (error) {
      warn(`Release ${active.name} is not started. ${messageOf(error)}`);
      blame(store, active, problemOf(error));
      await goBack(store, active, warn);
      await rm(store.pathOf(active), { recursive: true, force: true }).catch(() => {});
    }
  }
  return undefined;
}
