/** Runs the calibration text through a source model and its 4-bit copy, both written to a scratch folder. */
import { mkdir, mkdtemp, readFile, rm } from 'node:fs/promises';
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import type { Backend } from '../../backend/backend.js';
import { HexlingError } from '../../errors.js';
import { fitsRows, isMatrix } from '../../model/convert/recipes.js';
import type { ModelSource } from '../../model/convert/source.js';
import { writeModel } from '../../model/convert/write-model.js';
import { sharesCache } from '../../model/layer.js';
import { type Model, openModel } from '../../model/model.js';
import type { JobOptions } from '../../model/progress.js';
import { loadTokenizer } from '../../model/tokenizer/tokenizer.js';
import type { WeightType } from '../../model/weight-types.js';
import { packagePath } from '../../util/package-path.js';
import { measureSensitivities, type Sensitivities } from './sensitivity.js';

export interface CalibrationOptions extends JobOptions {
  /** Text like that which the model will see; models/calibration.txt by default. */
  readonly calibrationText?: string;
  readonly threads?: number;
  /** What runs the measurements; the CPU back end by default. */
  readonly runner?: Backend;
}

export const COARSE_TYPE: WeightType = 'Q4_0';

const WINDOW = 128;
const MAX_WINDOWS = 32;
const MIN_TOKENS = 32;

function windowsOf(model: Model, text: string): Int32Array[] {
  const tokenizer = loadTokenizer(model.gguf.metadata, model.vocabSize);
  const lead = tokenizer.addsBos && tokenizer.special.bos !== undefined ? [tokenizer.special.bos] : [];
  const size = Math.min(WINDOW, model.context) - lead.length;
  const tokens = tokenizer.encodeParts([text], size * MAX_WINDOWS);
  if (tokens.length < MIN_TOKENS) {
    throw new HexlingError(
      'usage',
      `the calibration text has ${tokens.length} tokens; give one of at least ${MIN_TOKENS}`,
    );
  }
  const count = Math.min(MAX_WINDOWS, Math.ceil(tokens.length / size));
  return Array.from({ length: count }, (_, i) => Int32Array.from([...lead, ...tokens.slice(i * size, (i + 1) * size)]));
}

/** Scratch files go in `folder` and not the system's temporary one, which on a board is often memory. */
export async function calibrate(
  source: ModelSource,
  folder: string,
  options: CalibrationOptions,
): Promise<Sensitivities> {
  const text = options.calibrationText ?? (await readFile(packagePath('models/calibration.txt'), 'utf8'));
  const backend = options.runner ?? new (await import('../../backend/cpu/cpu-backend.js')).CpuBackend();
  await mkdir(folder, { recursive: true });
  const scratch = await mkdtemp(join(folder, 'hexling-calibration-'));
  const copy = async (name: string, matrixType?: WeightType): Promise<Model> => {
    const types = source.tensors.map((tensor) => {
      const type = matrixType && fitsRows(matrixType, tensor) ? matrixType : tensor.type;
      return [tensor.name, isMatrix(tensor) ? type : 'F32'] as const;
    });
    await writeModel(source, new Map(types), join(scratch, name), options);
    return openModel(join(scratch, name));
  };
  try {
    const exact = await copy('exact-copy.gguf');
    if (exact.task !== 'chat') {
      throw new HexlingError(
        'unsupported_model',
        `only a chat model can be fitted to a size; give ${exact.name} a type`,
      );
    }
    if (exact.layers.some((layer) => layer.sideOutput || sharesCache(layer))) {
      const reason = `the layers of ${exact.name} share caches or inputs, so they cannot be measured one at a time`;
      throw new HexlingError('unsupported_model', `${reason}; give it a type with --quant`);
    }
    const windows = windowsOf(exact, text);
    const coarse = await copy('coarse-copy.gguf', COARSE_TYPE);
    const threads = options.threads ?? availableParallelism();
    // With int8 activations, their own noise would drown that of a single tensor.
    await backend.open({ context: WINDOW, slots: 1, maxRows: WINDOW, maxOutputs: WINDOW, threads, activations: 'f32' });
    return await measureSensitivities(backend, exact, coarse, windows, options);
  } finally {
    await backend.close();
    await rm(scratch, { recursive: true, force: true });
  }
}
