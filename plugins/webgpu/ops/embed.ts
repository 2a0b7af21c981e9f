/** A lane decodes one cell of one row. */
import type { EmbedOp } from '../../../agent/model/ops.js';
import { storedBytes } from '../../../agent/model/weight-types.js';
import type { Kernel } from '../kernels.js';
import { TABLE } from '../rows.js';
import { floatReader } from '../weights/cells.js';
import { CELL } from '../weights/layout.js';
import { bindingsOf } from '../weights/matrices.js';
import type { Encode, Loading } from './op.js';

const LANES = 64;

export async function loadEmbed({ weight, output, byPosition }: EmbedOp, loading: Loading): Promise<Encode> {
  const parts = await loading.matrix(weight);
  const code = /* wgsl */ `${TABLE}${floatReader(weight.type)}
    fn run(group: vec3u, lane: u32) {
      let cell = group.x * ${LANES} + lane;
      let row = table[sourceOf(group.y)].${byPosition ? 'position' : 'token'} - p.top;
      if (cell >= p.cells || row >= p.height) { return; }
      var quads = readFloats(row, cell);
      for (var i = 0u; i < min(${CELL}, p.width - ${CELL} * cell); i++) {
        output[group.y * p.width + ${CELL} * cell + i] = quads[i / 4][i % 4];
      }
    }`;
  const kernel: Kernel = { name: `embed ${weight.type}`, lanes: LANES, code };
  return (step) => {
    for (const part of parts) {
      step.launch({
        kernel,
        reads: { ...step.table, ...bindingsOf(part) },
        writes: { output: ['f32', step.value(output)] },
        integers: { ...part.integers, width: weight.columns },
        groups: [Math.ceil(part.integers.cells / LANES), step.shape.rows],
        bytes: storedBytes(weight.type, weight.columns) / parts.length,
      });
    }
  };
}
