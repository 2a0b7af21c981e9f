/** The files that a push carries as one: a model, and after it a vision model's projector. */
import { stat } from 'node:fs/promises';
import { basename } from 'node:path';
import { HexlingError } from '../../errors.js';
import { readAppendedGguf } from '../../model/gguf/reader.js';
import { hashFile } from '../../model/hub/digest.js';
import { openModel } from '../../model/model.js';
import type { JobOptions } from '../../model/progress.js';
import { checkProjector, findProjector, openTower } from '../../model/vision/projector.js';
import type { SourcedFile } from '../../protocol/manifest.js';
import { sum } from '../../util/sum.js';
import type { SentFile } from './chunk-sender.js';

export type ModelPaths = Pick<SentFile, 'path' | 'mmprojPath'>;

/** Refuses here, once, what every device would download and then refuse. */
export async function filesOfModel(path: string, mmproj?: string | false): Promise<ModelPaths> {
  const { gguf } = await openModel(path);
  if (gguf.parts.length > 1) {
    throw new HexlingError('usage', `${path} is one of several parts. Make one file with \`hexling convert\`.`);
  }
  const appended = await readAppendedGguf(gguf);
  if (appended) {
    if (mmproj !== undefined) throw new HexlingError('usage', `${path} holds its projector already. Give no other.`);
    await openTower(gguf.metadata, appended);
    return { path };
  }
  if (mmproj === false) return { path };
  if (mmproj !== undefined) await checkProjector(path, mmproj);
  const faults: HexlingError[] = [];
  const mmprojPath = mmproj ?? (await findProjector(path, (error) => faults.push(error)));
  if (mmprojPath !== undefined || faults.length === 0) return { path, mmprojPath };
  throw new HexlingError(faults[0].code, `${faults[0].message}. With --no-mmproj it is sent for text alone.`);
}

export async function describeFiles(paths: ModelPaths, job: JobOptions): Promise<SentFile> {
  const all = [paths.path, paths.mmprojPath ?? []].flat();
  const size = sum(await Promise.all(all.map(async (path) => (await stat(path)).size)));
  return { ...paths, size, sha256: await hashFile(all, 'sha256', job) };
}

/** What a manifest says of a projector that is downloaded. By default it lies beside the model there too. */
export async function mmprojSource(mmprojPath: string, modelUrl: string, url?: string): Promise<SourcedFile['mmproj']> {
  const beside = new URL(encodeURIComponent(basename(mmprojPath)), modelUrl).href;
  return { size: (await stat(mmprojPath)).size, url: url ?? beside };
}
