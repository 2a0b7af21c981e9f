/** Qwen3.5 beside its tower: a row of an image has a time, a row and a column, and each pair of RoPE turns by one of them. */
import { damaged } from '../gguf/metadata.js';
import type { Model } from '../model.js';
import { AXES, type Layer } from '../ops.js';
import type { Tower } from './tower.js';

const USUAL_SECTIONS = [11, 11, 10];

/** Text has three equal coordinates, so the model answers it as before. */
export function withGridRope(model: Model, tower: Tower): Model {
  if (tower.kind !== 'qwen3vl_merger') return model;
  const key = `${model.family}.rope.dimension_sections`;
  const sections = model.gguf.metadata.numbers(key, USUAL_SECTIONS);
  if (sections.length < AXES) throw damaged(model.gguf.path, `metadata ${key} has no section for each of ${AXES} axes`);
  // The axes take turns, and time has what is left.
  const axisOf = (pair: number): number => (pair < AXES * sections[pair % AXES] ? pair % AXES : 0);
  const withAxes = (layer: Layer): Layer => {
    if (!layer.ops.some(({ op }) => op === 'rope')) return layer;
    const ops = layer.ops.map((op) =>
      op.op === 'rope' ? { ...op, axes: Int32Array.from(op.frequencies, (_, pair) => axisOf(pair)) } : op,
    );
    return { ...layer, ops };
  };
  return { ...model, layers: model.layers.map(withAxes) };
}
