/** Takes a picture through a tower, a tile and a layer at a time. A fault costs one step. */
import { recycleOutput } from '../../backend/output-buffer.js';
import { outputWidth, runsWhole } from '../../model/layer.js';
import type { Layer } from '../../model/ops.js';
import type { Patches } from '../../model/vision/patches.js';
import { everyRow } from '../../runtime/batch.js';
import { stepUntil } from '../../runtime/pass.js';
import type { Runner } from '../../runtime/runner.js';

/** Of the layers in which a row needs no other. */
export const CHUNK_ROWS = 128;

/** `coordinates` are for a layer that takes all of a tile's patches. The caller recycles the result. */
function through(
  runner: Runner,
  layer: Layer,
  input: Float32Array,
  signal: AbortSignal,
  coordinates?: Int32Array,
): Promise<Float32Array> {
  const count = input.length / layer.inputWidth;
  const [zeros, all] = [new Int32Array(count), everyRow(count)];
  const rows = { slots: zeros, tokens: zeros, positions: all, outputs: all, coordinates };
  return stepUntil(runner.backends, signal, async () => {
    // A back end that is out of quarantine gets its layers back at the start of a tile.
    await runner.settle(layer.id === 0);
    return (await runner.run({ ...rows, input, part: [layer.id, layer.id], promptRows: count, draws: 0 }))?.output;
  });
}

/** Writes a row for each of the tile's tokens to `into`. */
export async function encodeTile(
  runner: Runner,
  patches: Patches,
  into: Float32Array,
  signal: AbortSignal,
): Promise<void> {
  const [embed, ...rest] = runner.graph.layers;
  const width = outputWidth(embed);
  const stream = new Float32Array(patches.count * width);
  for (let first = 0; first < patches.count; first += CHUNK_ROWS) {
    const embedded = await through(
      runner,
      embed,
      patches.values(first, Math.min(CHUNK_ROWS, patches.count - first)),
      signal,
    );
    patches.addPositions(embedded, first);
    stream.set(embedded, first * width);
    recycleOutput(embedded);
  }
  for (const layer of rest) {
    const [step, coordinates] = runsWhole(layer) ? [patches.count, patches.coordinates] : [CHUNK_ROWS];
    for (let row = 0; row * layer.inputWidth < stream.length; row += step) {
      const input = stream.subarray(row * layer.inputWidth, (row + step) * layer.inputWidth);
      const output = await through(runner, layer, input, signal, coordinates);
      (layer === rest.at(-1) ? into : stream).set(output, row * outputWidth(layer));
      recycleOutput(output);
    }
  }
}
