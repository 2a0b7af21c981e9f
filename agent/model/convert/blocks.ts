/** What each block of a config.json is, where a model's blocks differ. */
import { NO_ROPE_INTERVAL } from '../families/smollm3.js';
import { quoted } from '../gguf/format.js';
import { type Config, unsupported } from './config.js';

export interface BlockConfig {
  /** In the words of `layer_types`. */
  readonly type: 'full_attention' | 'sliding_attention' | 'linear_attention' | 'conv';
  readonly headSize: number;
  readonly kvHeads: number;
  readonly feedForward: number;
  /** It reads an earlier block's keys and values. */
  readonly sharesCache?: boolean;
}

/** The type that the family gives the block. Those that take any pattern follow `layer_types`. */
function typeOf(config: Config, index: number): BlockConfig['type'] {
  const stated = config.layer_types?.[index];
  const every = (interval: number): boolean => (index + 1) % interval === 0;
  switch (config.family) {
    case 'qwen35':
      return every(config.full_attention_interval) ? 'full_attention' : 'linear_attention';
    case 'gemma3':
      return every(config.sliding_window_pattern) ? 'full_attention' : 'sliding_attention';
    case 'gemma4': {
      const slides = stated ? stated === 'sliding_attention' : !every(config.sliding_window_pattern);
      return slides && index < config.num_hidden_layers - 1 ? 'sliding_attention' : 'full_attention';
    }
    case 'lfm2':
      return (stated ? stated === 'conv' : config.full_attn_idxs?.includes(index) === false)
        ? 'conv'
        : 'full_attention';
    default:
      return 'full_attention';
  }
}

function checkBlock(config: Config, index: number, type: BlockConfig['type']): void {
  const { path, family } = config;
  const stated = config.layer_types?.[index]?.replace(/^attention$/, 'full_attention') ?? type;
  if (family === 'granite' && stated !== type) {
    throw unsupported(
      path,
      'a Granite with Mamba layers',
      'use one without "h" in its name, such as granite-4.0-micro',
    );
  }
  if (stated !== type) throw unsupported(path, `this pattern of layer_types (${quoted(stated)})`);
  const lacksRope = config.no_rope_layers
    ? !config.no_rope_layers[index]
    : (index + 1) % config.no_rope_layer_interval === 0;
  if (family === 'smollm3' && lacksRope !== ((index + 1) % NO_ROPE_INTERVAL === 0)) {
    throw unsupported(path, `leaving RoPE out of other blocks than every ${NO_ROPE_INTERVAL}th`);
  }
}

/** Gemma 4's global blocks have heads of their own, which newer configs list block by block. */
function gemma4Sizes(config: Config, index: number, type: BlockConfig['type']): Partial<BlockConfig> {
  const kvHeads = config.attention_k_eq_v ? config.num_global_key_value_heads : undefined;
  const ofType = type === 'full_attention' ? { head_dim: config.global_head_dim, num_key_value_heads: kvHeads } : {};
  const own = config.per_layer_config
    ? Object.entries(config.per_layer_config).find(([key]) => Number(key) === index)?.[1]
    : ofType;
  const sharesCache = index >= config.num_hidden_layers - config.num_kv_shared_layers;
  return {
    headSize: own?.head_dim ?? config.head_dim,
    kvHeads: own?.num_key_value_heads ?? config.num_key_value_heads,
    feedForward: (sharesCache && config.use_double_wide_mlp ? 2 : 1) * config.intermediate_size,
    sharesCache,
  };
}

export function plainBlock(config: Config): BlockConfig {
  const { head_dim: headSize, num_key_value_heads: kvHeads, intermediate_size: feedForward } = config;
  return { type: 'full_attention', headSize, kvHeads, feedForward };
}

export function blocksOf(config: Config): BlockConfig[] {
  return Array.from({ length: config.num_hidden_layers }, (_, index) => {
    const type = typeOf(config, index);
    checkBlock(config, index, type);
    return { ...plainBlock(config), type, ...(config.family === 'gemma4' && gemma4Sizes(config, index, type)) };
  });
}

/** Of the blocks that see the whole context. */
export function globalHeadSize(config: Config): number {
  return blocksOf(config).find(({ type }) => type === 'full_attention')?.headSize ?? config.head_dim;
}
