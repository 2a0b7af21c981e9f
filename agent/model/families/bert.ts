/**
 * BERT: an encoder with learned positions, which normalizes after each residual add. That norm opens the next layer
 * here, so that the last one is the head, as in a decoder.
 */
import { defineLayer } from '../layer.js';
import { type Layer, type Op, RESIDUAL } from '../ops.js';
import { Block, type Source } from './block.js';
import { embeddingTable } from './ends.js';

function layerNorm({ tensors, width, epsilon }: Source, name: string): Op {
  const [gain, bias] = [tensors.vector(`${name}.weight`, width), tensors.vector(`${name}.bias`, width)];
  return { op: 'norm', kind: 'layer', input: RESIDUAL, output: RESIDUAL, size: width, gain, bias, epsilon };
}

function embedOps(source: Source): Op[] {
  const { tensors, settings, width } = source;
  const positions = tensors.matrix('position_embd.weight', width, settings.count('context_length'));
  // A text is all of type 0.
  const types = tensors.vector('token_types.weight', width, tensors.matrix('token_types.weight', width).rows);
  return [
    { op: 'embed', output: RESIDUAL, weight: embeddingTable(source) },
    { op: 'embed', output: 'position', weight: positions, byPosition: true },
    { op: 'add', input: RESIDUAL, addend: 'position', output: RESIDUAL, scale: 1, bias: types.subarray(0, width) },
  ];
}

function blockOps(block: Block): Op[] {
  const { heads, kvHeads, headSize, feedForward } = block.source;
  const shape = { heads, kvHeads, headSize, scale: 1 / Math.sqrt(headSize), kvType: 'f16' } as const;
  return [
    ...block.queryKeyValue().map((op) => ({ ...op, input: RESIDUAL })),
    { op: 'attention', cache: 'none', query: 'q', key: 'k', value: 'v', output: 'attended', ...shape },
    block.attentionOutput(),
    layerNorm(block.source, block.name('attn_output_norm')),
    { ...block.project('ffn_up', 'up', feedForward), input: RESIDUAL },
    { op: 'activation', input: 'up', output: 'up', activation: 'gelu' },
    block.addBack('ffn_down', 'up', feedForward),
  ];
}

export function bertLayers(source: Source): Layer[] {
  const layers = [defineLayer(0, 'embed', 0, embedOps(source))];
  let norm = layerNorm(source, 'token_embd_norm');
  for (let index = 0; index < source.settings.count('block_count'); index++) {
    const block = new Block(source, index);
    layers.push(defineLayer(layers.length, String(index), source.width, [norm, ...blockOps(block)]));
    norm = layerNorm(source, block.name('layer_output_norm'));
  }
  return [...layers, defineLayer(layers.length, 'head', source.width, [norm])];
}
