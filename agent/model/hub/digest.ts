/** The two kinds of hash by which a source names a file's contents. */
import { createHash } from 'node:crypto';
import { open, stat } from 'node:fs/promises';
import { basename } from 'node:path';
import { sum } from '../../util/sum.js';
import { type JobOptions, report } from '../progress.js';

export interface Digest {
  /** `git-blob` is git's object id: the SHA-1 of a short header and the contents. */
  readonly algorithm: 'sha256' | 'git-blob';
  readonly hex: string;
}

const CHUNK_BYTES = 1 << 20;

/** Reads what is on the disk, so that it also catches what went wrong after the bytes arrived. Several count as one. */
export async function hashFile(
  path: string | readonly string[],
  algorithm: Digest['algorithm'],
  job: JobOptions = {},
  subject = basename([path].flat()[0]),
): Promise<string> {
  const paths = [path].flat();
  const size = sum(await Promise.all(paths.map(async (each) => (await stat(each)).size)));
  const hash = algorithm === 'sha256' ? createHash('sha256') : createHash('sha1').update(`blob ${size}\0`);
  const chunk = Buffer.allocUnsafe(CHUNK_BYTES);
  let done = 0;
  for (const each of paths) {
    const file = await open(each);
    try {
      for (;;) {
        job.signal?.throwIfAborted();
        const { bytesRead } = await file.read(chunk);
        if (bytesRead === 0) break;
        hash.update(chunk.subarray(0, bytesRead));
        done += bytesRead;
        if (size > CHUNK_BYTES) report(job, 'verify', subject, done, size);
      }
    } finally {
      await file.close();
    }
  }
  return hash.digest('hex');
}

/** Undefined for a file that is gone, or that the disk fails to read. */
export function sha256IfReadable(path: string, job: JobOptions = {}): Promise<string | undefined> {
  return hashFile(path, 'sha256', job).catch((error: NodeJS.ErrnoException) => {
    if (error.code === 'ENOENT' || error.code === 'EIO') return undefined;
    throw error;
  });
}
