/** Dense Qwen3.5: most blocks mix tokens with a gated delta net, and every few with gated attention. */
import type { Op } from '../ops.js';
import type { Block, Family } from './block.js';
import type { Span } from './tensors.js';

const DELTA_KEYS = ['conv_kernel', 'state_size', 'group_count', 'time_step_rank', 'inner_size'];

function gatedAttention(block: Block): Op[] {
  const { heads, headSize } = block.source;
  // Each head's query rows are followed by its gate rows.
  const perHead = (first: number) =>
    Array.from({ length: heads }, (_, h): Span => [2 * h * headSize + first, headSize]);
  return [
    ...block.split('attn_q', { q: perHead(0), z: perHead(headSize) }),
    ...block.keyValue(),
    ...block.headNorms(),
    ...block.attend('halves'),
    { op: 'glu', gate: 'z', input: 'attended', output: 'attended', activation: 'sigmoid' },
    block.attentionOutput(),
  ];
}

function deltaNet(block: Block): Op[] {
  const { settings, epsilon } = block.source;
  const taps = settings.count('ssm.conv_kernel', undefined, 2);
  const headSize = settings.count('ssm.state_size');
  const keyHeads = settings.count('ssm.group_count');
  const valueHeads = settings.count('ssm.time_step_rank');
  const inner = valueHeads * headSize;
  settings.count('ssm.inner_size', inner, inner, inner);
  if (valueHeads % keyHeads !== 0) throw settings.invalid('ssm.group_count', `does not divide ${valueHeads} heads`);
  const channels = 2 * keyHeads * headSize + inner;
  const kernel = block.vector('ssm_conv1d.weight', taps, channels);
  const rule = { decay: block.vector('ssm_a', valueHeads), alphaBias: block.vector('ssm_dt.bias', valueHeads) };
  const shape = { keyHeads, valueHeads, headSize, epsilon };
  return [
    block.project('attn_qkv', 'qkv', channels),
    block.project('attn_gate', 'z', inner),
    block.project('ssm_alpha', 'alpha', valueHeads),
    block.project('ssm_beta', 'beta', valueHeads),
    { op: 'conv', input: 'qkv', output: 'mixed', kernel, taps, activation: 'silu' },
    { op: 'delta', input: 'mixed', alpha: 'alpha', beta: 'beta', output: 'recalled', ...shape, ...rule },
    block.norm('ssm_norm', 'recalled', 'recalled', headSize),
    { op: 'glu', gate: 'z', input: 'recalled', output: 'recalled', activation: 'silu' },
    block.addBack('ssm_out', 'recalled', inner),
  ];
}

function isRecurrent({ source: { settings }, index }: Block): boolean {
  const interval = settings.count('full_attention_interval', 4);
  if (!settings.has('attention.recurrent_layers')) return (index + 1) % interval !== 0;
  const flags = settings.numbers('attention.recurrent_layers');
  if (index >= flags.length) throw settings.invalid('attention.recurrent_layers', `has no entry for block ${index}`);
  return flags[index] !== 0;
}

function blockWith(mixer: (block: Block) => Op[], block: Block): Op[] {
  // Sections give an image's axes their own positions. In text they all have the same.
  block.source.settings.ignore('rope.dimension_sections');
  // A file has these keys even when none of its blocks is a delta net.
  for (const key of DELTA_KEYS) block.source.settings.ignore(`ssm.${key}`);
  return [block.norm('attn_norm'), ...mixer(block), ...block.feedForward({ norm: 'post_attention_norm' })];
}

export const qwen35: Family = {
  block: (block) => blockWith(isRecurrent(block) ? deltaNet : gatedAttention, block),
  draftBlock: (block) => blockWith(gatedAttention, block),
};
