/** A vision model's second file, the mmproj: finding it, and whether it belongs to a model. */
import { readdir } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { HexlingError } from '../../errors.js';
import { quoted } from '../gguf/format.js';
import { type GgufFile, type Metadata, readGguf, readGgufMetadata } from '../gguf/reader.js';
import { planTower, type Tower, type TowerKind } from './tower.js';

/** The family that each kind of tower feeds, and the token that stands for one of its rows in a prompt. */
export const TOWERS: Readonly<Record<TowerKind, { family: string; placeholder: string }>> = {
  idefics3: { family: 'llama', placeholder: '<image>' },
  qwen3vl_merger: { family: 'qwen35', placeholder: '<|image_pad|>' },
};

const PROJECTOR_NAME = /(^|[-_.])mmproj([-_.].*)?\.gguf$/i;
/** What a file's name has beside its model's: the kind of file, a recipe, a type, and a part's number. */
const NOT_THE_MODEL =
  /\.gguf$|-\d{5}-of-\d{5}|(?<![a-z0-9])(mmproj|model|ud|i1|(i|t)?q\d(_[a-z0-9]{1,3})*|b?fp?(16|32))(?![a-z0-9])/gi;
/** The quickest first. */
const PREFERRED_TYPES = [/q8_0/i, /(?<!b)fp?16/i, /bf16/i, /./];

const stemOf = (path: string): string =>
  basename(path)
    .replace(NOT_THE_MODEL, '')
    .replace(/[-_. ]/g, '')
    .toLowerCase();

/** Where `convert` writes a model's projector. */
export function projectorPathOf(modelPath: string): string {
  return join(dirname(modelPath), `mmproj-${basename(modelPath)}`);
}

/** Those of `paths` that may be the model's projector, best first: by its very name, by its name in another type, or by none. */
export function projectorsAmong(modelPath: string, paths: readonly string[]): string[] {
  const stems = [stemOf(modelPath), ''];
  const rank = (path: string): number =>
    basename(path) === basename(projectorPathOf(modelPath))
      ? -1
      : stems.indexOf(stemOf(path)) * PREFERRED_TYPES.length +
        PREFERRED_TYPES.findIndex((type) => type.test(basename(path)));
  const named = paths.filter((path) => PROJECTOR_NAME.test(basename(path)) && stems.includes(stemOf(path)));
  return named.sort().sort((a, b) => rank(a) - rank(b));
}

function kindOf(metadata: Metadata): TowerKind {
  const { path } = metadata;
  if (metadata.string('general.architecture', '') !== 'clip') {
    throw new HexlingError('invalid_model', `${path} is no vision projector; name the model's mmproj file`);
  }
  const kind = metadata.string('clip.projector_type', metadata.string('clip.vision.projector_type', 'mlp'));
  if (Object.hasOwn(TOWERS, kind)) return kind as TowerKind;
  const remedy = 'for images, use SmolVLM or Qwen3.5';
  throw new HexlingError(
    'unsupported_model',
    `${path}: projectors of the type ${quoted(kind)} are not implemented; ${remedy}`,
  );
}

/** Special tokens are near a vocabulary's end. */
function hasToken(model: Metadata, token: string): boolean {
  if (!model.has('tokenizer.ggml.tokens')) return false;
  const tokens = model.strings('tokenizer.ggml.tokens');
  for (let id = tokens.length - 1; id >= 0; id--) if (tokens.at(id) === token) return true;
  return false;
}

/** Whether a tower that we run could belong to the model, so that its projector is worth fetching. */
export function couldSee(model: Metadata): boolean {
  const actual = model.string('general.architecture', '');
  return Object.values(TOWERS).some(({ family, placeholder }) => family === actual && hasToken(model, placeholder));
}

function misfitOf({ kind, outputWidth }: Tower, model: Metadata): string | undefined {
  const { family, placeholder } = TOWERS[kind];
  const actual = model.string('general.architecture');
  if (actual !== family) return `it is for the family ${family}, not ${quoted(actual)}`;
  const width = model.integer(`${family}.embedding_length`);
  if (width !== outputWidth) return `it makes rows of ${outputWidth} values, and the model reads ${width}`;
  return hasToken(model, placeholder) ? undefined : `the model has no token ${placeholder}`;
}

async function planFor(model: Metadata, projector: string | GgufFile): Promise<ReturnType<typeof planTower>> {
  const gguf = typeof projector === 'string' ? await readGguf(projector, kindOf) : projector;
  const planned = planTower(gguf, kindOf(gguf.metadata));
  const misfit = misfitOf(planned.tower, model);
  if (!misfit) return planned;
  const message = `${gguf.path} is not the projector of ${basename(model.path)}: ${misfit}; use the mmproj file that came with the model`;
  throw new HexlingError('invalid_model', message);
}

/** Rejects unless the projector is whole, of a kind that we run, and fits the model. It reads the two headers only. */
export async function checkProjector(modelPath: string, projectorPath: string): Promise<void> {
  await planFor(await readGgufMetadata(modelPath), projectorPath);
}

export async function openTower(model: Metadata, projector: string | GgufFile): Promise<Tower> {
  const { tower, fill } = await planFor(model, projector);
  await fill();
  return tower;
}

/** Of a projector that has no name and cannot be used. In a folder of many models it is mostly another's. */
async function seemsItsOwn(modelPath: string, projectorPath: string, { code }: HexlingError): Promise<boolean> {
  const read = (path: string) => readGgufMetadata(path).catch(() => undefined);
  const [model, projector] = [await read(modelPath), await read(projectorPath)];
  if (!model) return false;
  const width = model.get(`${model.get('general.architecture')?.value}.embedding_length`)?.value;
  const stated = projector?.get('clip.vision.projection_dim')?.value;
  return code === 'unsupported_model' ? stated === width : couldSee(model) && (stated ?? width) === width;
}

/** The projector in the model's folder, if one there fits it. One that is the model's and cannot be used goes to `onUnusable`. */
export async function findProjector(
  modelPath: string,
  onUnusable?: (error: HexlingError) => void,
): Promise<string | undefined> {
  const folder = dirname(modelPath);
  // A folder can allow its files to be read, and not listed.
  const names = await readdir(folder).catch(() => []);
  for (const name of projectorsAmong(modelPath, names)) {
    try {
      await checkProjector(modelPath, join(folder, name));
      return join(folder, name);
    } catch (error) {
      if (!(error instanceof HexlingError)) throw error;
      if (stemOf(name) !== '' || (await seemsItsOwn(modelPath, join(folder, name), error))) onUnusable?.(error);
    }
  }
  return undefined;
}
