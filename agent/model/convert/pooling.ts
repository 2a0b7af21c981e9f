/** The files in which sentence-transformers says how a model's rows become a text's vector. */
import { join } from 'node:path';
import { z } from 'zod';
import { NORMALIZE_KEY, POOLED_ROWS, type Pooling } from '../families/pooling.js';
import { quoted } from '../gguf/format.js';
import { type GgufValue, ggufValue } from '../gguf/metadata.js';
import { badFile, readJson } from '../safetensors/json.js';
import { unsupported } from './config.js';

export const MODULES_FILE = 'modules.json';
export const POOLING_FILE = '1_Pooling/config.json';

/** Older files have a flag `pooling_mode_NAME` for each way, and newer ones a `pooling_mode`. */
const MODES = new Map<unknown, Pooling['rows']>([
  ['mean_tokens', 'mean'],
  ['mean', 'mean'],
  ['cls_token', 'first'],
  ['cls', 'first'],
  ['lasttoken', 'last'],
]);

async function readRows(path: string): Promise<Pooling['rows']> {
  const config = await readJson(path, z.record(z.string(), z.unknown()));
  if (!config) throw badFile(path, `it is missing, and ${MODULES_FILE} names it`);
  const flagged = Object.keys(config).flatMap((key) => (config[key] && /^pooling_mode_(.+)/.exec(key)?.[1]) || []);
  const modes = [config.pooling_mode ?? flagged].flat();
  const rows = MODES.get(modes[0]);
  if (!rows || modes.length > 1) throw unsupported(path, `pooling by ${quoted(modes.join(' and '))}`);
  return rows;
}

/** As GGUF keys. Undefined for a folder that has no such files. */
export async function convertPooling(folder: string, family: string): Promise<Record<string, GgufValue> | undefined> {
  const path = join(folder, MODULES_FILE);
  const modules = await readJson(path, z.array(z.object({ type: z.string() })));
  const steps = modules?.map(({ type }) => type.slice(type.lastIndexOf('.') + 1)).join(', ');
  if (steps === undefined) return undefined;
  if (!/^Transformer, Pooling(, Normalize)?$/.test(steps)) throw unsupported(path, `the chain ${quoted(steps)}`);
  const rows = await readRows(join(folder, POOLING_FILE));
  return {
    [`${family}.pooling_type`]: ggufValue.u32(1 + POOLED_ROWS.indexOf(rows)),
    ...(!steps.endsWith('Normalize') && { [NORMALIZE_KEY]: ggufValue.bool(false) }),
  };
}
