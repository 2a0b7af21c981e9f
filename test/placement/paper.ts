// Models and profiles that exist on paper only: the planner reads sizes and times, never weights.
import { bytesPerStep, defineLayer } from '../../agent/model/layer.js';
import { type Layer, type Op, RESIDUAL } from '../../agent/model/ops.js';
import type { WeightType } from '../../agent/model/weight-types.js';
import { DEFAULT_MIX } from '../../agent/placement/cost-model.js';
import type { Problem } from '../../agent/placement/planner.js';
import { type BackendProfile, kindOf, type Profile } from '../../agent/placement/profile.js';
import type { ModelShape } from '../support/model-shapes.js';

/** A block of each of `types`. All have attention. */
export function paperLayers(shape: ModelShape, types: readonly WeightType[], ends: WeightType): Layer[] {
  const { width, feedForward, heads, kvHeads, headSize, vocabSize } = shape;
  const weight = (type: WeightType, columns: number, rows: number) => ({ name: type, type, columns, rows, ranges: [] });
  const blocks = types.map((type, index) => {
    const product = (input: string, columns: number, output: string, rows: number): Op => {
      return { op: 'matmul', input, output, weight: weight(type, columns, rows) };
    };
    return defineLayer(index + 1, String(index), width, [
      product(RESIDUAL, width, 'q', heads * headSize),
      ...['k', 'v'].map((name) => product(RESIDUAL, width, name, kvHeads * headSize)),
      {
        op: 'attention',
        cache: 'own',
        kvType: 'f16',
        query: 'q',
        key: 'k',
        value: 'v',
        output: 'a',
        heads,
        kvHeads,
        headSize,
        scale: 1,
      },
      product('a', heads * headSize, RESIDUAL, width),
      ...['gate', 'up'].map((name) => product(RESIDUAL, width, name, feedForward)),
      product('up', feedForward, RESIDUAL, width),
    ]);
  });
  const table = weight(ends, width, vocabSize);
  return [
    defineLayer(0, 'embed', 0, [{ op: 'embed', output: RESIDUAL, weight: table }]),
    ...blocks,
    defineLayer(types.length + 1, 'head', width, [{ op: 'matmul', input: RESIDUAL, output: 'logits', weight: table }]),
  ];
}

export const bytesOf = (layers: readonly Layer[]) => layers.reduce((sum, layer) => sum + bytesPerStep(layer), 0);

/** Reads `layers` at a steady rate, and a prompt's row `prefillGain` times as fast. */
export function steady(
  layers: readonly Layer[],
  bytesPerMs: number,
  { prefillGain = 10, ...others }: Partial<BackendProfile> & { prefillGain?: number } = {},
): BackendProfile {
  const costs = layers.map((layer) => {
    const decodeMs = bytesPerStep(layer) / bytesPerMs;
    return [
      kindOf(layer),
      { decodeMs, prefillMs: decodeMs / prefillGain, depthMs: 0, loadMs: 10, vtcmOverflowBytes: 0 },
    ];
  });
  return {
    ...{ device: 'paper', emulated: false, memoryBytes: 1e12, sessions: 1, weightCopies: 1, paddedRows: 1 },
    ...{ callMs: 0.2, rowMs: 0, stateMsPerMb: 0.2, correction: { prefill: 1, decode: 1 }, crowding: [] },
    layers: Object.fromEntries(costs),
    ...others,
  };
}

export function problemOf(layers: readonly Layer[], profile: Profile, others: Partial<Problem> = {}): Problem {
  const session = { context: 512, slots: 1, maxRows: 128 };
  return { layers, profile, session, mix: DEFAULT_MIX, caps: {}, spareBytes: 0, ...others };
}
