// Small embedding models in the layout of sentence-transformers, with seeded weights.
import { mkdtempSync } from 'node:fs';
import { join } from 'node:path';
import { convertModel } from '../../agent/model/convert/convert.js';
import type { WeightType } from '../../agent/model/weight-types.js';
import {
  type CheckpointChanges,
  checkpointFiles,
  checkpointTensors,
  encodeFiles,
  encodeSafetensors,
  type Json,
  type Tensors,
  tokenizerJson,
  writeFiles,
} from './checkpoints.js';
import { SeededRandom } from './random-weights.js';

const [WIDTH, INNER, BLOCKS, POSITIONS] = [64, 96, 3, 128];
const CHARACTERS = [...'abcdefghijklmnopqrstuvwxyz0123456789TWé'];
// biome-ignore format: a list
const WORD_PIECES = [
  '[PAD]', '[UNK]', '[CLS]', '[SEP]', '[MASK]', ...'.,?!-[]#中', 'the', 'pump', '##ing', '##er',
  ...CHARACTERS, ...CHARACTERS.map((each) => `##${each}`),
];

/** The real ones, by their names in the catalog. */
export const REAL_EMBEDDERS = ['all-minilm-l6-v2', 'e5-small-v2'] as const;

export const EMBEDDERS = {
  'bert-mean': { pooling: 'mean_tokens', normalizes: true },
  'bert-cased-first': { pooling: 'cls_token', normalizes: false },
  'qwen3-last': { pooling: 'lasttoken', normalizes: true },
};

export type EmbedderName = keyof typeof EMBEDDERS;

export const TEXTS = [
  'The pump is leaking.',
  'a',
  'Where is the café, 中文?',
  'Turn valve 12 to the left, wait for the pressure to fall, and open the filter housing slowly by hand!',
];

function bertTensors(): Tensors {
  const shapes: Record<string, number[]> = {
    'embeddings.word_embeddings.weight': [WORD_PIECES.length, WIDTH],
    'embeddings.position_embeddings.weight': [POSITIONS, WIDTH],
    'embeddings.token_type_embeddings.weight': [2, WIDTH],
  };
  const add = (name: string, ...shape: number[]) =>
    Object.assign(shapes, { [`${name}.weight`]: shape, [`${name}.bias`]: [shape[0]] });
  add('embeddings.LayerNorm', WIDTH);
  add('pooler.dense', WIDTH, WIDTH);
  for (let index = 0; index < BLOCKS; index++) {
    const at = `encoder.layer.${index}`;
    for (const name of ['self.query', 'self.key', 'self.value', 'output.dense'])
      add(`${at}.attention.${name}`, WIDTH, WIDTH);
    for (const name of ['attention.output', 'output']) add(`${at}.${name}.LayerNorm`, WIDTH);
    add(`${at}.intermediate.dense`, INNER, WIDTH);
    add(`${at}.output.dense`, WIDTH, INNER);
  }
  const entries = Object.entries(shapes).map(([key, shape]) => {
    const centre = key.endsWith('LayerNorm.weight') ? 1 : 0;
    const reach = shape.length > 1 ? 2 / Math.sqrt(shape[1]) : 0.2;
    const values = new SeededRandom(key).floats(shape[0] * (shape[1] ?? 1), centre - reach, centre + reach);
    return [key, { shape, values }];
  });
  return Object.fromEntries(entries);
}

function bertFiles(lowercases: boolean, config?: Json) {
  // biome-ignore format: a table
  const sizes = {
    vocab_size: WORD_PIECES.length, hidden_size: WIDTH, intermediate_size: INNER, num_hidden_layers: BLOCKS,
    num_attention_heads: 2, max_position_embeddings: POSITIONS,
  };
  return {
    'config.json': { model_type: 'bert', ...sizes, ...config },
    'model.safetensors': encodeSafetensors(bertTensors()),
    'vocab.txt': `${WORD_PIECES.join('\n')}\n`,
    'tokenizer_config.json': { do_lower_case: lowercases, tokenizer_class: 'BertTokenizer' },
  };
}

/** As Qwen3-Embedding: tensors without a prefix, and an appended token that is not the tokenizer's EOS. */
function qwen3Files(config?: Json) {
  const tensors = Object.entries(checkpointTensors('qwen3')).map(([key, tensor]) => [
    key.replace('model.', ''),
    tensor,
  ]);
  const end = '<|im_start|>';
  const text = { Sequence: { id: 'A', type_id: 0 } };
  const json = tokenizerJson();
  const flags = { single_word: false, lstrip: false, rstrip: false, normalized: false };
  const tokenizer = {
    ...json,
    added_tokens: (json.added_tokens as Json[]).map((token) => ({ ...token, ...flags })),
    pre_tokenizer: { ...(json.pre_tokenizer as Json), trim_offsets: false },
    post_processor: {
      type: 'TemplateProcessing',
      single: [text, { SpecialToken: { id: end, type_id: 0 } }],
      pair: [text, { Sequence: { id: 'B', type_id: 0 } }],
      special_tokens: { [end]: { id: end, ids: [257], tokens: [end] } },
    },
  };
  const settings = { eos_token: '<|im_end|>', pad_token: end, tokenizer_class: 'PreTrainedTokenizerFast' };
  const files = { 'tokenizer.json': tokenizer, 'tokenizer_config.json': settings };
  return checkpointFiles('qwen3', { config, tensors: Object.fromEntries(tensors), files });
}

export function embedderFiles(name: EmbedderName, { config, files }: CheckpointChanges = {}): Record<string, Buffer> {
  const { pooling, normalizes } = EMBEDDERS[name];
  const modules = ['Transformer', 'Pooling', ...(normalizes ? ['Normalize'] : [])].map((type, idx) => ({
    idx,
    name: `${idx}`,
    path: idx > 0 ? `${idx}_${type}` : '',
    type: `sentence_transformers.models.${type}`,
  }));
  return encodeFiles({
    ...(name === 'qwen3-last' ? qwen3Files(config) : bertFiles(name === 'bert-mean', config)),
    'modules.json': modules,
    '1_Pooling/config.json': {
      word_embedding_dimension: WIDTH,
      pooling_mode_mean_tokens: false,
      [`pooling_mode_${pooling}`]: true,
    },
    ...files,
  });
}

/** Converts one within `scratch`, and gives the GGUF file's path. The model is called `name`. */
export async function tinyEmbedder(
  scratch: string,
  name: EmbedderName = 'bert-mean',
  type: WeightType = 'F32',
  changes?: CheckpointChanges,
): Promise<string> {
  const folder = writeFiles(mkdtempSync(join(scratch, 'model-')), embedderFiles(name, changes));
  const path = join(folder, `${name}.gguf`);
  await convertModel(folder, path, type, { name });
  return path;
}

export function lengthOf(vector: ArrayLike<number>): number {
  return Math.hypot(...Array.from(vector));
}

export function cosine(a: ArrayLike<number>, b: ArrayLike<number>): number {
  return Array.from(a).reduce((sum, value, at) => sum + value * b[at], 0) / lengthOf(a) / lengthOf(b);
}
