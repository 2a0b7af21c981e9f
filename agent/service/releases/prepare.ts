/** Makes a release ready to be switched to: fetched, unpacked, verified, and seen to start on this board. */
import { execFile } from 'node:child_process';
import { rename, rm } from 'node:fs/promises';
import { dirname } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import { HexlingError, messageOf } from '../../errors.js';
import { explainDiskError, requireSpace } from '../../model/disk.js';
import type { AgentRelease } from '../../protocol/release.js';
import { commandOf, suitsThisMachine, unpackRelease } from '../../protocol/release-tree.js';
import type { ReleaseStore } from '../../store/release-record.js';
import type { Agent } from '../agent.js';
import { type TransferOptions, transfer } from '../updates/transfer.js';
import { hasTree } from './proof.js';

const remove = (path: string): Promise<void> => rm(path, { recursive: true, force: true });
const unfit = (reason: string): HexlingError => new HexlingError('invalid_request', `The release ${reason}.`);

async function unpack(store: ReleaseStore, release: AgentRelease): Promise<void> {
  const [archive, unpacking, folder] = (['.tar.gz', '.unpacking', ''] as const).map((each) =>
    store.pathOf(release, each),
  );
  try {
    await Promise.all([remove(unpacking), remove(folder)]);
    await requireSpace(dirname(folder), release.unpacked_size, `Release ${release.name}`);
    await unpackRelease(archive, unpacking);
    if (!(await hasTree(unpacking, release))) throw unfit('does not unpack to the files that were signed');
    // Nothing is flushed: every start checks the files, and a power cut only has them fetched again.
    await rename(unpacking, folder);
    await remove(archive);
  } catch (error) {
    await remove(unpacking);
    throw explainDiskError(error, unpacking);
  }
}

export async function prepare(
  agent: Agent,
  store: ReleaseStore,
  release: AgentRelease,
  options: TransferOptions,
): Promise<void> {
  const { signal } = options;
  const { stagger_seconds, trial_seconds } = agent.config.updates;
  const folder = store.pathOf(release);
  await store.prune(release.sha256);
  await sleep(1000 * stagger_seconds * Math.random(), undefined, { signal });
  if (!(await hasTree(folder, release))) {
    await transfer(agent, release, store.pathOf(release, '.tar.gz'), options);
    await unpack(store, release);
  }
  if (!suitsThisMachine(folder)) throw unfit(`has no plugins for this ${process.arch} machine`);
  const timeout = Math.ceil(1000 * trial_seconds);
  await promisify(execFile)(...commandOf(folder, ['--version']), { signal, timeout }).catch((error) => {
    signal.throwIfAborted();
    const cause =
      String(error.stderr)
        .trim()
        .split('\n')
        .find((line) => /error/i.test(line)) ?? messageOf(error);
    throw unfit(
      `does not start here (${cause.slice(0, 300)}). It needs its own processor, and a folder without noexec`,
    );
  });
}
