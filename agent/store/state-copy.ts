/** A copy of a device's records from before a new release ran, since that may write formats that the old one cannot read. */
import { open, readdir, readFile, rename, rm } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { syncFolder, writeFileAtomically } from './atomic-file.js';
import { RELEASE_RECORD } from './release-record.js';
import { SetAside } from './set-aside.js';

const HEAD_BYTES = 64;

const isRecord = (name: string): boolean => /\.jsonl?$/.test(name) && name !== RELEASE_RECORD;

/** Every record names it at its very start. */
async function formatOf(path: string): Promise<string | undefined> {
  const file = await open(path).catch(() => undefined);
  const head = await file?.read(Buffer.alloc(HEAD_BYTES), 0, HEAD_BYTES, 0).finally(() => file.close());
  return /"format":(\d+)/.exec(head?.buffer.toString('latin1') ?? '')?.[1];
}

export async function copyState(folder: string, copy: string): Promise<void> {
  const unfinished = `${copy}.unfinished`;
  for (const each of [copy, unfinished]) await rm(each, { recursive: true, force: true });
  const names = (await readdir(folder)).filter(isRecord);
  for (const name of names) await writeFileAtomically(join(unfinished, name), await readFile(join(folder, name)));
  if (names.length === 0) return;
  await rename(unfinished, copy);
  await syncFolder(dirname(copy));
}

/**
 * A record that has kept its format stays, with all that was added since. Any other is set aside, where the versions in
 * it still count against replays, and its copy takes its place. If this is cut short, the next call ends it.
 */
export async function restoreState(folder: string, copy: string): Promise<void> {
  for (const name of (await readdir(copy).catch(() => [])).filter(isRecord)) {
    const [path, saved] = [join(folder, name), join(copy, name)];
    if ((await formatOf(path)) === (await formatOf(saved))) continue;
    const bytes = await readFile(saved);
    const aside = new SetAside(path);
    await aside.begin('It stays');
    await aside.finish();
    await writeFileAtomically(path, bytes);
  }
}
