/** SmolLM3: Llama, but every fourth block has no RoPE. The file does not say so. */
import type { Family } from './block.js';

export const NO_ROPE_INTERVAL = 4;

export const smollm3: Family = {
  block: (block) => [
    block.norm('attn_norm'),
    ...block.queryKeyValue(),
    ...((block.index + 1) % NO_ROPE_INTERVAL === 0 ? [block.attention()] : block.attend('adjacent')),
    block.attentionOutput(),
    ...block.feedForward(),
  ],
};
