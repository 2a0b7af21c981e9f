// The default model on real weights, fetched and converted once by the product itself, whose locks let test processes share it.
import { join } from 'node:path';
import { HexlingError } from '../../agent/errors.js';
import { DEFAULT_MODEL, resolveModel, resolveSource } from '../../agent/model/resolve.js';
import type { WeightType } from '../../agent/model/weight-types.js';
import { available, CACHE } from './requirements.js';

/** As `--state-dir`, this lets a command find the default model with no download, once `realModel()` has. */
export const REAL_MODEL_STATE_DIR = CACHE;

const options = { folder: join(REAL_MODEL_STATE_DIR, 'models'), patience: { attempts: 3 } };

async function unlessOffline(model: string, pending: Promise<string>): Promise<string | undefined> {
  try {
    return await pending;
  } catch (error) {
    if (!(error instanceof HexlingError) || !['download_failed', 'model_not_found'].includes(error.code)) throw error;
    available(false, `the model ${model}`, `run them where huggingface.co can be reached (${error.message})`);
    return undefined;
  }
}

/** The path of the GGUF file, or undefined when its tests must skip. BF16 and F32 hold the published weights exactly. */
export function realModel(quant: WeightType = 'Q8_0', model = DEFAULT_MODEL): Promise<string | undefined> {
  return unlessOffline(model, resolveModel(`${model}:${quant}`, options));
}

/** The folder with the published safetensors, config.json and tokenizer.json. */
export function realModelFolder(model = DEFAULT_MODEL): Promise<string | undefined> {
  return unlessOffline(
    model,
    resolveSource(model, options).then(({ path }) => path),
  );
}
