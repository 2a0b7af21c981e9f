/** A note, written last, of the files that a finished pull left. With it a model is found and checked with no network. */
import { readdir, readFile, rm } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { z } from 'zod';
import { writeFileAtomically } from '../../store/atomic-file.js';
import { sizeOf } from '../disk.js';
import { type JobOptions, report } from '../progress.js';
import { hashFile, sha256IfReadable } from './digest.js';

const FORMAT = 1;
const SUFFIX = '.receipt.json';
/** Root may pull a model for the service. */
const READABLE = 0o644;

const schema = z.object({
  format: z.literal(FORMAT),
  /** What the caller is given: a file, or the folder of safetensors. Paths are relative to the repository's folder. */
  model: z.string(),
  /** Release 0.1.0 wrote no hashes. */
  files: z.array(z.object({ path: z.string(), size: z.number(), sha256: z.string().optional() })),
});

/** A receipt that cannot be read counts as none: the hub is asked again. */
function parseReceipt(path: string): Promise<z.infer<typeof schema> | undefined> {
  return readFile(path, 'utf8')
    .then((text) => schema.parse(JSON.parse(text)))
    .catch(() => undefined);
}

/** The model's path, if every file is still there. */
export async function readReceipt(folder: string, key: string): Promise<string | undefined> {
  const receipt = await parseReceipt(join(folder, key + SUFFIX));
  if (!receipt) return undefined;
  for (const { path, size } of receipt.files) if ((await sizeOf(join(folder, path))) !== size) return undefined;
  return join(folder, receipt.model);
}

/** A file without `sha256` is hashed here. */
export async function writeReceipt(
  folder: string,
  key: string,
  model: string,
  written: readonly { readonly path: string; readonly sha256?: string }[],
): Promise<string> {
  const files = [];
  for (const { path, sha256 } of written) {
    const file = join(folder, path);
    files.push({ path, size: await sizeOf(file), sha256: sha256 ?? (await hashFile(file, 'sha256')) });
  }
  await writeFileAtomically(join(folder, key + SUFFIX), JSON.stringify({ format: FORMAT, model, files }), READABLE);
  return join(folder, model);
}

/** The receipts beside a model that name it. Several keys may lead to one file. */
async function receiptsOf(modelPath: string) {
  const folder = dirname(modelPath);
  const names = (await readdir(folder).catch(() => [])).filter((name) => name.endsWith(SUFFIX));
  const receipts = [];
  for (const name of names) {
    const receipt = await parseReceipt(join(folder, name));
    const files = [receipt?.model, ...(receipt?.files ?? []).map(({ path }) => path)];
    if (receipt && files.includes(basename(modelPath))) receipts.push({ name, receipt });
  }
  return receipts;
}

/**
 * Checks a pulled model against its receipts, and deletes what is damaged, so that the next pull fetches it again.
 * True also for a model that has no receipt. `modelHash` spares reading `modelPath` again.
 */
export async function verifyPulled(modelPath: string, job: JobOptions = {}, modelHash?: string): Promise<boolean> {
  const folder = dirname(modelPath);
  const receipts = await receiptsOf(modelPath);
  const listed = receipts.flatMap(({ receipt }) => receipt.files);
  const hashes = new Map<string, string | undefined>();
  let isIntact = true;
  for (const path of new Set(listed.map((file) => file.path))) {
    const file = join(folder, path);
    // Missing files are the business of `readReceipt`.
    if ((await sizeOf(file)) === undefined) continue;
    const sha256 = (file === modelPath && modelHash) || (await sha256IfReadable(file, job));
    // A refresh renews only one of the receipts.
    const known = listed.flatMap((each) => (each.path === path ? (each.sha256 ?? []) : []));
    hashes.set(path, sha256);
    if (sha256 && (known.length === 0 || known.includes(sha256))) continue;
    isIntact = false;
    report(job, 'verify', basename(path), 0, 0, 'it is damaged, and is deleted');
    await rm(file, { force: true });
  }
  // A receipt without hashes gets them now, so that later damage shows.
  for (const { name, receipt } of isIntact ? receipts : []) {
    if (receipt.files.every(({ sha256 }) => sha256)) continue;
    const files = receipt.files.map((file) => ({ ...file, sha256: hashes.get(file.path) }));
    await writeFileAtomically(join(folder, name), JSON.stringify({ ...receipt, files }), READABLE).catch(() => {});
  }
  return isIntact;
}
