/** From what a user calls a model (a path, a catalog name, `hf:owner/repo[:quant]`) to a local file. */
import { resolve } from 'node:path';
import { HexlingError } from '../errors.js';
import { readCatalog } from './catalog.js';
import { isFolder, sizeOf } from './disk.js';
import { quoted } from './gguf/format.js';
import { type PullOptions, pullModel, pullSource } from './hub/pull.js';
import { verifyPulled } from './hub/receipt.js';
import { type HubModel, isHubSpec, parseHubSpec } from './hub/spec.js';

export const DEFAULT_MODEL = 'smollm2-135m';

export interface ResolvedSource {
  /** A GGUF file or a folder of safetensors. */
  readonly path: string;
  /** Of a model from the hub. */
  readonly name?: string;
}

/** The `hf:` form of what people copy from a model's page: its address, a file's link, or another program's name for it. */
function meantOnHub(spec: string): string | undefined {
  const [, linked, rest = ''] = /^(?:https?:\/\/)?(?:huggingface|hf)\.co\/([\w.-]+\/[\w.-]+)([^?#]*)/i.exec(spec) ?? [];
  if (!linked)
    return /^\w[\w.-]*\/[\w.-]+(?::[\w-]+)?$/.test(spec) && !/\.gguf$/i.test(spec) ? `hf:${spec}` : undefined;
  const choice = /^:([\w.+-]+)$|\/([\w.+-]+\.gguf)$/i.exec(rest);
  return choice ? `hf:${linked}:${choice[1] ?? choice[2]}` : `hf:${linked}`;
}

function notFound(spec: string): HexlingError {
  const meant = meantOnHub(spec);
  const names = readCatalog().map((entry) => entry.name);
  const remedy = meant
    ? `for that model on Hugging Face, write ${meant}`
    : `give a file's path, hf:owner/repo[:quant], or one of ${names.join(', ')}`;
  const shown = spec.length > 1000 ? quoted(spec) : JSON.stringify(spec);
  return new HexlingError('model_not_found', `there is no model ${shown}; ${remedy}`);
}

/** A model on the hub, with the catalog's type where none was written; or a local path. A file wins over a name. */
async function locate(spec: string): Promise<(HubModel & { usualQuant?: string }) | string> {
  if (isHubSpec(spec)) return parseHubSpec(spec);
  if ((await sizeOf(spec)) !== undefined) return resolve(spec);
  const [name, ...quant] = spec.trim().split(':');
  const entry = readCatalog().find((each) => each.name === name.toLowerCase());
  if (entry) return { ...parseHubSpec([`hf:${entry.repository}`, ...quant].join(':')), usualQuant: entry.quant };
  if (spec !== '' && (await isFolder(spec))) return resolve(spec);
  throw notFound(spec);
}

/** The path of the model's GGUF file, fetched and converted if it is not in `options.folder` yet. */
export async function resolveModel(spec: string, options: PullOptions): Promise<string> {
  const place = await locate(spec);
  if (typeof place !== 'string') return pullModel({ ...place, quant: place.quant ?? place.usualQuant }, options);
  if (await isFolder(place)) {
    throw new HexlingError(
      'invalid_model',
      `${place} is a folder; name a .gguf file, or make one with \`hexling convert\``,
    );
  }
  if (options.verifiesLater || (await verifyPulled(place, options))) return place;
  throw new HexlingError('invalid_model', `${place} was damaged, and is deleted; fetch it again with \`hexling pull\``);
}

/** What to convert from. Unless the user named a type, that is the most precise form that the model comes in. */
export async function resolveSource(spec: string, options: PullOptions): Promise<ResolvedSource> {
  const place = await locate(spec);
  if (typeof place === 'string') return { path: place };
  const path = await (place.quant === undefined ? pullSource : pullModel)(place, options);
  return { path, name: place.repository.split('/')[1] };
}
