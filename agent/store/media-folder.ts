/** The media of unanswered requests, a file each. The journal holds only their hashes, so it stays small. */
import { readdir, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { writeFileAtomically } from './atomic-file.js';

/** What the journal holds of a request's media. */
export interface MediaOwner {
  readonly fingerprint: string;
  /** The SHA-256 of each. */
  readonly media?: readonly string[];
}

export class MediaFolder {
  constructor(private readonly folder: string) {}

  pathOf({ fingerprint }: MediaOwner, sha256: string): string {
    return join(this.folder, `${fingerprint}-${sha256}`);
  }

  /** Resolves when all are on disk. */
  async write(owner: MediaOwner, media: ReadonlyMap<string, Uint8Array>): Promise<void> {
    for (const [sha256, bytes] of media) await writeFileAtomically(this.pathOf(owner, sha256), bytes);
  }

  /** Never rejects: what stays is swept at the next start. */
  async remove(owner: MediaOwner): Promise<void> {
    await removeAll(this.pathsOf(owner));
  }

  /** Removes what a crash has left: everything but the media of `owners`. Never rejects. */
  async sweep(owners: readonly MediaOwner[]): Promise<void> {
    const kept = new Set(owners.flatMap((owner) => this.pathsOf(owner)));
    const names = await readdir(this.folder).catch(() => []);
    await removeAll(names.map((name) => join(this.folder, name)).filter((path) => !kept.has(path)));
  }

  private pathsOf(owner: MediaOwner): string[] {
    return (owner.media ?? []).map((sha256) => this.pathOf(owner, sha256));
  }
}

const removeAll = (paths: readonly string[]): Promise<unknown> => Promise.allSettled(paths.map((path) => rm(path)));
