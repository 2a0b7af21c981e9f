// Small vision models in the layout of transformers, with seeded weights, and the same converted.
import { createHash } from 'node:crypto';
import { existsSync, mkdirSync, mkdtempSync, renameSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import type { ChatMessage, Image } from '../../agent/engine/types.js';
import { convertModel } from '../../agent/model/convert/convert.js';
import type { WeightType } from '../../agent/model/weight-types.js';
import {
  checkpointFiles,
  checkpointTensors,
  type Json,
  type Tensors,
  tokenizerJson,
  writeFiles,
} from './checkpoints.js';
import { SeededRandom } from './random-weights.js';
import { CACHE } from './requirements.js';

export const VISION_MODELS = ['smolvlm', 'qwen35'] as const;

export type VisionModel = (typeof VISION_MODELS)[number];

export const REAL_VISION_MODEL = 'smolvlm-256m';

const [TEXT_WIDTH, PATCH, BLOCKS, FIRST_SPECIAL] = [64, 16, 2, 259];
// Like the real one, Qwen's has heads of 72 and a feed-forward that is no whole number of blocks.
const QWEN = { width: 144, inner: 80, side: 6 };
const SMOL = { width: 64, inner: 96, side: 8 };

const SPECIAL = {
  smolvlm: [
    '<image>',
    '<fake_token_around_image>',
    '<global-img>',
    '<row_1_col_1>',
    '<row_1_col_2>',
    '<row_2_col_1>',
    '<row_2_col_2>',
  ],
  qwen35: ['<|image_pad|>', '<|vision_start|>', '<|vision_end|>'],
};

const PLACE = { smolvlm: '<image>', qwen35: '<|vision_start|><|image_pad|><|vision_end|>' };

function template(place: string): string {
  const parts = `{% for p in m.content %}{% if p.type == 'image' %}${place}{% else %}{{ p.text }}{% endif %}{% endfor %}`;
  const content = `{% if m.content is string %}{{ m.content }}{% else %}${parts}{% endif %}`;
  return `{% for m in messages %}<|im_start|>{{ m.role }}:${content}<|im_end|>{% endfor %}<|im_start|>assistant:`;
}

type Shapes = Record<string, number[]>;

function biased(prefix: string, shapes: Shapes): Shapes {
  const entries = Object.entries(shapes).flatMap(([name, shape]) => [
    [`${prefix}.${name}.weight`, shape],
    [`${prefix}.${name}.bias`, shape.slice(0, 1)],
  ]);
  return Object.fromEntries(entries);
}

function blocks(prefix: string, shapes: Shapes): Shapes {
  return Object.assign({}, ...Array.from({ length: BLOCKS }, (_, index) => biased(`${prefix}.${index}`, shapes)));
}

function towerShapes(name: VisionModel): Shapes {
  const { width, inner, side } = name === 'qwen35' ? QWEN : SMOL;
  const square = [width, width];
  if (name === 'qwen35') {
    const mlp = { 'mlp.linear_fc1': [inner, width], 'mlp.linear_fc2': [width, inner] };
    return {
      ...biased('model.visual', { 'patch_embed.proj': [width, 3, 2, PATCH, PATCH] }),
      'model.visual.pos_embed.weight': [side * side, width],
      ...blocks('model.visual.blocks', {
        norm1: [width],
        norm2: [width],
        'attn.qkv': [3 * width, width],
        'attn.proj': square,
        ...mlp,
      }),
      ...biased('model.visual.merger', {
        norm: [width],
        linear_fc1: [4 * width, 4 * width],
        linear_fc2: [TEXT_WIDTH, 4 * width],
      }),
    };
  }
  const attention = Object.fromEntries(['q', 'k', 'v', 'out'].map((part) => [`self_attn.${part}_proj`, square]));
  const mlp = { 'mlp.fc1': [inner, width], 'mlp.fc2': [width, inner] };
  return {
    ...biased('model.vision_model', {
      'embeddings.patch_embedding': [width, 3, PATCH, PATCH],
      post_layernorm: [width],
    }),
    'model.vision_model.embeddings.position_embedding.weight': [side * side, width],
    ...blocks('model.vision_model.encoder.layers', {
      layer_norm1: [width],
      layer_norm2: [width],
      ...attention,
      ...mlp,
    }),
    'model.connector.modality_projection.proj.weight': [TEXT_WIDTH, 4 * width],
  };
}

function towerTensors(name: VisionModel): Tensors {
  const entries = Object.entries(towerShapes(name)).map(([key, shape]) => {
    const count = shape.reduce((product, size) => product * size);
    const centre = /norm.*weight/.test(key) ? 1 : 0;
    const reach = /pos/.test(key) || shape.length === 1 ? 0.5 : 2.5 / Math.sqrt(count / shape[0]);
    return [key, { shape, values: new SeededRandom(key).floats(count, centre - reach, centre + reach) }];
  });
  return Object.fromEntries(entries);
}

function configOf(name: VisionModel, text: Json): Json {
  const text_config = { ...text, max_position_embeddings: 4096 };
  const shared = { text_config, image_token_id: FIRST_SPECIAL, tie_word_embeddings: false };
  if (name === 'qwen35') {
    const sizes = { hidden_size: QWEN.width, intermediate_size: QWEN.inner, num_position_embeddings: QWEN.side ** 2 };
    const vision_config = { ...sizes, depth: BLOCKS, num_heads: 2, out_hidden_size: TEXT_WIDTH };
    return {
      ...shared,
      model_type: 'qwen3_5',
      vision_config,
      vision_start_token_id: FIRST_SPECIAL + 1,
      vision_end_token_id: FIRST_SPECIAL + 2,
    };
  }
  const sizes = {
    hidden_size: SMOL.width,
    intermediate_size: SMOL.inner,
    image_size: SMOL.side * PATCH,
    patch_size: PATCH,
  };
  const vision_config = { ...sizes, num_hidden_layers: BLOCKS, num_attention_heads: 2 };
  return { ...shared, model_type: 'idefics3', scale_factor: 2, vision_config, pad_token_id: 257 };
}

export function visionCheckpoint(name: VisionModel): Record<string, Buffer> {
  const [base, inside] =
    name === 'qwen35' ? (['qwen35', 'language_model'] as const) : (['llama-3', 'text_model'] as const);
  const text = Object.entries(checkpointTensors(base)).map(([key, tensor]) => [
    key.replace(/^model\./, `model.${inside}.`),
    tensor,
  ]);
  const tokenizer = tokenizerJson();
  const special = SPECIAL[name].map((content, index) => ({ id: FIRST_SPECIAL + index, content, special: true }));
  const files = {
    'config.json': configOf(name, JSON.parse(checkpointFiles(base)['config.json'].toString())),
    'tokenizer.json': {
      ...tokenizer,
      // The oracle's tokenizer insists on these keys.
      pre_tokenizer: { ...(tokenizer.pre_tokenizer as Json), trim_offsets: false },
      added_tokens: [...(tokenizer.added_tokens as Json[]), ...special].map((token) => ({
        ...token,
        single_word: false,
        lstrip: false,
        rstrip: false,
        normalized: false,
      })),
    },
    'tokenizer_config.json': { eos_token: '<|im_end|>', chat_template: template(PLACE[name]) },
    'preprocessor_config.json': {
      image_mean: [0.48, 0.46, 0.41],
      image_std: [0.27, 0.26, 0.28],
      ...(name === 'smolvlm' && { size: { longest_edge: 2 * SMOL.side * PATCH } }),
    },
  };
  return checkpointFiles(base, { tensors: { ...Object.fromEntries(text), ...towerTensors(name) }, files });
}

/** The path of the model's GGUF, with its projector beside it. The two are shared, so copy them to change them. */
export async function visionModel(name: VisionModel, quant: WeightType = 'F32'): Promise<string> {
  const files = visionCheckpoint(name);
  const hash = createHash('sha256')
    .update(Buffer.concat(Object.values(files)))
    .digest('hex');
  const folder = join(CACHE, 'generated', `vision-${name}-${quant}-${hash.slice(0, 12)}`);
  if (!existsSync(folder)) {
    mkdirSync(join(CACHE, 'generated'), { recursive: true });
    const scratch = mkdtempSync(`${folder}-`);
    await convertModel(writeFiles(join(scratch, name), files), join(scratch, 'out', `${name}.gguf`), quant);
    try {
      renameSync(join(scratch, 'out'), folder);
    } catch (error) {
      // Another test may have made it meanwhile.
      if (!existsSync(folder)) throw error;
    } finally {
      rmSync(scratch, { recursive: true });
    }
  }
  return join(folder, `${name}.gguf`);
}

/** A user's message of text and pictures. */
export function showing(...pieces: (string | Uint8Array | Image)[]): ChatMessage {
  const parts = pieces.map((piece) => (piece instanceof Uint8Array ? { data: piece } : piece));
  return { role: 'user', content: parts.filter((part) => typeof part === 'string').join('\n'), parts };
}
