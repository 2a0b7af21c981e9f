/** The two kinds of hash by which a source names a file's contents. */
import { createHash } from 'node:crypto';
import { open } from 'node:fs/promises';
import { basename } from 'node:path';
import { type JobOptions, report } from '../progress.js';

export interface Digest {
  /** `git-blob` is git's object id: the SHA-1 of a short header and the contents. */
  readonly algorithm: 'sha256' | 'git-blob';
  readonly hex: string;
}

const CHUNK_BYTES = 1 << 20;

/** Reads what is on the disk, so that it also catches what went wrong after the bytes arrived. */
export async function hashFile(
  path: string,
  algorithm: Digest['algorithm'],
  job: JobOptions = {},
  subject = basename(path),
): Promise<string> {
  const file = await open(path);
  try {
    const { size } = await file.stat();
    const hash = algorithm === 'sha256' ? createHash('sha256') : createHash('sha1').update(`blob ${size}\0`);
    const chunk = Buffer.allocUnsafe(CHUNK_BYTES);
    for (let done = 0; ; ) {
      job.signal?.throwIfAborted();
      const { bytesRead } = await file.read(chunk, 0, chunk.length, done);
      if (bytesRead === 0) return hash.digest('hex');
      hash.update(chunk.subarray(0, bytesRead));
      done += bytesRead;
      if (size > CHUNK_BYTES) report(job, 'verify', subject, done, size);
    }
  } finally {
    await file.close();
  }
}

/** Undefined for a file that is gone, or that the disk fails to read. */
export function sha256IfReadable(path: string, job: JobOptions = {}): Promise<string | undefined> {
  return hashFile(path, 'sha256', job).catch((error: NodeJS.ErrnoException) => {
    if (error.code === 'ENOENT' || error.code === 'EIO') return undefined;
    throw error;
  });
}
