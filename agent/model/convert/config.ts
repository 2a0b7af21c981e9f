/** A model's config.json: the keys that we implement, and a refusal of those that would change the arithmetic. */
import { join } from 'node:path';
import { z } from 'zod';
import { HexlingError } from '../../errors.js';
import type { FamilyName } from '../families/index.js';
import { quoted } from '../gguf/format.js';
import { check, readJson } from '../safetensors/json.js';
import { MODEL_TYPES, type ModelType } from './model-types.js';

const size = z
  .int()
  .min(1)
  .max(2 ** 24);
const positive = z.number().positive().max(1e30);
const tokenIds = z.union([z.int(), z.array(z.int())]);

export const specialIdsSchema = z.object({
  bos_token_id: tokenIds.nullish(),
  eos_token_id: tokenIds.nullish(),
  pad_token_id: tokenIds.nullish(),
});

const configSchema = specialIdsSchema.extend({
  model_type: z.string(),
  vocab_size: size.max(2 ** 21),
  hidden_size: size,
  intermediate_size: size,
  num_hidden_layers: size.max(1024),
  num_attention_heads: size,
  num_key_value_heads: size.optional(),
  head_dim: size.max(4096).optional(),
  max_position_embeddings: size,
  original_max_position_embeddings: size.optional(),
  rms_norm_eps: positive,
  tie_word_embeddings: z.boolean().default(false),
  attention_bias: z.boolean().default(false),
  sliding_window: z
    .int()
    .nonnegative()
    .max(2 ** 31)
    .optional(),
  use_sliding_window: z.boolean().optional(),
  layer_types: z.array(z.string()).optional(),
  rope_theta: positive.optional(),
  partial_rotary_factor: positive.max(1).optional(),
  rope_scaling: z.record(z.string(), z.unknown()).optional(),
  rope_parameters: z.record(z.string(), z.unknown()).optional(),
  full_attention_interval: size.default(4),
  linear_conv_kernel_dim: size.default(4),
  linear_key_head_dim: size.default(128),
  linear_value_head_dim: size.default(128),
  linear_num_key_heads: size.default(16),
  linear_num_value_heads: size.default(32),
  mtp_num_hidden_layers: z.int().min(0).max(8).default(0),
  // Gemma
  sliding_window_pattern: size.default(6),
  rope_local_base_freq: positive.default(10_000),
  query_pre_attn_scalar: positive.default(256),
  final_logit_softcapping: positive.optional(),
  global_head_dim: size.max(4096).default(512),
  num_global_key_value_heads: size.optional(),
  per_layer_config: z
    .record(z.string(), z.strictObject({ head_dim: size.max(4096).optional(), num_key_value_heads: size.optional() }))
    .optional(),
  attention_k_eq_v: z.boolean().default(false),
  num_kv_shared_layers: z.int().min(0).default(0),
  use_double_wide_mlp: z.boolean().default(false),
  hidden_size_per_layer_input: z.int().min(0).max(4096).default(0),
  // Granite
  attention_multiplier: positive.default(1),
  embedding_multiplier: positive.default(1),
  residual_multiplier: positive.default(1),
  logits_scaling: positive.default(1),
  position_embedding_type: z.string().default('rope'),
  // LFM2
  conv_L_cache: size.min(2).default(3),
  full_attn_idxs: z.array(z.int()).optional(),
  // SmolLM3
  no_rope_layer_interval: size.default(4),
  no_rope_layers: z.array(z.int()).optional(),
});

export type Config = z.infer<typeof configSchema> & {
  readonly path: string;
  readonly family: FamilyName;
  readonly num_key_value_heads: number;
  readonly head_dim: number;
};

/** Keys of related models that change the arithmetic, with the values at which they change nothing. */
const NEUTRAL_VALUES: Record<string, readonly unknown[]> = {
  hidden_act: ['silu', 'swish'],
  hidden_activation: ['silu', 'swish'],
  output_gate_type: ['silu', 'swish'],
  mlp_bias: [false],
  conv_bias: [false],
  enable_moe_block: [false],
  lm_head_bias: [false],
  rope_interleaved: [false],
  attn_output_gate: [true],
  is_causal: [true],
  use_bidirectional_attention: [false],
  mtp_use_dedicated_embeddings: [false],
  alibi: [false],
  clip_qkv: [],
  attn_logit_softcapping: [],
  final_logit_softcapping: [],
  query_pre_attn_scalar: [],
  attention_multiplier: [],
  attention_chunk_size: [],
  no_rope_layers: [],
  embedding_multiplier: [1],
  residual_multiplier: [1],
  logits_scaling: [1],
  logit_scale: [1],
  scale_emb: [1],
  scale_depth: [],
  num_experts: [0],
  num_local_experts: [0],
};

export function unsupported(path: string, what: string, remedy = 'choose another model'): HexlingError {
  return new HexlingError('unsupported_model', `${path}: ${what} is not implemented; ${remedy}`);
}

/** transformers writes null for a key that is not set. */
export function withoutNulls(record: Record<string, unknown>): Record<string, unknown> {
  return Object.fromEntries(Object.entries(record).filter(([, value]) => value !== null));
}

function refuseUnimplemented(path: string, raw: Record<string, unknown>, { accepts }: ModelType): void {
  if (raw.quantization_config || raw.quantization) {
    throw unsupported(
      path,
      'reading quantized safetensors (quantization_config)',
      'use the unquantized model or a GGUF',
    );
  }
  for (const [key, neutral] of Object.entries(NEUTRAL_VALUES)) {
    const accepted = accepts?.[key] ?? neutral;
    if (key in raw && accepted !== true && !accepted.includes(raw[key]))
      throw unsupported(path, `${key} = ${quoted(JSON.stringify(raw[key]).replaceAll('"', ''))}`);
  }
}

function checkLayers(config: Config): void {
  const { path, family, layer_types: types } = config;
  if (config.use_sliding_window && !types) throw unsupported(path, 'use_sliding_window');
  if (config.attention_bias && family !== 'qwen2') throw unsupported(path, `attention_bias in the ${family} family`);
  if (config.num_attention_heads % config.num_key_value_heads !== 0 || config.head_dim % 2 !== 0) {
    throw unsupported(
      path,
      `${config.num_attention_heads} heads of ${config.head_dim} over ${config.num_key_value_heads} KV heads`,
    );
  }
  const evenHeads = config.linear_num_value_heads % config.linear_num_key_heads === 0;
  if (family === 'qwen35' && (config.linear_key_head_dim !== config.linear_value_head_dim || !evenHeads)) {
    throw unsupported(path, 'a delta net whose value heads are not whole groups of heads of the key size');
  }
}

export async function readConfig(folder: string): Promise<Config> {
  const path = join(folder, 'config.json');
  const outer = await readJson(path, z.looseObject({ text_config: z.looseObject({}).nullish() }));
  if (!outer)
    throw new HexlingError('model_not_found', `${path} is missing; name a .gguf file or a model's whole folder`);
  // A model with a vision tower keeps its language model's keys apart.
  const given = { ...withoutNulls(outer), ...withoutNulls(outer.text_config ?? {}) };
  const { model_type: modelType } = check(path, z.object({ model_type: z.string() }), given);
  const type = MODEL_TYPES.get(modelType.replace(/_text$/, ''));
  if (!type) {
    throw unsupported(
      path,
      `the model type ${quoted(modelType)}`,
      `choose a model of type ${[...MODEL_TYPES.keys(), 'bert', 'whisper'].join(', ')}`,
    );
  }
  const raw = { ...type.defaults, ...given };
  refuseUnimplemented(path, raw, type);
  const parsed = check(path, configSchema, { ...raw, ...type.restate?.(raw, outer.text_config ?? outer) });
  const firstAttention = parsed.layer_types?.indexOf('full_attention') ?? -1;
  const config = {
    ...parsed,
    path,
    family: type.family,
    num_key_value_heads: parsed.num_key_value_heads ?? parsed.num_attention_heads,
    head_dim: parsed.head_dim ?? parsed.hidden_size / parsed.num_attention_heads,
    full_attention_interval: firstAttention >= 0 ? firstAttention + 1 : parsed.full_attention_interval,
    sliding_window_pattern: firstAttention >= 0 ? firstAttention + 1 : parsed.sliding_window_pattern,
    // Other types carry this key without using it.
    sliding_window: /^(mistral|ministral3|phi3|gemma)/.test(modelType) ? parsed.sliding_window : undefined,
  };
  checkLayers(config);
  return config;
}
