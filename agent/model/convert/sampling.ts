/** A folder's recommended sampling settings, as GGUF keys. */
import { join } from 'node:path';
import { z } from 'zod';
import { type GgufValue, ggufValue } from '../gguf/metadata.js';
import { readJson } from '../safetensors/json.js';
import { SAMPLING_KEYS, SAMPLING_PREFIX, SUPPRESSED_KEY } from '../sampling-keys.js';

const { temperature, topK, topP, minP, repeatLastN } = SAMPLING_KEYS;
/** transformers reads these only when it samples, so beside `do_sample: false` they are leftovers. */
const OF_A_DRAW: readonly object[] = [temperature, topK, topP, minP];

const schema = z.looseObject({ suppress_tokens: z.array(z.int32()).nullish() });

export async function convertSampling(folder: string): Promise<Record<string, GgufValue>> {
  const given = (await readJson(join(folder, 'generation_config.json'), schema)) ?? {};
  const keys: Record<string, GgufValue> = {};
  for (const key of Object.values(SAMPLING_KEYS)) {
    const value = given[key.config];
    if (typeof value !== 'number' || (given.do_sample === false && OF_A_DRAW.includes(key))) continue;
    const isCount = (key === topK || key === repeatLastN) && (value | 0) === value;
    keys[SAMPLING_PREFIX + key.gguf] = { type: isCount ? 'i32' : 'f32', value };
  }
  if (given.suppress_tokens?.length) keys[SUPPRESSED_KEY] = ggufValue.array('i32', given.suppress_tokens);
  return keys;
}
