/** LFM2 and LFM2.5: most blocks mix tokens with a short gated convolution, and the others are Qwen3's. */
import type { Op } from '../ops.js';
import type { Block, Family } from './block.js';
import { headLayer } from './ends.js';
import { qwen3 } from './qwen3.js';

function shortConvolution(block: Block): Op[] {
  const { settings, width } = block.source;
  const taps = settings.count('shortconv.l_cache', undefined, 2);
  const kernel = block.vector('shortconv.conv.weight', taps, width);
  return [
    ...block.split('shortconv.in_proj', {
      before: [[0, width]],
      after: [[width, width]],
      signal: [[2 * width, width]],
    }),
    { op: 'glu', gate: 'before', input: 'signal', output: 'signal', activation: 'none' },
    { op: 'conv', input: 'signal', output: 'mixed', kernel, taps, activation: 'none' },
    { op: 'glu', gate: 'after', input: 'mixed', output: 'mixed', activation: 'none' },
    block.addBack('shortconv.out_proj', 'mixed', width),
  ];
}

export const lfm2: Family = {
  block(block) {
    if (block.source.kvHeads === 0)
      return [block.norm('attn_norm'), ...shortConvolution(block), ...block.feedForward()];
    block.source.settings.ignore('shortconv.l_cache');
    return qwen3.block(block);
  },
  // Despite its name, this is the last norm.
  head: (source, id) => headLayer(source, id, { norm: 'token_embd_norm.weight' }),
};
