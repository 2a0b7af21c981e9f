// Cases for the ops that have neither a weight nor a state.
import { RESIDUAL, type RopeOp } from '../../agent/model/ops.js';
import { SELECT_WIDTH } from './op-data.js';
import { type OpCase, SESSION } from './op-rig.js';

function rmsnormCase(size: number, runs: number, output: string): OpCase {
  return {
    name: `norm: rms, ${runs} × ${size}${output === RESIDUAL ? ', in place' : ''}`,
    async check(rig, data) {
      const width = size * runs;
      await rig.loadOps(width, {
        op: 'norm',
        kind: 'rms',
        size: size,
        input: RESIDUAL,
        output,
        gain: data.floats(size, -2, 2),
        epsilon: 1e-5,
      });
      const noise = (scale: number) => data.floats(width, -scale, scale);
      // The outlier's square overflows a half float, and in the small row epsilon decides the result.
      const rows = [noise(1), noise(1).with(3, 26_000), noise(0.002), noise(0), noise(500)];
      await rig.compare({ spans: [[0, 0, rows.length]], input: Float32Array.from(rows.flatMap((row) => [...row])) });
      await rig.compare({ spans: [[0, 0, 1]] });
    },
  };
}

function ropeCase(pairs: RopeOp['pairs'], headSize: number, rotated: number, magnitude: number): OpCase {
  return {
    name: `rope: ${pairs}, ${rotated} of ${headSize} dimensions`,
    async check(rig) {
      const frequencies = Float32Array.from({ length: rotated / 2 }, (_, i) => 10_000 ** ((-2 * i) / rotated));
      await rig.loadOps(3 * headSize, { op: 'rope', value: RESIDUAL, headSize, pairs, frequencies, magnitude });
      await rig.compare({
        spans: [
          [0, 0, 5],
          [2, 300, 1],
          [1, SESSION.context - 3, 3],
        ],
      });
    },
  };
}

function gateCase(activation: 'silu' | 'sigmoid', output: string, width: number): OpCase {
  return {
    name: `glu: ${activation} into its ${output}`,
    async check(rig, data) {
      const operands = [data.select('gate', width), data.select('input', width)];
      await rig.loadOps(SELECT_WIDTH, ...operands, { op: 'glu', gate: 'gate', input: 'input', output, activation });
      // At the larger steps, exp of the gate overflows.
      for (const [rows, step] of [
        [7, 2 ** -4],
        [1, 2 ** -6],
        [2, 1],
        [2, 128],
      ]) {
        await rig.compare({ spans: [[0, 0, rows]], input: data.grid(rows, SELECT_WIDTH, step) });
      }
    },
  };
}

export const VECTOR_CASES: OpCase[] = [
  rmsnormCase(576, 1, 'y'),
  rmsnormCase(96, 1, RESIDUAL),
  rmsnormCase(32, 5, RESIDUAL),
  rmsnormCase(128, 3, 'y'),
  ropeCase('adjacent', 64, 64, 1),
  ropeCase('adjacent', 96, 24, 1.14),
  ropeCase('halves', 128, 128, 1),
  ropeCase('halves', 96, 96, 1.19),
  ropeCase('halves', 32, 20, 1),
  ropeCase('halves', 256, 64, 1),
  gateCase('silu', 'input', 160),
  gateCase('silu', 'own value', 96),
  gateCase('sigmoid', 'input', 96),
  gateCase('sigmoid', 'gate', 224),
];
