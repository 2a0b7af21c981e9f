/** The rotary settings of a config.json, as GGUF keys and tensors. */
import { z } from 'zod';
import { quoted } from '../gguf/format.js';
import { type GgufValue, ggufValue } from '../gguf/metadata.js';
import { badFile, check } from '../safetensors/json.js';
import { globalHeadSize } from './blocks.js';
import { type Config, unsupported, withoutNulls } from './config.js';
import { computedVector, type SourceTensor } from './source.js';

const { bool, f32, u32, string } = ggufValue;

export interface Rope {
  /** Without the family's prefix. */
  readonly keys: Record<string, GgufValue>;
  readonly tensors?: SourceTensor[];
}

const positive = z.number().positive().max(1e30);
const schema = z.object({
  rope_type: z.string().optional(),
  type: z.string().optional(),
  rope_theta: positive.optional(),
  partial_rotary_factor: positive.max(1).optional(),
  original_max_position_embeddings: z
    .int()
    .min(2)
    .max(2 ** 24)
    .optional(),
  factor: positive.optional(),
  attention_factor: positive.optional(),
  // vLLM's key, in DeepSeek's Qwen3: it multiplies YaRN's usual magnitude, where `attention_factor` replaces it.
  attn_factor: positive.optional(),
  low_freq_factor: positive.default(1),
  high_freq_factor: positive.default(4),
  long_factor: z.array(positive).default([]),
  short_factor: z.array(positive).default([]),
  beta_fast: positive.default(32),
  beta_slow: positive.default(1),
  truncate: z.boolean().default(true),
  // Together they replace YaRN's usual magnitude; transformers ignores either alone.
  mscale: z.number().min(0).max(100).optional(),
  mscale_all_dim: z.number().min(0).max(100).optional(),
  // Ministral's: how queries grow past the original context, and a copy of the outer key.
  llama_4_scaling_beta: z.number().min(0).max(100).optional(),
  max_position_embeddings: z.int().optional(),
  // For text, every section has the same position.
  mrope_section: z.array(z.int().min(0).max(4096)).max(4).default([11, 11, 10]),
  mrope_interleaved: z.boolean().optional(),
});

type Settings = z.infer<typeof schema> & { base: number; dimensions: number; original: number; factor: number };

/** Slow pairs are slowed by `factor`, fast ones are left alone, and those between are blended. */
function llama3Divisors({
  base,
  dimensions,
  original,
  factor,
  low_freq_factor: low,
  high_freq_factor: high,
}: Settings) {
  return Array.from({ length: dimensions / 2 }, (_, pair) => {
    const turns = (original * base ** ((-2 * pair) / dimensions)) / (2 * Math.PI);
    const kept = turns >= high ? 1 : turns <= low ? 0 : (turns - low) / (high - low);
    return 1 / (kept + (1 - kept) / factor);
  });
}

function yarn(settings: Settings): Rope {
  const { factor, original, mscale, mscale_all_dim: allDimensions, beta_fast: fast, beta_slow: slow } = settings;
  const growth = (weight: number): number => 1 + 0.1 * weight * Math.log(Math.max(1, factor));
  const magnitude = settings.attention_factor ?? (mscale && allDimensions && growth(mscale) / growth(allDimensions));
  // Readers apply YaRN's usual magnitude themselves, and multiply it by this key.
  const multiplier = magnitude ? magnitude / growth(1) : settings.attn_factor;
  return {
    keys: {
      'rope.scaling.type': string('yarn'),
      'rope.scaling.factor': f32(factor),
      'rope.scaling.original_context_length': u32(original),
      ...(multiplier && { 'rope.scaling.attn_factor': f32(multiplier) }),
      ...(fast !== 32 && { 'rope.scaling.yarn_beta_fast': f32(fast) }),
      ...(slow !== 1 && { 'rope.scaling.yarn_beta_slow': f32(slow) }),
      ...(!settings.truncate && { 'rope.scaling.yarn_truncate': bool(false) }),
    },
  };
}

function longRope({ path }: Config, settings: Settings): Rope {
  const { factor, original, dimensions, long_factor: long, short_factor: short } = settings;
  if (long.length !== dimensions / 2 || short.length !== dimensions / 2) {
    throw badFile(path, `long_factor and short_factor must each have ${dimensions / 2} numbers`);
  }
  const magnitude = settings.attention_factor ?? Math.sqrt(1 + Math.log(Math.max(1, factor)) / Math.log(original));
  return {
    keys: { 'rope.scaling.original_context_length': u32(original), 'rope.scaling.attn_factor': f32(magnitude) },
    tensors: [computedVector('rope_factors_long.weight', long), computedVector('rope_factors_short.weight', short)],
  };
}

/** Gemma 4 turns only a head's first pairs. GGUF stops the others by dividing their frequencies by this. */
const STOPPED = 1e30;

function proportional({ dimensions, partial_rotary_factor: share = 1 }: Settings, factor: number): Rope {
  const turning = Math.floor((share * dimensions) / 2);
  const divisors = Array.from({ length: dimensions / 2 }, (_, pair) => (pair < turning ? factor : STOPPED));
  return { keys: {}, tensors: [computedVector('rope_freqs.weight', divisors)] };
}

const kindOf = (settings: z.infer<typeof schema>): string => settings.rope_type ?? settings.type ?? 'default';

function scaling(config: Config, settings: Settings): Rope {
  const kind = kindOf(settings);
  if (settings.attn_factor !== undefined && (kind !== 'yarn' || config.family === 'phi3')) {
    throw unsupported(config.path, 'the RoPE setting "attn_factor" outside YaRN');
  }
  if (config.family === 'gemma4' && ['default', 'proportional'].includes(kind)) {
    return proportional(settings, kind === 'default' ? 1 : settings.factor);
  }
  if (kind === 'default') return { keys: {} };
  if (kind === 'linear')
    return { keys: { 'rope.scaling.type': string(kind), 'rope.scaling.factor': f32(settings.factor) } };
  // The first Phi-3 models call long RoPE `su` or `yarn`.
  if (config.family === 'phi3' && ['longrope', 'su', 'yarn'].includes(kind)) return longRope(config, settings);
  if (kind === 'yarn') return yarn(settings);
  if (config.family === 'llama' && kind === 'llama3') {
    return { keys: {}, tensors: [computedVector('rope_freqs.weight', llama3Divisors(settings))] };
  }
  throw unsupported(config.path, `RoPE scaling of type ${quoted(kind)} in the ${config.family} family`);
}

function parse({ path }: Config, ...parts: unknown[]): z.infer<typeof schema> {
  const raw = withoutNulls(Object.assign({}, ...parts));
  const unknown = Object.keys(raw).find((key) => !Object.hasOwn(schema.shape, key));
  if (unknown !== undefined) throw unsupported(path, `the RoPE setting ${quoted(unknown)}`);
  return check(path, schema, raw);
}

/** Gemma's blocks with a window have a rotation of their own. */
function windowKeys(config: Config): Rope['keys'] {
  const given = parse(config, config.rope_parameters?.sliding_attention);
  if (kindOf(given) !== 'default' || (given.partial_rotary_factor ?? 1) !== 1) {
    throw unsupported(config.path, 'scaled or partial RoPE in the blocks with a window');
  }
  return {
    'rope.freq_base_swa': f32(given.rope_theta ?? config.rope_local_base_freq),
    ...(config.family === 'gemma4' && { 'rope.dimension_count_swa': u32(config.head_dim) }),
  };
}

function globalSettings(config: Config): z.infer<typeof schema> {
  const { family, rope_parameters: parameters, rope_scaling: older } = config;
  if (!family.startsWith('gemma')) return parse(config, parameters, older);
  const usual = family === 'gemma4' ? { rope_type: 'proportional', partial_rotary_factor: 0.25 } : {};
  return parse(config, parameters?.full_attention ?? usual, older);
}

export function convertRope(config: Config): Rope {
  const given = globalSettings(config);
  const isProportional = kindOf(given) === 'proportional';
  const headSize = globalHeadSize(config);
  const base = given.rope_theta ?? config.rope_theta ?? 10_000;
  const share = isProportional ? 1 : (given.partial_rotary_factor ?? config.partial_rotary_factor ?? 1);
  const dimensions = Math.floor(headSize * share);
  const mayBePartial = config.family === 'phi3' || config.family === 'qwen35';
  if (dimensions === 0 || dimensions % 2 !== 0 || (dimensions < headSize && !mayBePartial)) {
    throw unsupported(config.path, `a partial_rotary_factor that rotates ${dimensions} of ${headSize} dimensions`);
  }
  const original =
    config.original_max_position_embeddings ?? given.original_max_position_embeddings ?? config.max_position_embeddings;
  const factor = given.factor ?? (isProportional ? 1 : config.max_position_embeddings / original);
  const { keys, tensors } = scaling(config, { ...given, base, dimensions, original, factor });
  const sections = [...given.mrope_section, 0, 0, 0, 0].slice(0, 4);
  return {
    keys: {
      'rope.freq_base': f32(base),
      'rope.dimension_count': u32(dimensions),
      ...(config.family === 'qwen35' && { 'rope.dimension_sections': ggufValue.array('i32', sections) }),
      // llama.cpp requires this key of every phi3 file.
      ...(config.family === 'phi3' && { 'rope.scaling.original_context_length': u32(original) }),
      ...(config.family.startsWith('gemma') && windowKeys(config)),
      ...(config.family === 'mistral3' && {
        'attention.temperature_scale': f32(given.llama_4_scaling_beta ?? 0),
        'rope.scaling.original_context_length': u32(original),
      }),
      ...keys,
    },
    tensors,
  };
}
