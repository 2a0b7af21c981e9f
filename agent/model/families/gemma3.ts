/** Gemma 3 and FunctionGemma. The converter has added 1 to each norm's gain. */
import type { Dimensions, Family } from './block.js';
import { embedLayer } from './ends.js';
import { afterAttention, cappedHead, windowOf, withOwnHeads } from './gemma.js';

const BLOCKS_OF_27B = 62;

/** Scores are divided by the root of this. The file does not say that the largest model differs. */
export function scoreDivisor(blocks: number, sizes: Pick<Dimensions, 'width' | 'heads' | 'headSize'>): number {
  return blocks === BLOCKS_OF_27B ? Math.floor(sizes.width / sizes.heads) : sizes.headSize;
}

export const gemma3: Family = {
  hasWindows: true,
  exceeds16Bits: true,
  embed: (source) => embedLayer(source, Math.sqrt(source.width)),
  block(given) {
    const block = withOwnHeads(given);
    const { settings } = block.source;
    const scale = 1 / Math.sqrt(scoreDivisor(settings.count('block_count'), block.source));
    return [
      block.norm('attn_norm'),
      ...block.queryKeyValue(),
      ...block.headNorms(),
      ...block.attend('halves', { scale, window: windowOf(settings, block.index) }),
      ...afterAttention(block),
    ];
  },
  head: cappedHead,
};
