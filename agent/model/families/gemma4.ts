/** Dense Gemma 4. In E2B and E4B each block has an embedding of its own, and the later ones read earlier ones' caches. */
import { defineLayer } from '../layer.js';
import { type Layer, type Op, RESIDUAL } from '../ops.js';
import type { Block, Family, Source } from './block.js';
import { embeddingTable, embedLayer, scaled } from './ends.js';
import { addNormed, afterAttention, cappedHead, windowOf, withOwnHeads } from './gemma.js';

const SHARED_KEY = 'attention.shared_kv_layers';

function sideWidth({ settings }: Source): number {
  return settings.count('embedding_length_per_layer_input', 0, 0);
}

/** A block's side input is (norm(projection · embedding) + √size × its part of a second table) / √2. */
function embed(source: Source): Layer {
  const { tensors, settings, width, epsilon } = source;
  const size = sideWidth(source);
  if (size === 0) return embedLayer(source, Math.sqrt(width));
  const [table, columns] = [embeddingTable(source), size * settings.count('block_count')];
  const gain = tensors.scaledVector('per_layer_proj_norm.weight', size, Math.SQRT1_2);
  const projection = tensors.matrix('per_layer_model_proj.weight', width, columns);
  const layer = defineLayer(0, 'embed', 0, [
    { op: 'embed', output: RESIDUAL, weight: table },
    { op: 'matmul', input: RESIDUAL, output: 'projected', weight: projection },
    { op: 'norm', kind: 'rms', input: 'projected', output: 'projected', size, gain, epsilon },
    { op: 'embed', output: 'side', weight: tensors.matrix('per_layer_token_embd.weight', columns, table.rows) },
    { op: 'add', input: 'side', addend: 'projected', output: 'side', scale: Math.sqrt(size / 2) },
    { op: 'add', input: RESIDUAL, output: RESIDUAL, scale: Math.sqrt(width) },
  ]);
  return { ...layer, sideOutput: 'side' };
}

/** The id of the layer whose cache a block reads: the last of its own kind that has one. */
function ownerOf({ source: { settings }, index }: Block): number | undefined {
  const blocks = settings.count('block_count');
  const owners = blocks - settings.count(SHARED_KEY, 0, 0, blocks - 1);
  if (index < owners) return undefined;
  for (let owner = owners - 1; owner >= 0; owner--) {
    if (windowOf(settings, owner) === windowOf(settings, index)) return owner + 1;
  }
  throw settings.invalid(SHARED_KEY, `leaves block ${index} no cache of its kind`);
}

/** Gives `q`, `k` and `v`. Without a matrix for the values, they are the keys before their norm. */
function queryKeyValue(block: Block): Op[] {
  const { heads, kvHeads, headSize, epsilon } = block.source;
  const hasValues = block.has('attn_v.weight') || block.has('attn_qkv.weight');
  return [
    ...(hasValues
      ? block.queryKeyValue()
      : [block.project('attn_q', 'q', heads * headSize), block.project('attn_k', 'k', kvHeads * headSize)]),
    { op: 'norm', kind: 'rms', input: hasValues ? 'v' : 'k', output: 'v', size: headSize, epsilon },
    ...block.headNorms(),
  ];
}

function attention(block: Block): Op[] {
  const { settings, tensors, heads, headSize } = block.source;
  const form = { scale: 1, window: windowOf(settings, block.index), owner: ownerOf(block) };
  if (form.owner === undefined) return [...queryKeyValue(block), ...block.attend('halves', form)];
  // Some files keep these for blocks that never use them.
  tensors.ignore(new RegExp(`^blk\\.${block.index}\\.attn_(k|v|k_norm)\\.weight$`));
  const kvHeads = settings.countOfBlock('attention.head_count_kv', form.owner - 1, heads);
  return [
    block.project('attn_q', 'q', heads * headSize),
    block.norm('attn_q_norm', 'q', 'q', headSize),
    block.rotate('q', 'halves'),
    block.with({ kvHeads }).attention(form),
  ];
}

function sideBranch(block: Block): Op[] {
  const size = sideWidth(block.source);
  if (size === 0) return [];
  return [
    block.matmul('inp_gate', RESIDUAL, 'side gate', block.source.width, size),
    { op: 'side', output: 'side', offset: block.index * size, width: size },
    { op: 'glu', gate: 'side gate', input: 'side', output: 'side', activation: 'gelu_tanh' },
    ...addNormed(block, 'proj', 'side', size, 'post_norm'),
  ];
}

export const gemma4: Family = {
  hasWindows: true,
  embed,
  block(given) {
    const block = withOwnHeads(given);
    const scalar = 'layer_output_scale.weight';
    return [
      block.norm('attn_norm'),
      ...attention(block),
      ...afterAttention(block),
      ...sideBranch(block),
      ...scaled(RESIDUAL, block.has(scalar) ? block.source.tensors.scalar(block.name(scalar)) : 1),
    ];
  },
  head: cappedHead,
};
