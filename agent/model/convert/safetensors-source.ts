/** A folder in the layout of transformers, presented as the GGUF model that it will become. */
import { join } from 'node:path';
import { z } from 'zod';
import { HexlingError } from '../../errors.js';
import { quoted } from '../gguf/format.js';
import { ggufValue } from '../gguf/metadata.js';
import { readJson } from '../safetensors/json.js';
import { haveSameBytes, readSafetensorsFolder, type SafeTensor } from '../safetensors/reader.js';
import { refuseAdapter } from './adapter.js';
import { planBert } from './bert.js';
import { readConfig, unsupported } from './config.js';
import { familyKeys } from './family-keys.js';
import { towerOf } from './left-out.js';
import { convertPooling } from './pooling.js';
import { convertRope } from './rope.js';
import { convertSampling } from './sampling.js';
import { type ModelSource, readRows, type SourceTensor } from './source.js';
import { type FolderPlan, type TensorMap, tensorMaps } from './tensor-maps.js';
import { convertTokenizer } from './tokenizer.js';
import { planTowerFolder, TOWER_TENSORS } from './tower-folder.js';
import { planWhisper } from './whisper-folder.js';

const { string } = ggufValue;

/** Safe to leave out: cached rotary angles, and an embedding model's output matrix. */
const LEFT_OUT = /\.rotary_emb\.inv_freq$|^lm_head\.weight$/;

/** Gemma 4's checkpoints keep these for the blocks that read another's cache. */
const UNUSED_IN_GEMMA4 = /\.self_attn\.(k_proj|v_proj|k_norm)\.weight$/;

function mapTensor(folder: string, map: TensorMap, tensor: SafeTensor | undefined): SourceTensor {
  const mismatch = (fault: string) =>
    new HexlingError(
      'invalid_model',
      `${folder}: tensor ${map.from} ${fault}; fetch config.json and every shard again`,
    );
  if (!tensor) throw mismatch('is missing');
  const { dtype: type, path, offset } = tensor;
  if (type !== 'F32' && type !== 'F16' && type !== 'BF16') {
    throw unsupported(path, `reading ${map.from} as ${quoted(type)}`, 'use the F32, F16 or BF16 weights');
  }
  const squeezed = (shape: readonly number[]) => shape.filter((size) => size !== 1).join(' × ');
  const expected = squeezed(map.storedShape ?? map.shape.toReversed());
  if (squeezed(tensor.shape) !== expected)
    throw mismatch(`is ${tensor.shape.join(' × ')}, and config.json implies ${expected}`);
  const stored = { name: map.to, type, shape: map.shape, path, offset } as const;
  return { ...stored, adjust: map.adjust, stored: () => readRows(stored, map.rows) };
}

async function planDecoder(folder: string): Promise<FolderPlan> {
  const read = await readConfig(folder);
  const { family } = read;
  const pooling = family === 'qwen3' ? await convertPooling(folder, family) : undefined;
  // An embedding model has no use for an output matrix, and often lacks it.
  const config = pooling ? { ...read, tie_word_embeddings: true } : read;
  const [rope, tokenizer] = [convertRope(config), await convertTokenizer(folder, config, pooling !== undefined)];
  const sampling = pooling ? {} : await convertSampling(folder);
  const leftOut = [LEFT_OUT];
  if (family === 'gemma4') leftOut.push(UNUSED_IN_GEMMA4);
  // A tower that we run gets a file of its own.
  if (await planTowerFolder(folder)) leftOut.push(TOWER_TENSORS);
  return {
    family,
    nameOf: (stored) => stored.replace(/^((model|language_model|text_model)\.)+/, ''),
    leftOut: new RegExp(leftOut.map(({ source }) => source).join('|')),
    tied: config.tie_word_embeddings ? { original: 'embed_tokens.weight', copy: 'lm_head.weight' } : undefined,
    contents(has) {
      // A fine-tune usually drops the MTP block and keeps the key that announces it.
      const mtpBlocks = family === 'qwen35' && has('mtp.fc.weight') ? config.mtp_num_hidden_layers || 1 : 0;
      const own = Object.entries({ ...familyKeys(config, mtpBlocks), ...rope.keys });
      const prefixed = Object.fromEntries(own.map(([key, value]) => [`${family}.${key}`, value]));
      const keys = { ...prefixed, ...pooling, ...sampling, ...tokenizer };
      // As in transformers, a stored head that differs from the embedding wins over config.json.
      const tie_word_embeddings = config.tie_word_embeddings && (pooling !== undefined || !has('lm_head.weight'));
      return { keys, maps: tensorMaps({ ...config, tie_word_embeddings }, mtpBlocks), computed: rope.tensors };
    },
  };
}

/** What follows from the small files alone, so that a model can be refused before its weights are downloaded. */
export async function describeFolder(folder: string): Promise<FolderPlan> {
  await refuseAdapter(folder);
  const raw = await readJson(join(folder, 'config.json'), z.looseObject({}));
  if (raw?.model_type === 'whisper') return planWhisper(folder, raw);
  return raw?.model_type === 'bert' ? planBert(folder, raw) : planDecoder(folder);
}

async function mergeTied(stored: Map<string, SafeTensor>, { tied }: FolderPlan): Promise<void> {
  const copy = tied && stored.get(tied.copy);
  if (!copy) return;
  const original = stored.get(tied.original) ?? copy;
  if (original !== copy && !(await haveSameBytes(original, copy))) return;
  stored.set(tied.original, original);
  stored.delete(tied.copy);
}

/** MLX adds the 1 to Qwen3.5's gains when it converts a model. Only the shape of its convolutions shows that. */
function hasWholeGains(stored: ReadonlyMap<string, SafeTensor>): boolean {
  return [...stored].some(([name, { shape }]) => name.endsWith('.linear_attn.conv1d.weight') && shape[2] === 1);
}

export async function safetensorsSource(folder: string, name: string, given?: FolderPlan): Promise<ModelSource> {
  const plan = given ?? (await describeFolder(folder));
  const stored = new Map([...(await readSafetensorsFolder(folder))].map(([key, tensor]) => [plan.nameOf(key), tensor]));
  await mergeTied(stored, plan);
  const { keys, maps, computed = [] } = plan.contents((key) => stored.has(key));
  const asStored = hasWholeGains(stored) ? maps.filter(({ to }) => to.endsWith('norm.weight')) : [];
  const tensors = maps.map((map) =>
    mapTensor(folder, asStored.includes(map) ? { ...map, adjust: undefined } : map, stored.get(map.from)),
  );
  const used = new Set(maps.map((map) => map.from));
  const unused = [...stored.keys()].filter((key) => !used.has(key) && !plan.leftOut?.test(key));
  const leftOut = [...new Set(unused.flatMap((key) => towerOf(key) ?? []))];
  const extra = unused.find((key) => !towerOf(key));
  if (extra !== undefined) throw unsupported(folder, `a ${plan.family} model with the tensor ${quoted(extra)}`);

  const metadata = new Map([
    ['general.architecture', string(plan.family)],
    ['general.type', string('model')],
    ['general.name', string(name)],
    ...Object.entries(keys),
  ]);
  return { metadata, tensors: [...computed, ...tensors], leftOut };
}
