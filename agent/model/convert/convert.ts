/** Converts a folder of safetensors, or requantizes a GGUF file. */
import { stat } from 'node:fs/promises';
import { basename, dirname, resolve } from 'node:path';
import { HexlingError } from '../../errors.js';
import { explainDiskError, isFolder } from '../disk.js';
import type { JobOptions } from '../progress.js';
import type { WeightType } from '../weight-types.js';
import { convertProjector, type WrittenProjector } from './projector.js';
import { uniformTypes } from './recipes.js';
import { safetensorsSource } from './safetensors-source.js';
import { ggufSource, type ModelSource } from './source.js';
import { whisperBinSource } from './whisper-bin.js';
import { type TensorTypes, writeModel } from './write-model.js';

export interface Converted extends Pick<ModelSource, 'leftOut'> {
  readonly bytes: number;
  readonly types: TensorTypes;
  /** Of a vision model. */
  readonly projector?: WrittenProjector;
}

export interface ConvertOptions extends JobOptions {
  /** For a model from safetensors; its folder's name by default. */
  readonly name?: string;
}

/** `path` is a GGUF file, one of whisper.cpp, a folder of safetensors, or one of those in its folder. */
export async function openSource(path: string, name?: string): Promise<ModelSource> {
  const folder = resolve(/\.safetensors$/i.test(path) ? dirname(path) : path);
  try {
    const source = (await isFolder(folder))
      ? await safetensorsSource(folder, name ?? basename(folder))
      : ((await whisperBinSource(path)) ?? (await ggufSource(path)));
    if (source.tensors.length > 0) return source;
    throw new HexlingError('invalid_model', `${path} holds no weights; name a whole model`);
  } catch (error) {
    throw explainDiskError(error, path);
  }
}

/** Quantizing loses precision for good, so the result never replaces what it was made from. */
export async function checkOutput(path: string, out: string): Promise<void> {
  const [source, target] = await Promise.all([path, out].map((each) => stat(each).catch(() => undefined)));
  if (/(^|\/)$/.test(out) || (target && !target.isFile()))
    throw new HexlingError('usage', `"${out}" is not a regular file; give the new file's name`);
  if (/\.safetensors$/i.test(out) || (source && target && source.dev === target.dev && source.ino === target.ino)) {
    throw new HexlingError('usage', `${out} could replace the source; give the new .gguf file another name`);
  }
}

export async function convertModel(
  path: string,
  out: string,
  quant: WeightType,
  options: ConvertOptions = {},
): Promise<Converted> {
  await checkOutput(path, out);
  const source = await openSource(path, options.name);
  const types = uniformTypes(source.tensors, quant);
  // First, so that the model is never there without it.
  const projector = await convertProjector(path, out, quant, options);
  return { types, projector, leftOut: source.leftOut, bytes: await writeModel(source, types, out, options) };
}
