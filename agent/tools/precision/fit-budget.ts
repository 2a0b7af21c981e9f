/** Writes the best file of at most a given size: each tensor's type and rounding follow from measured error. */
import { dirname, resolve } from 'node:path';
import { HexlingError } from '../../errors.js';
import { type Converted, type ConvertOptions, checkOutput, openSource } from '../../model/convert/convert.js';
import { fitsRows, isMatrix } from '../../model/convert/recipes.js';
import type { SourceTensor } from '../../model/convert/source.js';
import { modelBytes, writeModel } from '../../model/convert/write-model.js';
import { explainDiskError } from '../../model/disk.js';
import { alignUp, DEFAULT_ALIGNMENT, valueCount } from '../../model/gguf/format.js';
import { isQuantized, storedBytes, WEIGHT_TYPE_NAMES, type WeightType } from '../../model/weight-types.js';
import { allocate, type Choice } from './allocate.js';
import { type CalibrationOptions, COARSE_TYPE, calibrate } from './calibrate.js';
import { dampened, roundingError, sampleRows } from './rounding-error.js';

export interface BudgetOptions extends ConvertOptions, CalibrationOptions {
  /** The types that matrices may have, such as those of one back end. */
  readonly weightTypes?: readonly WeightType[];
}

export interface Fitted extends Converted {
  /** A sum over tensors, on the calibration text. It ranks plans; only `perplexity --against` measures quality. */
  readonly estimatedKlDivergence: number;
}

interface TypeChoice extends Choice {
  readonly type: WeightType;
}

function bytesAs(type: WeightType, { shape }: SourceTensor): number {
  return alignUp(storedBytes(type, valueCount(shape)), DEFAULT_ALIGNMENT);
}

/** Smallest first. Nothing is larger than the source's own type, which is exact. */
function candidates(tensor: SourceTensor, allowed: readonly WeightType[]): WeightType[] {
  if (!isMatrix(tensor)) return ['F32'];
  const fitting = allowed
    .filter((type) => fitsRows(type, tensor))
    .sort((a, b) => bytesAs(a, tensor) - bytesAs(b, tensor));
  if (fitting.length === 0) {
    throw new HexlingError(
      'unsupported_model',
      `${tensor.name} has rows of ${tensor.shape[0]} values, which none of ${allowed.join(', ')} can store; leave out --backend`,
    );
  }
  const limit = fitting.includes(tensor.type) ? bytesAs(tensor.type, tensor) : Infinity;
  return fitting.filter((type) => bytesAs(type, tensor) <= limit);
}

async function priced(tensor: SourceTensor, types: WeightType[], importance: Float32Array, divergence: number) {
  const rows = types.length > 1 || isQuantized(types[0]) ? await sampleRows(tensor) : undefined;
  const coarse = rows && fitsRows(COARSE_TYPE, tensor) ? roundingError(COARSE_TYPE, rows, importance, false) : 0;
  return types.map((type): TypeChoice => {
    const share = rows && coarse > 0 && type !== tensor.type ? roundingError(type, rows, importance, true) / coarse : 0;
    return { type, bytes: bytesAs(type, tensor), cost: divergence * share };
  });
}

export async function fitToBudget(
  path: string,
  out: string,
  budgetBytes: number,
  options: BudgetOptions = {},
): Promise<Fitted> {
  await checkOutput(path, out);
  const source = await openSource(path, options.name);
  const { tensors } = source;
  const typesOf = (list: readonly WeightType[]) => new Map(list.map((type, index) => [tensors[index].name, type]));
  const possible = tensors.map((tensor) => candidates(tensor, options.weightTypes ?? WEIGHT_TYPE_NAMES));
  const smallest = modelBytes(source, typesOf(possible.map(([type]) => type)));
  if (smallest > budgetBytes) {
    const enough = Math.ceil(smallest / 1e4) / 100;
    throw new HexlingError(
      'usage',
      `the model does not fit in ${budgetBytes / 1e6} MB; the smallest budget that fits is --budget-mb ${enough}`,
    );
  }

  const measured = await calibrate(source, dirname(resolve(out)), options).catch((error) =>
    Promise.reject(explainDiskError(error, out)),
  );
  // For a tensor that the main pass never reads, as those of the MTP block.
  const typical = [...measured.divergence.values()].sort((a, b) => a - b)[measured.divergence.size >> 1];
  const importance = new Map<string, Float32Array>();
  const lists: TypeChoice[][] = [];
  for (const [index, tensor] of tensors.entries()) {
    options.signal?.throwIfAborted();
    const weights = dampened(measured.importance.get(tensor.name) ?? new Float32Array(tensor.shape[0]));
    importance.set(tensor.name, weights);
    lists.push(await priced(tensor, possible[index], weights, measured.divergence.get(tensor.name) ?? typical));
  }
  const chosen = allocate(lists, budgetBytes - smallest);
  const types = typesOf(chosen.map(({ type }) => type));
  const bytes = await writeModel(source, types, out, { ...options, importance });
  const estimatedKlDivergence = chosen.reduce(
    (sum, { cost }, index) => sum + (measured.divergence.has(tensors[index].name) ? cost : 0),
    0,
  );
  return { types, bytes, leftOut: source.leftOut, estimatedKlDivergence };
}
