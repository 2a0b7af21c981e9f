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

const [SLIDING, FULL] = ['sliding_attention', 'full_attention'];
const GEMMA = { tie_word_embeddings: true, sliding_window: 11, hidden_activation: 'gelu_pytorch_tanh', head_dim: 32 };
// biome-ignore format: a table
const GEMMA4 = {
  ...GEMMA, model_type: 'gemma4_text', global_head_dim: 64, final_logit_softcapping: 4.5, vocab_size_per_layer_input: VOCAB,
  rope_parameters: { [SLIDING]: { rope_type: 'default', rope_theta: 100 }, [FULL]: { rope_type: 'proportional', partial_rotary_factor: 0.25, rope_theta: 1000 } },
};
const GRANITE = { attention_multiplier: 0.15, embedding_multiplier: 6, residual_multiplier: 0.3, logits_scaling: 2 };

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
  'qwen3-yarn-untruncated': { model_type: 'qwen3', head_dim: 32, rope_scaling: { ...yarn, truncate: false, beta_fast: 8, beta_slow: 2 } },
  gemma3: {
    ...GEMMA, model_type: 'gemma3_text', num_hidden_layers: 7, query_pre_attn_scalar: 24, rope_theta: 1000, rope_local_base_freq: 100,
    rope_scaling: { rope_type: 'linear', factor: 8 },
  },
  gemma4: {
    ...GEMMA4, num_hidden_layers: 6, layer_types: [SLIDING, SLIDING, FULL, SLIDING, SLIDING, FULL], num_kv_shared_layers: 3,
    use_double_wide_mlp: true, hidden_size_per_layer_input: 32,
  },
  'gemma4-31b': { ...GEMMA4, layer_types: [SLIDING, FULL], hidden_size_per_layer_input: 0, attention_k_eq_v: true, num_global_key_value_heads: 1 },
  granite3: { ...GRANITE, model_type: 'granite' },
  granite4: {
    ...GRANITE, model_type: 'granitemoehybrid', layer_types: ['attention', 'attention'], position_embedding_type: 'rope', num_local_experts: 0,
    num_experts_per_tok: 0, shared_intermediate_size: INNER, tie_word_embeddings: true,
  },
  lfm2: { model_type: 'lfm2', num_hidden_layers: 4, full_attn_idxs: [2], block_ff_dim: 130, block_multiple_of: 32, norm_eps: 1e-3, tie_word_embeddings: true },
  smollm3: { model_type: 'smollm3', num_hidden_layers: 5, rope_theta: 1000, tie_word_embeddings: true },
  mistral3: {
    model_type: 'ministral3', head_dim: 32,
    rope_parameters: { ...yarn, factor: 16, original_max_position_embeddings: 16, rope_theta: 1000, mscale: 1, mscale_all_dim: 1, beta_fast: 32, beta_slow: 1, llama_4_scaling_beta: 0.3 },
  },
} satisfies Record<string, Json>;

export type CheckpointName = keyof typeof CHECKPOINTS;

export const ORACLE_TOKENS = Array.from({ length: 48 }, (_, index) => (index * index * 31 + index * 17 + 5) % 256);

type Shapes = Record<string, number[]>;

function gemmaBlock(config: Json, index: number): Shapes {
  const isFull = config.layer_types?.[index] === FULL;
  const shares = index >= Number(config.num_hidden_layers) - Number(config.num_kv_shared_layers ?? 0);
  const [head, inner, side] = [
    isFull ? 64 : 32,
    shares ? 2 * INNER : INNER,
    Number(config.hidden_size_per_layer_input),
  ];
  const valuesAreKeys = isFull && config.attention_k_eq_v;
  const keys = [(valuesAreKeys ? 1 : KV_HEADS) * head, WIDTH];
  const norms = ['input', 'post_attention', 'pre_feedforward', 'post_feedforward'];
  // biome-ignore format: a table
  return {
    ...Object.fromEntries(norms.map((name) => [`${name}_layernorm`, [WIDTH]])),
    // As in published checkpoints, a block that shares a cache has these too.
    'self_attn.k_proj': keys, 'self_attn.k_norm': [head], ...(!valuesAreKeys && { 'self_attn.v_proj': keys }),
    'self_attn.q_proj': [HEADS * head, WIDTH], 'self_attn.q_norm': [head], 'self_attn.o_proj': [WIDTH, HEADS * head],
    'mlp.gate_proj': [inner, WIDTH], 'mlp.up_proj': [inner, WIDTH], 'mlp.down_proj': [WIDTH, inner],
    ...(side && { per_layer_input_gate: [side, WIDTH], per_layer_projection: [WIDTH, side], post_per_layer_input_norm: [WIDTH] }),
  };
}

function lfm2Block(config: Json, index: number): Shapes {
  const [head, keys] = [WIDTH / HEADS, [(KV_HEADS * WIDTH) / HEADS, WIDTH]];
  // biome-ignore format: a table
  return {
    operator_norm: [WIDTH], ffn_norm: [WIDTH], 'feed_forward.w1': [INNER, WIDTH], 'feed_forward.w2': [WIDTH, INNER], 'feed_forward.w3': [INNER, WIDTH],
    ...((config.full_attn_idxs as number[]).includes(index)
      ? { 'self_attn.q_proj': [WIDTH, WIDTH], 'self_attn.k_proj': keys, 'self_attn.v_proj': keys, 'self_attn.out_proj': [WIDTH, WIDTH], 'self_attn.q_layernorm': [head], 'self_attn.k_layernorm': [head] }
      : { 'conv.in_proj': [3 * WIDTH, WIDTH], 'conv.conv': [WIDTH, 1, 3], 'conv.out_proj': [WIDTH, WIDTH] }),
  };
}

/** Of the families whose blocks have little in common with Llama's. */
function ownShapes(config: Json): Shapes {
  const [isLfm2, side, blocks] = [
    config.model_type === 'lfm2',
    Number(config.hidden_size_per_layer_input),
    Number(config.num_hidden_layers),
  ];
  const weights: Shapes = { embed_tokens: [VOCAB, WIDTH], [isLfm2 ? 'embedding_norm' : 'norm']: [WIDTH] };
  const scalars: Shapes = {};
  if (side) {
    weights.embed_tokens_per_layer = [VOCAB, blocks * side];
    weights.per_layer_model_projection = [blocks * side, WIDTH];
    weights.per_layer_projection_norm = [side];
  }
  for (let index = 0; index < blocks; index++) {
    const block = (isLfm2 ? lfm2Block : gemmaBlock)(config, index);
    for (const [name, shape] of Object.entries(block)) weights[`layers.${index}.${name}`] = shape;
    if (config.model_type === 'gemma4_text') scalars[`model.layers.${index}.layer_scalar`] = [1];
  }
  return {
    ...Object.fromEntries(Object.entries(weights).map(([name, shape]) => [`model.${name}.weight`, shape])),
    ...scalars,
  };
}

function shapesOf(config: Json): Shapes {
  const type = config.model_type;
  if (/^(gemma|lfm2)/.test(String(type))) return ownShapes(config);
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
    add(at, { input_layernorm: [WIDTH], post_attention_layernorm: [WIDTH] });
    const [fused, half, down] = [
      [2 * INNER, WIDTH],
      [INNER, WIDTH],
      [WIDTH, INNER],
    ];
    if (type === 'granitemoehybrid') add(`${at}.shared_mlp`, { input_linear: fused, output_linear: down });
    else
      add(`${at}.mlp`, {
        down_proj: down,
        ...(type === 'phi3' ? { gate_up_proj: fused } : { gate_proj: half, up_proj: half }),
      });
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
    const isGain = /norm|scalar/.test(key) && name !== 'gemma3' && (name !== 'qwen35' || key.includes('linear_attn'));
    // Gemma 4 does not scale its scores, so its gains do.
    const size = name.startsWith('gemma4') && /[qk]_norm/.test(key) ? 0.4 : 1;
    const centre = isGain ? size : key.endsWith('A_log') ? -1.5 : 0;
    const reach = shape.length > 1 ? 2 / Math.sqrt(shape[shape.length - 1]) : 0.5 * size;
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
