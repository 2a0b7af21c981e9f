// Cases for the ops that have neither a matrix product nor a state.
import { ok, rejects } from 'node:assert';
import { ACTIVATIONS, type Activation, type NormOp, RESIDUAL, type RopeOp } from '../../agent/model/ops.js';
import { roundToHalf } from '../reference/ops.js';
import { SELECT_WIDTH } from './op-data.js';
import { type OpCase, SESSION } from './op-rig.js';

const into = (output: string) => (output === RESIDUAL ? ', in place' : '');

function normCase(kind: NormOp['kind'], size: number, runs: number, output: string, vectors = ['gain']): OpCase {
  return {
    name: `norm: ${kind}, ${runs} × ${size} with ${vectors.join(' and ') || 'no gain'}${into(output)}`,
    async check(rig, data) {
      const width = size * runs;
      const given = Object.fromEntries(vectors.map((name) => [name, data.floats(size, -2, 2)]));
      await rig.loadOps(width, { op: 'norm', kind, size, input: RESIDUAL, output, ...given, epsilon: 1e-5 });
      const noise = (scale: number) => data.floats(width, -scale, scale);
      // The outlier's square overflows a half float, and in the small row epsilon decides the result.
      // That row is in half floats already: the norm would magnify the rounding of its subnormal values 300 times.
      const rows = [noise(1), noise(1).with(3, 26_000), noise(0.002).map(roundToHalf), noise(0), noise(500)];
      // A variance taken as mean(x²) − mean(x)² is lost in this one.
      if (kind === 'layer') rows.push(data.floats(width, 99, 101).map(roundToHalf));
      await rig.compare({ spans: [[0, 0, rows.length]], input: Float32Array.from(rows.flatMap((row) => [...row])) });
      await rig.compare({ spans: [[0, 0, 1]] });
    },
  };
}

const SCATTERED = [
  [0, 0, 5],
  [2, 300, 1],
  [1, SESSION.context - 3, 3],
] as const;

function rope(pairs: RopeOp['pairs'], headSize: number, rotated: number, magnitude: number): RopeOp {
  const frequencies = Float32Array.from({ length: rotated / 2 }, (_, i) => 10_000 ** ((-2 * i) / rotated));
  return { op: 'rope', value: RESIDUAL, headSize, pairs, frequencies, magnitude };
}

function ropeCase(pairs: RopeOp['pairs'], headSize: number, rotated: number, magnitude: number): OpCase {
  return {
    name: `rope: ${pairs}, ${rotated} of ${headSize} dimensions`,
    async check(rig) {
      await rig.loadOps(3 * headSize, rope(pairs, headSize, rotated, magnitude));
      await rig.compare({ spans: SCATTERED });
    },
  };
}

function axesCase(name: string, headSize: number, rotated: number, axisOf: (pair: number) => number): OpCase {
  return {
    name: `rope: ${name}`,
    async check(rig, data) {
      const plain = rope('halves', headSize, rotated, 1);
      const coordinates = Int32Array.from({ length: 3 * 9 }, () => data.index(5000));
      await rig.loadOps(4 * headSize, { ...plain, axes: Int32Array.from(plain.frequencies.keys(), axisOf) });
      await rig.compare({ spans: SCATTERED, coordinates });
      await rig.compare({ spans: SCATTERED, coordinates, outputs: [1, 5, 8] });
      await rig.compare({ spans: SCATTERED });
      // A rope without axes keeps to the positions.
      await rig.loadOps(4 * headSize, plain);
      await rig.compare({ spans: SCATTERED, coordinates });
    },
  };
}

function gluCase(activation: Activation, output: string, width: number): OpCase {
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

function activationCase(activation: Activation, index: number): OpCase {
  const [width, output] = index % 2 ? [131, 'y'] : [256, RESIDUAL];
  return {
    name: `activation: ${activation}${into(output)}`,
    async check(rig, data) {
      await rig.loadOps(width, { op: 'activation', input: RESIDUAL, output, activation });
      const rows = [0.001, 1, 4, 15, 30_000].flatMap((scale) => [...data.floats(width, -scale, scale)]);
      await rig.compare({ spans: [[0, 0, 5]], input: Float32Array.from(rows) });
      // The agent finds a fault by the NaN in a result, so a soft cap must not turn it into a number.
      const { actual } = await rig.run({ spans: [[0, 0, 1]], input: new Float32Array(width).with(2, Number.NaN) });
      ok(Number.isNaN(actual[2]), `NaN became ${actual[2]}`);
    },
  };
}

function addCase(name: string, width: number, output: string, parts: readonly string[]): OpCase {
  return {
    name: `add: ${name}`,
    async check(rig, data) {
      const addend = parts.includes('addend') ? 'addend' : undefined;
      const bias = parts.includes('bias') ? data.floats(width, -2, 2) : undefined;
      const operands = [data.select('input', width), data.select('addend', width)];
      await rig.loadOps(SELECT_WIDTH, ...operands, { op: 'add', input: 'input', addend, output, scale: -39.2, bias });
      await rig.compare({ spans: SCATTERED });
      await rig.compare({ spans: [[0, 0, 1]] });
    },
  };
}

export const VECTOR_CASES: OpCase[] = [
  normCase('rms', 576, 1, 'y'),
  normCase('rms', 96, 1, RESIDUAL),
  normCase('rms', 32, 5, RESIDUAL),
  normCase('rms', 128, 3, 'y'),
  normCase('rms', 256, 2, RESIDUAL, []),
  normCase('rms', 96, 1, 'y', ['gain', 'bias']),
  normCase('layer', 384, 1, RESIDUAL, ['gain', 'bias']),
  normCase('layer', 1152, 1, 'y', ['gain', 'bias']),
  normCase('layer', 18, 3, 'y', ['bias']),
  ropeCase('adjacent', 64, 64, 1),
  ropeCase('adjacent', 96, 24, 1.14),
  ropeCase('halves', 128, 128, 1),
  ropeCase('halves', 96, 96, 1.19),
  ropeCase('halves', 32, 20, 1),
  ropeCase('halves', 256, 64, 1),
  axesCase('three interleaved axes', 256, 64, (pair) => pair % 3),
  axesCase("a patch's row and column", 72, 72, (pair) => (pair < 18 ? 1 : 2)),
  {
    name: 'rope: a temperature that steps with the position',
    async check(rig) {
      await rig.loadOps(128, { ...rope('adjacent', 64, 64, 1.1), temperature: { scale: 0.1, period: 100 } });
      await rig.compare({ spans: SCATTERED });
    },
  },
  gluCase('silu', 'input', 160),
  gluCase('silu', 'own value', 96),
  gluCase('sigmoid', 'input', 96),
  gluCase('sigmoid', 'gate', 224),
  gluCase('gelu', 'input', 96),
  gluCase('gelu_tanh', 'gate', 160),
  gluCase('none', 'own value', 96),
  ...ACTIVATIONS.filter((each) => each !== 'none').map(activationCase),
  addCase('a scale alone, in place', 96, 'input', []),
  addCase('a scaled branch into its addend', 160, 'addend', ['addend']),
  addCase('an addend and a bias', 35, 'y', ['addend', 'bias']),
  {
    name: 'side: its own columns of the side input, whichever rows are returned',
    async check(rig, data) {
      await rig.loadOps(32, { op: 'side', output: 'y', offset: 37, width: 50 });
      for (const width of [87, 200]) {
        const side = data.floats(9 * width, -1, 1);
        await rig.compare({ spans: SCATTERED, side });
        await rig.compare({ spans: SCATTERED, side, outputs: [2, 3, 8] });
      }
      const one = Int32Array.of(0);
      const rows = {
        first: 1,
        last: 1,
        slots: one,
        positions: one,
        tokens: one,
        outputs: one,
        input: data.grid(1, 32),
      };
      await rejects(rig.backend.run({ ...rows, side: new Float32Array(86) }), /side/);
    },
  },
  {
    name: 'embed: by position',
    async check(rig, data) {
      const weight = data.randomWeight('F16', 96, SESSION.context);
      await rig.loadOps(0, { op: 'embed', output: RESIDUAL, weight, byPosition: true });
      await rig.compare({ spans: SCATTERED, tokens: new Array(9).fill(50_000) });
    },
  },
];
