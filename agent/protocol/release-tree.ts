/** A release of the agent as files: unpacking its archive, and the one hash that covers them all. */
import { createHash } from 'node:crypto';
import { existsSync } from 'node:fs';
import { lstat, mkdir, readdir, readFile, readlink } from 'node:fs/promises';
import { join } from 'node:path';
import { valid } from 'semver';
import { z } from 'zod';
import { HexlingError, messageOf } from '../errors.js';
import { hashFile } from '../model/hub/digest.js';

const MAIN = 'dist/agent/cli/main.js';
const OWN_NODE = 'runtime/node';

const packageSchema = z.object({ name: z.literal('hexling'), version: z.string().refine(valid) });

/** Resolves with the release's version. */
export async function unpackRelease(archive: string, folder: string): Promise<string> {
  const { extract } = await import('tar');
  await mkdir(folder, { recursive: true });
  try {
    await extract({ file: archive, cwd: folder, strip: 1, strict: true, preserveOwner: false });
    const { version } = packageSchema.parse(JSON.parse(await readFile(join(folder, 'package.json'), 'utf8')));
    if (existsSync(join(folder, MAIN)) && existsSync(join(folder, 'node_modules'))) return version;
    throw new Error('it lacks the program or its dependencies');
  } catch (error) {
    if (['ENOSPC', 'EDQUOT', 'EROFS', 'EIO'].includes((error as NodeJS.ErrnoException).code ?? '')) throw error;
    const cause = error instanceof z.ZodError ? "its package.json is not Hexling's" : messageOf(error);
    const remedy = 'Build one with `npm run package -- archive`, or `update-arm64`.';
    throw new HexlingError('invalid_request', `${archive} is no release archive (${cause}). ${remedy}`);
  }
}

/** Of every name, every file's bytes and whether it may be run, and every link's target. */
export async function measureTree(folder: string): Promise<{ tree: string; size: number }> {
  const hash = createHash('sha256');
  let size = 0;
  async function add(path: string): Promise<void> {
    const full = join(folder, path);
    const stats = await lstat(full);
    size += stats.isFile() ? stats.size : 0;
    if (stats.isDirectory()) for (const name of (await readdir(full)).sort()) await add(join(path, name));
    else if (stats.isFile())
      hash.update(JSON.stringify([path, (stats.mode & 0o100) !== 0, await hashFile(full, 'sha256')]));
    else hash.update(JSON.stringify([path, await readlink(full)]));
  }
  await add('.');
  return { tree: hash.digest('hex'), size };
}

/** Without a Node of its own, a release runs on this one, so only its plugins show which processor it is for. */
export function suitsThisMachine(folder: string): boolean {
  return existsSync(join(folder, OWN_NODE)) || existsSync(join(folder, `dist/plugins-${process.arch}`));
}

export function commandOf(folder: string, args: readonly string[]): [program: string, args: string[]] {
  const own = join(folder, OWN_NODE);
  return [existsSync(own) ? own : (process.env.HEXLING_NODE ?? process.execPath), [join(folder, MAIN), ...args]];
}
