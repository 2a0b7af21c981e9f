// Small models in the layout of transformers, with seeded weights: what the converter reads and the oracle runs.
import { mkdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { SeededRandom } from './random-weights.js';

export type Json = Record<string, unknown>;
export type Tensors = Record<string, { shape: number[]; values: Float32Array }>;

const [WIDTH, INNER, HEADS, KV_HEADS, VOCAB] = [64, 96, 4, 2, 272];
// biome-ignore format: a table
const BASE = {
  vocab_size: VOCAB, hidden_size: WIDTH, intermediate_size: INNER, num_hidden_layers: 2, num_attention_heads: HEADS,
  num_key_value_heads: KV_HEADS, max_position_embeddings: 256, rms_norm_eps: 1e-5, bos_token_id: 257, eos_token_id: 258, pad_token_id: 257,
};
const yarn = { rope_type: 'yarn', factor: 4, original_max_position_embeddings: 64 };
const longRope = (original: number) => ({
  model_type: 'phi3',
  original_max_position_embeddings: original,
  partial_rotary_factor: 0.75,
  rope_scaling: { type: 'longrope', short_factor: [1, 1.1, 1.2, 1.4, 1.7, 2], long_factor: [1.2, 2, 3, 5, 8, 13] },
});

/** What each config.json adds to the base. The oracle's prompt has 48 tokens, and so has the context in the tests. */
// biome-ignore format: a table
export const CHECKPOINTS = {
  llama: { model_type: 'llama', tie_word_embeddings: true },
  mistral: { model_type: 'mistral', sliding_window: 128, head_dim: 32 },
  'llama-linear': { model_type: 'llama', rope_scaling: { type: 'linear', factor: 4 } },
  'llama-3': { model_type: 'llama', rope_theta: 500, rope_scaling: { rope_type: 'llama3', factor: 8, low_freq_factor: 1, high_freq_factor: 4, original_max_position_embeddings: 64 } },
  qwen2: { model_type: 'qwen2', rope_theta: 1e6, sliding_window: 8, use_sliding_window: false },
  'qwen2-yarn': { model_type: 'qwen2', rope_scaling: yarn },
  qwen3: { model_type: 'qwen3', head_dim: 32, tie_word_embeddings: true },
  'qwen3-yarn-magnitude': { model_type: 'qwen3', head_dim: 32, rope_parameters: { ...yarn, rope_theta: 1000, attention_factor: 1.3 } },
  phi3: { model_type: 'phi3', original_max_position_embeddings: 256 },
  'phi3-short': longRope(64),
  'phi3-long': longRope(32),
  qwen35: {
    model_type: 'qwen3_5_text', num_hidden_layers: 4, head_dim: 32, linear_key_head_dim: 16, linear_value_head_dim: 16,
    linear_num_key_heads: 2, linear_num_value_heads: 6, mtp_num_hidden_layers: 1,
    rope_parameters: { rope_type: 'default', rope_theta: 1000, partial_rotary_factor: 0.5, mrope_section: [3, 3, 2], mrope_interleaved: true },
  },
} satisfies Record<string, Json>;

export type CheckpointName = keyof typeof CHECKPOINTS;

export const ORACLE_TOKENS = Array.from({ length: 48 }, (_, index) => (index * index * 31 + index * 17 + 5) % 256);

function shapesOf(config: Json): Record<string, number[]> {
  const type = config.model_type;
  const head = (config.head_dim as number) ?? WIDTH / HEADS;
  const [queries, keys] = [HEADS * head, KV_HEADS * head];
  const hybrid = type === 'qwen3_5_text';
  const shapes: Record<string, number[]> = {
    'model.embed_tokens.weight': [VOCAB, WIDTH],
    'model.norm.weight': [WIDTH],
  };
  const add = (prefix: string, entries: Record<string, number[]>, suffix = '.weight') => {
    for (const [name, shape] of Object.entries(entries)) shapes[`${prefix}.${name}${suffix}`] = shape;
  };
  const addBlock = (at: string, isDelta: boolean) => {
    add(at, { input_layernorm: [WIDTH], post_attention_layernorm: [WIDTH], 'mlp.down_proj': [WIDTH, INNER] });
    add(
      `${at}.mlp`,
      type === 'phi3' ? { gate_up_proj: [2 * INNER, WIDTH] } : { gate_proj: [INNER, WIDTH], up_proj: [INNER, WIDTH] },
    );
    if (isDelta) {
      add(`${at}.linear_attn`, {
        in_proj_qkv: [160, WIDTH],
        in_proj_z: [96, WIDTH],
        in_proj_a: [6, WIDTH],
        in_proj_b: [6, WIDTH],
      });
      add(`${at}.linear_attn`, { conv1d: [160, 1, 4], norm: [16], out_proj: [WIDTH, 96] });
      return add(`${at}.linear_attn`, { A_log: [6], dt_bias: [6] }, '');
    }
    const attention = `${at}.self_attn`;
    add(attention, { o_proj: [WIDTH, queries] });
    if (type === 'phi3') return add(attention, { qkv_proj: [queries + 2 * keys, WIDTH] });
    add(attention, { q_proj: [hybrid ? 2 * queries : queries, WIDTH], k_proj: [keys, WIDTH], v_proj: [keys, WIDTH] });
    if (type === 'qwen2') add(attention, { q_proj: [queries], k_proj: [keys], v_proj: [keys] }, '.bias');
    if (type === 'qwen3' || hybrid) add(attention, { q_norm: [head], k_norm: [head] });
  };
  for (let i = 0; i < (config.num_hidden_layers as number); i++) addBlock(`model.layers.${i}`, hybrid && i % 4 !== 3);
  if (hybrid) {
    addBlock('mtp.layers.0', false);
    add('mtp', { fc: [WIDTH, 2 * WIDTH], norm: [WIDTH], pre_fc_norm_embedding: [WIDTH], pre_fc_norm_hidden: [WIDTH] });
  }
  if (!config.tie_word_embeddings) shapes['lm_head.weight'] = [VOCAB, WIDTH];
  return shapes;
}

export function checkpointTensors(name: CheckpointName): Tensors {
  const entries = Object.entries(shapesOf({ ...BASE, ...CHECKPOINTS[name] })).map(([key, shape]) => {
    const isGain = key.includes('norm') && (name !== 'qwen35' || key.includes('linear_attn'));
    const centre = isGain ? 1 : key.endsWith('A_log') ? -1.5 : 0;
    const reach = shape.length > 1 ? 2 / Math.sqrt(shape[shape.length - 1]) : 0.5;
    const count = shape.reduce((product, size) => product * size);
    return [key, { shape, values: new SeededRandom(key).floats(count, centre - reach, centre + reach) }];
  });
  return Object.fromEntries(entries);
}

export function safetensorsFile(header: unknown, data: Uint8Array): Buffer {
  const text = Buffer.from(JSON.stringify(header));
  return Buffer.concat([new Uint8Array(BigUint64Array.of(BigInt(text.length)).buffer), text, data]);
}

export function encodeSafetensors(tensors: Tensors): Buffer {
  const header: Json = { __metadata__: { format: 'pt' } };
  let end = 0;
  for (const [name, { shape, values }] of Object.entries(tensors)) {
    header[name] = { dtype: 'F32', shape, data_offsets: [end, end + values.byteLength] };
    end += values.byteLength;
  }
  return safetensorsFile(
    header,
    Buffer.concat(Object.values(tensors).map(({ values }) => new Uint8Array(values.buffer))),
  );
}

/** Byte-level BPE with one merge and two control tokens, which leaves the embedding padded. */
export function tokenizerJson(): Json {
  let spare = 256;
  const isPrintable = (byte: number) => (byte > 32 && byte < 127) || (byte > 160 && byte !== 173);
  const bytes = Array.from({ length: 256 }, (_, byte) => String.fromCharCode(isPrintable(byte) ? byte : spare++));
  return {
    added_tokens: ['<|im_start|>', '<|im_end|>'].map((content, index) => ({ id: 257 + index, content, special: true })),
    pre_tokenizer: { type: 'ByteLevel', add_prefix_space: false, use_regex: true },
    model: {
      type: 'BPE',
      vocab: Object.fromEntries([...bytes, 'th'].map((text, id) => [text, id])),
      merges: [['t', 'h']],
    },
  };
}

export interface CheckpointChanges {
  readonly config?: Json;
  readonly tensors?: Tensors;
  readonly shards?: number;
  /** Files to add or replace, and with null to leave out. An object is written as JSON. */
  readonly files?: Record<string, Json | Json[] | string | Uint8Array | null>;
}

export function checkpointFiles(name: CheckpointName, changes: CheckpointChanges = {}): Record<string, Buffer> {
  const { shards = 1 } = changes;
  const tensors = Object.entries(changes.tensors ?? checkpointTensors(name));
  const shardOf = (index: number) =>
    shards > 1 ? `model-0000${(index % shards) + 1}-of-0000${shards}.safetensors` : 'model.safetensors';
  const files: NonNullable<CheckpointChanges['files']> = {
    'config.json': { ...BASE, ...CHECKPOINTS[name], ...changes.config },
    'tokenizer.json': tokenizerJson(),
    'tokenizer_config.json': {
      eos_token: '<|im_end|>',
      chat_template: '{% for m in messages %}{{ m.content }}{% endfor %}',
    },
  };
  for (let shard = 0; shard < shards; shard++) {
    files[shardOf(shard)] = encodeSafetensors(
      Object.fromEntries(tensors.filter((_, index) => index % shards === shard)),
    );
  }
  if (shards > 1)
    files['model.safetensors.index.json'] = {
      weight_map: Object.fromEntries(tensors.map(([key], i) => [key, shardOf(i)])),
    };
  return encodeFiles({ ...files, ...changes.files });
}

export function encodeFiles(files: NonNullable<CheckpointChanges['files']>): Record<string, Buffer> {
  const encode = (content: unknown) =>
    Buffer.from(typeof content === 'string' || content instanceof Uint8Array ? content : JSON.stringify(content));
  const present = Object.entries(files).filter(([, content]) => content !== null);
  return Object.fromEntries(present.map(([path, content]) => [path, encode(content)]));
}

export function writeCheckpoint(folder: string, name: CheckpointName, changes?: CheckpointChanges): string {
  return writeFiles(folder, checkpointFiles(name, changes));
}

export function writeFiles(folder: string, files: Record<string, Buffer>): string {
  for (const [path, bytes] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, path)), { recursive: true });
    writeFileSync(join(folder, path), bytes);
  }
  return folder;
}
