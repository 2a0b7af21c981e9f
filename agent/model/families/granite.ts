/**
 * Granite 3, and Granite 4 without Mamba layers: Llama with four scales. One of them, r, multiplies what each branch
 * adds. The stream is kept as x / r instead, which no norm notices once its epsilon is divided by r², so that a block
 * has Llama's ops and runs wherever those do.
 */
import type { Family, Source } from './block.js';
import { embedLayer, headLayer } from './ends.js';

/** Granite 4's files have the sizes of the layers that its hybrids add, whether or not they have any. */
// biome-ignore format: a list
const HYBRID_KEYS = [
  'ssm.conv_kernel', 'ssm.state_size', 'ssm.group_count', 'ssm.inner_size', 'ssm.time_step_rank',
  'expert_shared_feed_forward_length',
];

/** Files write 0 for a scale that is not set. */
function scaleOf({ settings }: Source, key: string): number | undefined {
  return settings.number(key, 0) === 0 ? undefined : settings.positive(key);
}

function rescaled(source: Source): Source {
  return { ...source, epsilon: source.epsilon / (scaleOf(source, 'residual_scale') ?? 1) ** 2 };
}

export const granite: Family = {
  embed(source) {
    for (const key of HYBRID_KEYS) source.settings.ignore(key);
    return embedLayer(source, (scaleOf(source, 'embedding_scale') ?? 1) / (scaleOf(source, 'residual_scale') ?? 1));
  },
  block(given) {
    const block = given.with(rescaled(given.source));
    const form = { scale: scaleOf(block.source, 'attention.scale') };
    // The key's name says otherwise, but here it switches RoPE.
    const rotates = block.source.settings.boolean('rope.scaling.finetuned', true);
    return [
      block.norm('attn_norm'),
      ...block.queryKeyValue(),
      ...(rotates ? block.attend('adjacent', form) : [block.attention(form)]),
      block.attentionOutput(),
      ...block.feedForward(),
    ];
  },
  head: (source, id) => headLayer(rescaled(source), id, { scale: 1 / (scaleOf(source, 'logit_scale') ?? 1) }),
};
