/** The vision tower in a folder of safetensors, as the mmproj file that llama.cpp would write for it. */
import { join } from 'node:path';
import { z } from 'zod';
import { ggufValue } from '../gguf/metadata.js';
import { check, readJson } from '../safetensors/json.js';
import { CHANNELS, type TowerKind } from '../vision/tower.js';
import { withoutNulls } from './config.js';
import type { FolderPlan, TensorMap } from './tensor-maps.js';

const { array, bool, f32, string, u32 } = ggufValue;

export const PREPROCESSOR_FILES = ['preprocessor_config.json', 'processor_config.json'];

/** What transformers assumes where a config is silent. */
const SMOL = {
  hidden_size: 1152,
  intermediate_size: 3072,
  num_hidden_layers: 12,
  num_attention_heads: 16,
  image_size: 224,
  patch_size: 32,
};
const QWEN = {
  hidden_size: 1152,
  intermediate_size: 4304,
  depth: 27,
  num_heads: 16,
  patch_size: 16,
  num_position_embeddings: 2304,
};

const size = z
  .int()
  .min(1)
  .max(2 ** 16);
const shared = z.object({
  hidden_size: size,
  intermediate_size: size,
  patch_size: size.max(64),
  layer_norm_eps: z.number().positive().default(1e-6),
  hidden_act: z.literal('gelu_pytorch_tanh').optional(),
});
const smolSchema = shared.extend({
  num_hidden_layers: size.max(256),
  num_attention_heads: size,
  image_size: size,
  scale_factor: size.default(2),
});
const qwenSchema = shared.extend({
  depth: size.max(256),
  num_heads: size,
  num_position_embeddings: size,
  spatial_merge_size: size.default(2),
  temporal_patch_size: z.literal(2).optional(),
});

const byChannel = z.array(z.number()).length(CHANNELS).default([0.5, 0.5, 0.5]);
const preprocessorSchema = z.object({
  image_mean: byChannel,
  image_std: byChannel,
  size: z.object({ longest_edge: z.int().positive().optional() }).nullish(),
});

const outerSchema = z.object({
  model_type: z.string().optional(),
  scale_factor: z.unknown().optional(),
  text_config: z.object({ hidden_size: size.optional() }).nullish(),
  vision_config: z.looseObject({}).nullish(),
});

type Common = z.infer<typeof shared>;

interface TowerPlan extends Common {
  readonly kind: TowerKind;
  readonly blocks: number;
  readonly heads: number;
  readonly image: number;
  readonly merge: number;
  readonly maps: readonly TensorMap[];
}

/** A weight and its bias. `shape` is [columns, rows], or a norm's [size]. */
function biased(from: string, to: string, ...shape: number[]): TensorMap[] {
  return [
    { from: `${from}.weight`, to: `${to}.weight`, shape },
    { from: `${from}.bias`, to: `${to}.bias`, shape: shape.slice(-1) },
  ];
}

function inBlocks(prefix: string, count: number, maps: readonly TensorMap[]): TensorMap[] {
  return Array.from({ length: count }, (_, index) =>
    maps.map((map) => ({ ...map, from: `${prefix}.${index}.${map.from}`, to: `v.blk.${index}.${map.to}` })),
  ).flat();
}

function smolPlan(config: z.infer<typeof smolSchema>, textWidth: number): TowerPlan {
  const {
    hidden_size: width,
    intermediate_size: inner,
    patch_size: patch,
    image_size: image,
    scale_factor: merge,
  } = config;
  const maps = [
    ...biased('vision_model.embeddings.patch_embedding', 'v.patch_embd', patch, patch, CHANNELS, width),
    {
      from: 'vision_model.embeddings.position_embedding.weight',
      to: 'v.position_embd.weight',
      shape: [width, Math.floor(image / patch) ** 2],
    },
    ...inBlocks('vision_model.encoder.layers', config.num_hidden_layers, [
      ...biased('layer_norm1', 'ln1', width),
      ...['q', 'k', 'v', 'out'].flatMap((part) => biased(`self_attn.${part}_proj`, `attn_${part}`, width, width)),
      ...biased('layer_norm2', 'ln2', width),
      ...biased('mlp.fc1', 'ffn_up', width, inner),
      ...biased('mlp.fc2', 'ffn_down', inner, width),
    ]),
    ...biased('vision_model.post_layernorm', 'v.post_ln', width),
    {
      from: 'connector.modality_projection.proj.weight',
      to: 'mm.model.fc.weight',
      shape: [width * merge ** 2, textWidth],
    },
  ];
  return {
    ...config,
    kind: 'idefics3',
    blocks: config.num_hidden_layers,
    heads: config.num_attention_heads,
    image,
    merge,
    maps,
  };
}

function qwenPlan(config: z.infer<typeof qwenSchema>, textWidth: number): TowerPlan {
  const { hidden_size: width, intermediate_size: inner, patch_size: patch, spatial_merge_size: merge } = config;
  const joined = width * merge ** 2;
  // The kernel is [output][channel][frame][y][x], and GGUF has a tensor for each frame.
  const kernels = ['weight', 'weight.1'].map((name, frame) => ({
    from: 'visual.patch_embed.proj.weight',
    to: `v.patch_embd.${name}`,
    shape: [patch, patch, CHANNELS, width],
    storedShape: [width, CHANNELS, 2, patch, patch],
    rows: { skip: 0, size: patch, from: (square: number) => 2 * square + frame },
  }));
  const maps = [
    ...kernels,
    { from: 'visual.patch_embed.proj.bias', to: 'v.patch_embd.bias', shape: [width] },
    { from: 'visual.pos_embed.weight', to: 'v.position_embd.weight', shape: [width, config.num_position_embeddings] },
    ...inBlocks('visual.blocks', config.depth, [
      ...biased('norm1', 'ln1', width),
      ...biased('attn.qkv', 'attn_qkv', width, 3 * width),
      ...biased('attn.proj', 'attn_out', width, width),
      ...biased('norm2', 'ln2', width),
      ...biased('mlp.linear_fc1', 'ffn_up', width, inner),
      ...biased('mlp.linear_fc2', 'ffn_down', inner, width),
    ]),
    ...biased('visual.merger.norm', 'v.post_ln', width),
    ...biased('visual.merger.linear_fc1', 'mm.0', joined, joined),
    ...biased('visual.merger.linear_fc2', 'mm.2', joined, textWidth),
  ];
  const image = Math.floor(Math.sqrt(config.num_position_embeddings)) * patch;
  return { ...config, kind: 'qwen3vl_merger', blocks: config.depth, heads: config.num_heads, image, merge, maps };
}

/** Newer folders keep these settings inside the processor's. */
async function readPreprocessor(folder: string): Promise<z.infer<typeof preprocessorSchema>> {
  const [own, outer] = PREPROCESSOR_FILES.map((name) => join(folder, name));
  const nested = await readJson(outer, z.object({ image_processor: preprocessorSchema.optional() }));
  return nested?.image_processor ?? (await readJson(own, preprocessorSchema)) ?? preprocessorSchema.parse({});
}

/** The stored names of a tower's tensors, as `nameOf` gives them. */
export const TOWER_TENSORS = /^(visual|vision_model|connector)\./;

/** Undefined for a model without a tower of a kind that we run. */
export async function planTowerFolder(folder: string): Promise<FolderPlan | undefined> {
  const path = join(folder, 'config.json');
  const outer = await readJson(path, outerSchema);
  const textWidth = outer?.text_config?.hidden_size;
  if (!outer?.vision_config || !textWidth) return undefined;
  const given = withoutNulls(outer.vision_config);
  let plan: TowerPlan;
  if (outer.model_type === 'qwen3_5') plan = qwenPlan(check(path, qwenSchema, { ...QWEN, ...given }), textWidth);
  else if (outer.model_type !== 'idefics3' && outer.model_type !== 'smolvlm') return undefined;
  else plan = smolPlan(check(path, smolSchema, { ...SMOL, ...given, scale_factor: outer.scale_factor }), textWidth);

  const { image_mean: mean, image_std: deviation, size: limits } = await readPreprocessor(folder);
  const own = {
    projection_dim: u32(textWidth),
    image_size: u32(plan.image),
    patch_size: u32(plan.patch_size),
    embedding_length: u32(plan.hidden_size),
    feed_forward_length: u32(plan.intermediate_size),
    block_count: u32(plan.blocks),
    'attention.head_count': u32(plan.heads),
    'attention.layer_norm_epsilon': f32(plan.layer_norm_eps),
    image_mean: array('f32', mean),
    image_std: array('f32', deviation),
    ...(plan.kind === 'idefics3'
      ? { 'projector.scale_factor': u32(plan.merge), preproc_image_size: u32(limits?.longest_edge ?? 4 * plan.image) }
      : { spatial_merge_size: u32(plan.merge) }),
  };
  const keys = {
    'general.type': string('mmproj'),
    'clip.has_vision_encoder': bool(true),
    'clip.projector_type': string(plan.kind),
    'clip.use_gelu': bool(true),
    ...Object.fromEntries(Object.entries(own).map(([key, value]) => [`clip.vision.${key}`, value])),
  };
  return {
    family: 'clip',
    nameOf: (stored) => stored.replace(/^((model|language_model)\.)+/, ''),
    leftOut: new RegExp(`^(?!${TOWER_TENSORS.source})`),
    contents: () => ({ keys, maps: plan.maps }),
  };
}
