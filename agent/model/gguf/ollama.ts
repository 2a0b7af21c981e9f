/** Ollama's converter has its own names for some keys and tensors. They are restated here as llama.cpp has them. */
import { ggufValue, type Metadata } from './metadata.js';
import type { TensorInfo } from './tensors.js';

const { f32, string, u32 } = ggufValue;

/** Under the architecture's prefix. */
const RENAMED_KEYS: Readonly<Record<string, string>> = {
  mrope_sections: 'rope.dimension_sections',
  'rope.mrope_section': 'rope.dimension_sections',
  'rope.global.freq_base': 'rope.freq_base',
  'rope.local.freq_base': 'rope.freq_base_swa',
  'rope.scaling.beta_fast': 'rope.scaling.yarn_beta_fast',
  'rope.scaling.beta_slow': 'rope.scaling.yarn_beta_slow',
  'rope.scaling.extrapolation_factor': 'rope.scaling.yarn_ext_factor',
  'rope.scaling.mscale_all_dim': 'rope.scaling.yarn_log_multiplier',
  'rope.scaling_beta': 'attention.temperature_scale',
};

/** With these values, they say what llama.cpp's files take for granted. */
const IMPLIED_KEYS = { 'rope.mrope_interleaved': true, 'ssm.v_head_reordered': true, 'rope.scaling.mscale': 1 };

/** Ollama keeps a model's image and audio encoders in its one file, and a draft block under `mtp.`. */
export const ENCODER_KEYS =
  /^(vision|audio|mm)\.|^(image|vision_start|vision_end)_token_(id|index)$|^spatial_merge_size$/;
export const ENCODER_TENSORS = /^(v|a|mm|model\.vision_tower)\./;
export const DRAFT_TENSORS = /^mtp\./;

function splitsByDefault(metadata: Metadata): boolean {
  return ['', 'default'].includes(metadata.string('tokenizer.ggml.pre', ''));
}

/** What a family's files get wrong or leave out. The keys still have Ollama's names here. */
const MENDS = new Map<string, (metadata: Metadata) => void>(
  Object.entries({
    qwen35(metadata: Metadata): void {
      const key = 'qwen35.attention.head_count_kv';
      if (metadata.get(key)?.type !== 'array') return;
      const counts = Array.from(metadata.numbers(key));
      const [count, other] = new Set(counts.filter(Boolean));
      if (count === undefined || other !== undefined) return;
      metadata.set(key, u32(count));
      metadata.set(
        'qwen35.attention.recurrent_layers',
        ggufValue.array(
          'bool',
          counts.map((each) => Number(!each)),
        ),
      );
    },
    gemma3(metadata: Metadata): void {
      const has = (key: string): boolean => metadata.has(`gemma3.${key}`);
      const epsilon = 'attention.layer_norm_rms_epsilon';
      const isTheirs = !has(epsilon) || has('rope.local.freq_base');
      if (!isTheirs) return;
      if (!has(epsilon)) metadata.set(`gemma3.${epsilon}`, f32(1e-6));
      if (!has('rope.freq_base') && !has('rope.global.freq_base')) metadata.set('gemma3.rope.freq_base', f32(1e6));
      // The sizes from 4B up, which are those with a tower and the long context, scale their global layers.
      const isLarge = has('vision.block_count') || metadata.integer('gemma3.context_length', 0) >= 131_072;
      if (!isLarge || has('rope.scaling.type')) return;
      metadata.set('gemma3.rope.scaling.type', string('linear')).set('gemma3.rope.scaling.factor', f32(8));
    },
    gemma4(metadata: Metadata): void {
      const hasMerges = metadata.has('tokenizer.ggml.merges');
      if (hasMerges && metadata.string('tokenizer.ggml.model', '') === 'llama') {
        metadata.set('tokenizer.ggml.model', string('gemma4'));
      }
    },
    lfm2(metadata: Metadata): void {
      if (splitsByDefault(metadata)) metadata.set('tokenizer.ggml.pre', string('lfm2'));
    },
    mistral3(metadata: Metadata): void {
      if (splitsByDefault(metadata)) metadata.set('tokenizer.ggml.pre', string('tekken'));
      // A model without scaling gets these keys too, with empty values.
      if (!['', 'default'].includes(metadata.string('mistral3.rope.scaling.type', 'none'))) return;
      for (const key of ['type', 'factor', 'beta_fast', 'beta_slow']) metadata.delete(`mistral3.rope.scaling.${key}`);
    },
  }),
);

function architectureOf(metadata: Metadata): string {
  return String(metadata.get('general.architecture')?.value);
}

export function restateKeys(metadata: Metadata): Metadata {
  const family = architectureOf(metadata);
  MENDS.get(family)?.(metadata);
  for (const [theirs, usual] of Object.entries(RENAMED_KEYS)) {
    const value = metadata.get(`${family}.${theirs}`);
    if (value && !metadata.has(`${family}.${usual}`)) metadata.set(`${family}.${usual}`, value);
    metadata.delete(`${family}.${theirs}`);
  }
  for (const [key, implied] of Object.entries(IMPLIED_KEYS)) {
    if (metadata.get(`${family}.${key}`)?.value === implied) metadata.delete(`${family}.${key}`);
  }
  return metadata;
}

export function restateTensors(metadata: Metadata, tensors: readonly TensorInfo[]): TensorInfo[] {
  const isTheirLfm2 =
    architectureOf(metadata) === 'lfm2' && !tensors.some(({ name }) => name === 'token_embd_norm.weight');
  const gate = tensors.find(({ name }) => name === 'blk.0.ffn_gate.weight');
  // It gives config.json's size, from which the real one is derived.
  if (isTheirLfm2 && gate) metadata.set('lfm2.feed_forward_length', u32(gate.shape[1]));
  const rename = (name: string): string =>
    isTheirLfm2 && name === 'output_norm.weight' ? 'token_embd_norm.weight' : name.replace(/\.ssm_dt$/, '$&.bias');
  return tensors.map((tensor) => ({ ...tensor, name: rename(tensor.name) }));
}
