/** The sampling settings in a model's file, which stand in for those that a request leaves out. */
import type { Metadata } from '../model/gguf/metadata.js';
import { SAMPLING_KEYS, SAMPLING_PREFIX, SUPPRESSED_KEY } from '../model/sampling-keys.js';
import { isWithin, MOST_BIAS, RANGES } from './request.js';
import type { SamplingOptions } from './types.js';

/** Samplers that we lack. Each is off at 0. */
const MISSING_SAMPLERS = ['mirostat', 'xtc_probability'];
/** What a 32-bit float keeps, so that 0.95 in a file is the 0.95 of a request. */
const DIGITS = 6;

/** A setting that cannot be used is passed over with a warning, since the model answers without it. */
export function readModelSampling(metadata: Metadata, warn: (message: string) => void): SamplingOptions {
  const sampling: Record<string, number> = {};
  for (const [option, { gguf }] of Object.entries(SAMPLING_KEYS)) {
    const found = metadata.get(SAMPLING_PREFIX + gguf);
    if (!found) continue;
    const written = Number(Number(found.value).toPrecision(DIGITS));
    const value = option === 'topK' ? Math.max(0, written) : written;
    if (isWithin(value, RANGES[option as keyof typeof SAMPLING_KEYS])) sampling[option] = value;
    else warn(`${metadata.path}: ${SAMPLING_PREFIX}${gguf} is out of range, so the usual default applies`);
  }
  for (const name of MISSING_SAMPLERS) {
    if (!metadata.get(SAMPLING_PREFIX + name)?.value) continue;
    warn(`${metadata.path}: ${SAMPLING_PREFIX}${name} asks for a sampler that is not supported, and is not applied`);
  }
  const logitBias = new Map(Array.from(metadata.numbers(SUPPRESSED_KEY, []), (id) => [id, -MOST_BIAS]));
  return { ...sampling, ...(logitBias.size > 0 && { logitBias }) };
}
