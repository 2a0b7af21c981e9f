/** Ministral 3 and Devstral 2: Llama under YaRN, with queries that grow once past the original context. */
import type { RopeOp } from '../ops.js';
import type { Block, Family, Source } from './block.js';
import { originalContext, yarnGrowth } from './rope.js';

function temperatureOf({ settings, context }: Source): Pick<RopeOp, 'temperature'> {
  const [scale, period] = [settings.number('attention.temperature_scale', 0), originalContext(settings)];
  return scale !== 0 && context > period ? { temperature: { scale, period } } : {};
}

/** A multiplier of 1, as published, cancels YaRN's usual magnitude. */
function withOwnMagnitude(block: Block): Block {
  const { settings, rotation } = block.source;
  const multiplier = settings.number('rope.scaling.yarn_log_multiplier', 0);
  if (settings.string('rope.scaling.type', '') !== 'yarn') return block;
  return block.with({ rotation: { ...rotation, magnitude: rotation.magnitude / yarnGrowth(settings, multiplier) } });
}

export const mistral3: Family = {
  block(given) {
    const block = withOwnMagnitude(given);
    return [
      block.norm('attn_norm'),
      ...block.queryKeyValue(),
      { ...block.rotate('q', 'adjacent'), ...temperatureOf(block.source) },
      block.rotate('k', 'adjacent'),
      block.attention(),
      block.attentionOutput(),
      ...block.feedForward(),
    ];
  },
};
