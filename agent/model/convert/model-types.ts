/** The `model_type`s of config.json that we convert, and what transformers assumes where their configs are silent. */
import type { FamilyName } from '../families/index.js';

type Raw = Readonly<Record<string, unknown>>;

export interface ModelType {
  readonly family: FamilyName;
  readonly defaults: Raw;
  /** Keys that are refused in other types, with the values that this one implements; `true` stands for any. */
  readonly accepts?: Readonly<Record<string, true | readonly unknown[]>>;
  /** Its own keys under the usual names. It is given the config with its defaults, and the config as written. */
  restate?(raw: Raw, written: Raw): Raw;
}

const limits = (rms_norm_eps: number, max_position_embeddings: number) => ({ rms_norm_eps, max_position_embeddings });

// Gemma's configs leave out whatever has its default value.
const GEMMA = {
  ...limits(1e-6, 131_072),
  hidden_size: 2304,
  intermediate_size: 9216,
  num_attention_heads: 8,
  num_key_value_heads: 4,
  head_dim: 256,
  rope_theta: 1e6,
  tie_word_embeddings: true,
};
const GELU = ['gelu_pytorch_tanh'];
const GEMMA_ACCEPTS = { hidden_act: GELU, hidden_activation: GELU, final_logit_softcapping: true } as const;

const GRANITE_ACCEPTS = {
  attention_multiplier: true,
  embedding_multiplier: true,
  residual_multiplier: true,
  logits_scaling: true,
} as const;

/** LFM2's config gives a size from which the feed-forward's is derived. */
function lfm2FeedForward(raw: Raw, written: Raw): unknown {
  const stated = raw.block_ff_dim ?? raw.intermediate_size;
  if (raw.block_auto_adjust_ff_dim === false) return stated;
  const twoThirds = Math.floor((2 * Number(stated)) / 3);
  if (written.block_ffn_dim_multiplier === null) return twoThirds;
  const multiple = Number(raw.block_multiple_of ?? 256);
  return multiple * Math.ceil(Math.floor(Number(raw.block_ffn_dim_multiplier ?? 1) * twoThirds) / multiple);
}

export const MODEL_TYPES: ReadonlyMap<string, ModelType> = new Map(
  Object.entries<ModelType>({
    llama: { family: 'llama', defaults: limits(1e-6, 2048) },
    mistral: { family: 'llama', defaults: limits(1e-6, 131_072) },
    qwen2: { family: 'qwen2', defaults: limits(1e-6, 32_768) },
    qwen3: { family: 'qwen3', defaults: { ...limits(1e-6, 32_768), head_dim: 128 } },
    phi3: { family: 'phi3', defaults: { ...limits(1e-5, 4096), original_max_position_embeddings: 4096 } },
    qwen3_5: { family: 'qwen35', defaults: { ...limits(1e-6, 32_768), head_dim: 256, partial_rotary_factor: 0.25 } },
    gemma3: {
      family: 'gemma3',
      defaults: { ...GEMMA, vocab_size: 262_208, num_hidden_layers: 26, sliding_window: 4096 },
      accepts: { ...GEMMA_ACCEPTS, query_pre_attn_scalar: true },
    },
    gemma4: {
      family: 'gemma4',
      defaults: {
        ...GEMMA,
        vocab_size: 262_144,
        num_hidden_layers: 30,
        sliding_window: 512,
        hidden_size_per_layer_input: 256,
      },
      // Only an image's tokens see ahead.
      accepts: { ...GEMMA_ACCEPTS, use_bidirectional_attention: ['vision'] },
    },
    granite: { family: 'granite', defaults: limits(1e-6, 2048), accepts: GRANITE_ACCEPTS },
    granitemoehybrid: {
      family: 'granite',
      defaults: {
        ...limits(1e-6, 2048),
        layer_types: ['mamba'],
        num_local_experts: 8,
        shared_intermediate_size: 1024,
        position_embedding_type: 'nope',
      },
      accepts: GRANITE_ACCEPTS,
      restate: (raw) => ({ intermediate_size: raw.shared_intermediate_size }),
    },
    lfm2: {
      family: 'lfm2',
      defaults: { ...limits(1e-5, 128_000), num_key_value_heads: 8, rope_theta: 1e6, tie_word_embeddings: true },
      restate: (raw, written) => ({
        intermediate_size: lfm2FeedForward(raw, written),
        rms_norm_eps: raw.norm_eps ?? raw.rms_norm_eps,
        tie_word_embeddings: raw.tie_embedding ?? raw.tie_word_embeddings,
      }),
    },
    smollm3: {
      family: 'smollm3',
      defaults: { ...limits(1e-6, 32_768), num_key_value_heads: 4, rope_theta: 2e6, tie_word_embeddings: true },
      accepts: { no_rope_layers: true },
    },
    ministral3: {
      family: 'mistral3',
      // The model with the vision tower ties its head unless it has stored one.
      defaults: { ...limits(1e-5, 262_144), num_key_value_heads: 8, head_dim: 128, tie_word_embeddings: true },
    },
  }),
);
