/** A config.json's sizes and scales as GGUF keys, without the family's prefix. RoPE has a file of its own. */
import { GLOBAL_INTERVAL } from '../families/gemma.js';
import type { FamilyName } from '../families/index.js';
import { type GgufValue, ggufValue } from '../gguf/metadata.js';
import { type BlockConfig, blocksOf, globalHeadSize } from './blocks.js';
import type { Config } from './config.js';

const { array, bool, f32, u32 } = ggufValue;

type Keys = Record<string, GgufValue>;

/** One number if all blocks agree. */
function perBlock(counts: readonly number[]): GgufValue {
  return counts[0] > 0 && new Set(counts).size === 1 ? u32(counts[0]) : array('i32', counts);
}

function gemmaKeys({ sliding_window: window = 0, final_logit_softcapping: cap }: Config): Keys {
  return { 'attention.sliding_window': u32(window), ...(cap && { final_logit_softcapping: f32(cap) }) };
}

const OWN_KEYS: Partial<Record<FamilyName, (config: Config, blocks: readonly BlockConfig[]) => Keys>> = {
  qwen35: (config) => ({
    'ssm.conv_kernel': u32(config.linear_conv_kernel_dim),
    'ssm.state_size': u32(config.linear_key_head_dim),
    'ssm.group_count': u32(config.linear_num_key_heads),
    'ssm.time_step_rank': u32(config.linear_num_value_heads),
    'ssm.inner_size': u32(config.linear_num_value_heads * config.linear_value_head_dim),
    full_attention_interval: u32(config.full_attention_interval),
  }),
  gemma3: (config) => ({
    ...gemmaKeys(config),
    ...(config.sliding_window_pattern !== GLOBAL_INTERVAL && {
      'attention.sliding_window_pattern': u32(config.sliding_window_pattern),
    }),
  }),
  gemma4: (config, blocks) => ({
    ...gemmaKeys(config),
    'attention.sliding_window_pattern': array(
      'bool',
      blocks.map(({ type }) => Number(type === 'sliding_attention')),
    ),
    'attention.key_length_swa': u32(config.head_dim),
    'attention.value_length_swa': u32(config.head_dim),
    'attention.shared_kv_layers': u32(config.num_kv_shared_layers),
    embedding_length_per_layer_input: u32(config.hidden_size_per_layer_input),
  }),
  granite: (config) => ({
    'attention.scale': f32(config.attention_multiplier),
    embedding_scale: f32(config.embedding_multiplier),
    residual_scale: f32(config.residual_multiplier),
    logit_scale: f32(config.logits_scaling),
    'rope.scaling.finetuned': bool(config.position_embedding_type === 'rope'),
  }),
  lfm2: (config) => ({ 'shortconv.l_cache': u32(config.conv_L_cache) }),
};

export function familyKeys(config: Config, mtpBlocks: number): Keys {
  const blocks = blocksOf(config);
  const own = OWN_KEYS[config.family]?.(config, blocks) ?? {};
  // A family that has no window of its own is exact within one.
  const window = ('attention.sliding_window' in own ? 0 : config.sliding_window) || Infinity;
  return {
    block_count: u32(blocks.length + mtpBlocks),
    context_length: u32(Math.min(config.max_position_embeddings, window)),
    embedding_length: u32(config.hidden_size),
    feed_forward_length: perBlock(blocks.map(({ feedForward }) => feedForward)),
    vocab_size: u32(config.vocab_size),
    'attention.head_count': u32(config.num_attention_heads),
    'attention.head_count_kv': perBlock(blocks.map(({ type, kvHeads }) => (type === 'conv' ? 0 : kvHeads))),
    'attention.key_length': u32(globalHeadSize(config)),
    'attention.value_length': u32(globalHeadSize(config)),
    'attention.layer_norm_rms_epsilon': f32(config.rms_norm_eps),
    ...own,
    ...(mtpBlocks > 0 && { nextn_predict_layers: u32(mtpBlocks) }),
  };
}
