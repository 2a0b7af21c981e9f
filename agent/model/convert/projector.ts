/** Writes a vision model's second file beside the first. */
import { basename, dirname, resolve } from 'node:path';
import { explainDiskError, isFolder } from '../disk.js';
import type { TensorShape } from '../gguf/format.js';
import { type GgufFile, readAppendedGguf, readGguf } from '../gguf/reader.js';
import type { JobOptions } from '../progress.js';
import { readSafetensorsFolder } from '../safetensors/reader.js';
import { findProjector, projectorPathOf } from '../vision/projector.js';
import { isQuantized, type WeightType } from '../weight-types.js';
import { fitsRows, isMatrix } from './recipes.js';
import { safetensorsSource } from './safetensors-source.js';
import { type ModelSource, readRows } from './source.js';
import { planTowerFolder, TOWER_TENSORS } from './tower-folder.js';
import { whisperBinSource } from './whisper-bin.js';
import { writeModel } from './write-model.js';

export interface WrittenProjector {
  readonly path: string;
  readonly bytes: number;
}

/** A tower is limited by arithmetic and not by reading its weights, so fewer bits than 8 would cost much and save little. */
function typeOf(tensor: TensorShape, quant: WeightType): WeightType {
  // llama.cpp convolves only with these two types.
  if (tensor.shape.length === 4) return isQuantized(quant) || quant === 'F16' ? 'F16' : 'F32';
  if (!isMatrix(tensor)) return 'F32';
  if (!isQuantized(quant)) return quant;
  return fitsRows('Q8_0', tensor) ? 'Q8_0' : 'F16';
}

async function fromFolder(folder: string, name: string): Promise<ModelSource | undefined> {
  const plan = await planTowerFolder(folder);
  // A fine-tune for text often drops the tower and keeps its configuration.
  const isStored =
    plan && [...(await readSafetensorsFolder(folder)).keys()].some((key) => TOWER_TENSORS.test(plan.nameOf(key)));
  return isStored ? safetensorsSource(folder, name, plan) : undefined;
}

async function fromGguf(model: GgufFile): Promise<ModelSource | undefined> {
  const beside = await findProjector(model.path);
  const found = (await readAppendedGguf(model)) ?? (beside === undefined ? undefined : await readGguf(beside));
  if (!found) return undefined;
  const metadata = new Map([...found.metadata].filter(([key]) => key !== 'general.alignment'));
  return {
    metadata,
    tensors: [...found.tensors.values()].map((tensor) => ({ ...tensor, stored: () => readRows(tensor) })),
  };
}

/** `path` is what the model at `out` is made from. Undefined if that has no tower. */
export async function convertProjector(
  path: string,
  out: string,
  quant: WeightType,
  options: JobOptions & { readonly name?: string },
): Promise<WrittenProjector | undefined> {
  const place = resolve(/\.safetensors$/i.test(path) ? dirname(path) : path);
  const open = async (): Promise<ModelSource | undefined> => {
    if (await isFolder(place)) return fromFolder(place, options.name ?? basename(place));
    return (await whisperBinSource(place)) ? undefined : fromGguf(await readGguf(place));
  };
  const source = await open().catch((error: unknown) => Promise.reject(explainDiskError(error, path)));
  if (!source) return undefined;
  const types = new Map(source.tensors.map((tensor) => [tensor.name, typeOf(tensor, quant)]));
  const target = projectorPathOf(out);
  return { path: target, bytes: await writeModel(source, types, target, options) };
}
