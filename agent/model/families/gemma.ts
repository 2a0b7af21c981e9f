/** What Gemma 3 and 4 share: windows in most blocks, a norm on both sides of each branch, and GELU. */
import { type Layer, type Op, RESIDUAL } from '../ops.js';
import type { Block, Source } from './block.js';
import { headLayer } from './ends.js';
import { windowRotation } from './rope.js';
import { type Settings, unsupported } from './settings.js';

/** Every so many blocks, one sees the whole context. */
export const GLOBAL_INTERVAL = 6;

const PATTERN = 'attention.sliding_window_pattern';

/** Undefined for a block that sees the whole context. */
export function windowOf(settings: Settings, index: number): number | undefined {
  const window = settings.count('attention.sliding_window', 0, 0, 2 ** 32);
  const entry = settings.countOfBlock(PATTERN, index, GLOBAL_INTERVAL);
  const slides = settings.isList(PATTERN) ? entry !== 0 : (index + 1) % entry !== 0;
  return slides && window > 0 ? window : undefined;
}

/** The block, with the head size and the rotation of a window if it has one. */
export function withOwnHeads(block: Block): Block {
  const { settings, headSize: usual } = block.source;
  const headSize = settings.count('attention.key_length_swa', usual, 2, usual);
  if (settings.count('attention.value_length_swa', headSize) !== headSize) {
    throw unsupported(settings.path, 'attention.value_length_swa differs from attention.key_length_swa');
  }
  const rotation = windowRotation(settings, headSize);
  return windowOf(settings, block.index) === undefined ? block : block.with({ headSize, rotation });
}

/** Projects `input`, normalizes that and adds it to the stream. */
export function addNormed(block: Block, tensor: string, input: string, columns: number, norm: string): Op[] {
  return [
    block.matmul(tensor, input, 'branch', columns, block.source.width),
    block.norm(norm, 'branch', 'branch'),
    { op: 'add', input: 'branch', addend: RESIDUAL, output: RESIDUAL, scale: 1 },
  ];
}

/** All that follows `attended`. */
export function afterAttention(block: Block): Op[] {
  const { heads, headSize, feedForward } = block.source;
  return [
    ...addNormed(block, 'attn_output', 'attended', heads * headSize, 'post_attention_norm'),
    block.norm('ffn_norm'),
    ...block.gated('gelu_tanh'),
    ...addNormed(block, 'ffn_down', 'up', feedForward, 'post_ffw_norm'),
  ];
}

export function cappedHead(source: Source, id: number): Layer {
  return headLayer(source, id, { cap: source.settings.number('final_logit_softcapping', 0) });
}
