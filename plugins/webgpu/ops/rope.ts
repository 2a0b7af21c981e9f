/** The host works out each step's sines and cosines: Vulkan promises 11 bits of them, and only between −π and π. */
import { createHash } from 'node:crypto';
import type { RunRequest } from '../../../agent/backend/backend.js';
import { AXES, type RopeOp } from '../../../agent/model/ops.js';
import type { Kernel } from '../kernels.js';
import { TABLE } from '../rows.js';
import type { Encode, Loading } from './op.js';

const LANES = 64;

/** The scratch buffer of its turns. Ops that turn alike, as most of a model's do, have the same one. */
export function turnsName({ frequencies, magnitude, axes, temperature }: RopeOp): string {
  const definition = JSON.stringify([frequencies, magnitude, axes, temperature]);
  return `turns ${createHash('sha256').update(definition).digest('hex')}`;
}

export function reserveTurns(op: RopeOp, { scratch, session }: Loading): string {
  const name = turnsName(op);
  scratch.reserve(name, 8 * session.maxRows * op.frequencies.length);
  return name;
}

/** For each row and pair, the cosine and the sine, times the magnitude. */
export function turnsOf(op: RopeOp, { positions, coordinates }: RunRequest): Float32Array {
  const { frequencies, axes, temperature } = op;
  const turns = new Float32Array(2 * positions.length * frequencies.length);
  for (let row = 0, at = 0; row < positions.length; row++) {
    const warmth = temperature ? temperature.scale * Math.log1p(Math.floor(positions[row] / temperature.period)) : 0;
    const magnitude = op.magnitude * (1 + warmth);
    for (let pair = 0; pair < frequencies.length; pair++) {
      const place = axes && coordinates?.length ? coordinates[AXES * row + axes[pair]] : positions[row];
      const angle = Math.fround(place * frequencies[pair]);
      turns[at++] = magnitude * Math.cos(angle);
      turns[at++] = magnitude * Math.sin(angle);
    }
  }
  return turns;
}

/** A loop in which `lanes` lanes turn the head at `at` in `array`, by the turns of `row`. */
export function turning(
  { pairs, frequencies }: RopeOp,
  lanes: number,
  array: string,
  at: string,
  turns: string,
): string {
  const [first, second] = pairs === 'halves' ? ['pair', `pair + ${frequencies.length}`] : ['2 * pair', '2 * pair + 1'];
  return /* wgsl */ `
    for (var pair = lane; pair < ${frequencies.length}; pair += ${lanes}) {
      let turn = ${turns}[row * ${frequencies.length} + pair];
      let x = vec2f(${array}[${at} + ${first}], ${array}[${at} + ${second}]);
      ${array}[${at} + ${first}] = x.x * turn.x - x.y * turn.y;
      ${array}[${at} + ${second}] = x.x * turn.y + x.y * turn.x;
    }`;
}

export function loadRope(op: RopeOp, loading: Loading): Encode {
  const [turns, width] = [reserveTurns(op, loading), loading.layer.widths[op.value]];
  const code = /* wgsl */ `${TABLE}
    fn run(group: vec3u, lane: u32) {
      let row = sourceOf(group.y);
      let at = group.y * p.width + group.x * p.headSize;
      ${turning(op, LANES, 'heads', 'at', 'turns')}
    }`;
  const kernel: Kernel = { name: 'rope', lanes: LANES, code };
  return (step) =>
    step.launch({
      kernel,
      reads: { ...step.table, turns: ['vec2f', step.scratch.get(turns)] },
      writes: { heads: ['f32', step.value(op.value)] },
      integers: { width, headSize: op.headSize },
      groups: [width / op.headSize, step.shape.rows],
    });
}
