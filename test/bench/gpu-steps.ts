// What the benchmarks of the GPU back ends share.
import type { Backend, SessionOptions } from '../../agent/backend/backend.js';
import { type Model, openModel } from '../../agent/model/model.js';
import type { KvType, Layer } from '../../agent/model/ops.js';
import { randomTokens } from '../support/agreement.js';
import { generateModel, REAL_SHAPES } from '../support/generated-model.js';

export const PROMPT_TOKENS = 501;
export const CHUNK = 512;
export const DECODED_TOKENS = 128;

export const SESSION: SessionOptions = {
  context: 4096,
  slots: 1,
  maxRows: CHUNK,
  maxOutputs: 8,
  threads: 1,
  activations: 'int8',
};

export async function modelOf(shape: string, kvType: KvType = 'f16'): Promise<Model> {
  if (!(shape in REAL_SHAPES)) throw new Error(`choose a shape from ${Object.keys(REAL_SHAPES).join(', ')}`);
  const spec = { ...REAL_SHAPES[shape as keyof typeof REAL_SHAPES], mix: 'Q4_0' } as const;
  return openModel(await generateModel(spec), { context: SESSION.context, kvType });
}

/** `count` rows from `position` on in each of `slots` sequences; it returns the last row of each. */
export async function step(
  backend: Backend,
  layers: readonly Layer[],
  position: number,
  count: number,
  slots = 1,
  { input = new Float32Array(0), topK = 0 } = {},
) {
  const tokens = Int32Array.from(randomTokens(slots * count, 256, position));
  const { output } = await backend.run({
    first: layers[0].id,
    last: layers[layers.length - 1].id,
    slots: tokens.map((_, row) => Math.floor(row / count)),
    positions: tokens.map((_, row) => position + (row % count)),
    tokens,
    input,
    topK,
    outputs: Int32Array.from({ length: slots }, (_, slot) => (slot + 1) * count - 1),
  });
  if (!Number.isFinite(output[output.length - 1])) throw new Error('the result is not finite');
  return output;
}

/** Wall-clock time, after one run to warm up. */
export async function medianSeconds(repeats: number, work: () => Promise<unknown>): Promise<number> {
  await work();
  const times: number[] = [];
  while (times.length < repeats) {
    const start = performance.now();
    await work();
    times.push((performance.now() - start) / 1000);
  }
  return times.sort((a, b) => a - b)[repeats >> 1];
}
