/** File-system questions that downloads and conversions share. */
import { mkdir, realpath, stat, statfs } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { HexlingError } from '../errors.js';
import { tryLock } from '../util/lock.js';
import { formatBytes, type JobOptions, report } from './progress.js';

/** Left free for the other programs on a board, and for our own journal. */
const RESERVE_BYTES = 32e6;
const LOCK_POLL_MS = 200;

/** A file's size, or undefined when there is no such file. */
export async function sizeOf(path: string): Promise<number | undefined> {
  const stats = await stat(path).catch(() => undefined);
  return stats?.isFile() ? stats.size : undefined;
}

export async function isFolder(path: string): Promise<boolean> {
  return (await stat(path).catch(() => undefined))?.isDirectory() ?? false;
}

/** What may still be written to a folder. Negative once the reserve has been touched. */
export async function roomIn(folder: string): Promise<number> {
  const { bavail, bsize } = await statfs(folder);
  return bavail * bsize - RESERVE_BYTES;
}

export async function requireSpace(folder: string, bytes: number, purpose: string): Promise<void> {
  const room = await roomIn(folder);
  if (bytes <= 0 || bytes <= room) return;
  const free = room + RESERVE_BYTES;
  throw new HexlingError(
    'io_failed',
    `${purpose} needs ${formatBytes(bytes + RESERVE_BYTES)} in ${folder}, which has ${formatBytes(free)} free; make room or choose another folder`,
  );
}

/** Turns a failed file-system call into one clear line, and lets every other error pass. */
export function explainDiskError(error: unknown, place: string): unknown {
  if (!(error instanceof Error) || !('syscall' in error)) return error;
  const { code } = error as NodeJS.ErrnoException;
  const remedy =
    code === 'ENOSPC' || code === 'EDQUOT' ? 'the disk is full, so make room' : 'check the path and its permissions';
  return new HexlingError('io_failed', `cannot use ${place} (${error.message}); ${remedy}`, { cause: error });
}

/** Runs `work` once no other caller works on `path`, whose folder is created. Disk errors come explained. */
export async function withLock<T>(path: string, options: JobOptions, work: () => Promise<T>): Promise<T> {
  try {
    await mkdir(dirname(path), { recursive: true });
    const realPath = join(await realpath(dirname(path)), basename(path));
    for (let tries = 0; ; tries++) {
      const unlock = await tryLock(realPath);
      if (unlock) return await work().finally(unlock);
      if (tries === 0) report(options, 'wait', basename(path), 0, 0, 'another process is fetching it');
      await sleep(LOCK_POLL_MS, undefined, { signal: options.signal });
    }
  } catch (error) {
    throw explainDiskError(error, path);
  }
}
