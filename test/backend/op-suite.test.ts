// The suite itself: it passes a back end that rounds as real ones do, and it catches each planted fault.
import { describe, expect, it } from 'vitest';
import type { Backend, RunRequest, SessionOptions } from '../../agent/backend/backend.js';
import type { Op } from '../../agent/model/ops.js';
import { isQuantized } from '../../agent/model/weight-types.js';
import { part, roundToHalf } from '../reference/ops.js';
import { type LoadedOp, ReferenceBackend, type Row } from '../reference/reference-backend.js';
import { largest } from './op-bounds.js';
import { OPTIONAL, runOpCases } from './op-cases.js';
import { describeBackend } from './op-suite.js';

interface Work extends LoadedOp {
  readonly operands: Float32Array[];
  readonly row: Row;
}

/** The reference, with each op's work altered first. */
class Altered extends ReferenceBackend {
  constructor(private readonly alter: (work: Work) => Partial<Work> | false) {
    super();
  }

  protected override compute(loaded: LoadedOp, operands: Float32Array[], row: Row): Float32Array {
    const work = { ...loaded, operands, row };
    const altered = { ...work, ...this.alter(work) };
    return super.compute(altered, altered.operands, altered.row);
  }
}

function throughInt8(input: Float32Array, round = Math.round): Float32Array {
  const output = input.slice();
  for (let index = 0; index < input.length / 32; index++) {
    const block = part(output, index, 32);
    const step = largest(block) / 127;
    block.set(block.map((value) => (step === 0 ? 0 : round(value / step) * roundToHalf(step))));
  }
  return output;
}

const withInput = (change: (input: Float32Array) => Float32Array) => () =>
  new Altered(
    ({ op, operands: [input, ...rest] }) =>
      op.op === 'matmul' && isQuantized(op.weight.type) && { operands: [change(input), ...rest] },
  );

const withOp =
  <Name extends Op['op']>(name: Name, change: (op: Extract<Op, { op: Name }>) => object) =>
  () =>
    new Altered(({ op }) => op.op === name && { op: { ...op, ...change(op as Extract<Op, { op: Name }>) } });

const withCall = (calls: Partial<Backend>) => () => Object.assign(new ReferenceBackend(), calls);

describeBackend('the reference with int8 activations', withInput(throughInt8), { skips: OPTIONAL });

const FAULTS: [string, RegExp, () => Backend][] = [
  ['the last column is left out', /Q4_K: any number/, withInput((input) => input.with(-1, 0))],
  ['products are 1% too large', /Q4_0: any number/, withInput((input) => input.map((value) => 1.01 * value))],
  [
    'activations pass through half floats and overflow',
    /Q8_0: inputs off/,
    withInput((input) => input.map((x) => (Number.isFinite(roundToHalf(x * x)) ? x : 0))),
  ],
  ['the bias is forgotten', /F16: bias/, withOp('matmul', () => ({ bias: undefined }))],
  [
    '−128 is read as −127',
    /Q8_0: extreme/,
    () => new Altered(({ matrix }) => ({ matrix: matrix.map((w) => Math.max(w, -127 / 128)) })),
  ],
  ['epsilon is ten times too small', /norm: rms/, withOp('norm', ({ epsilon }) => ({ epsilon: epsilon / 10 }))],
  ['RoPE ignores its magnitude', /rope/, withOp('rope', () => ({ magnitude: 1 }))],
  [
    'RoPE frequencies are half floats',
    /rope/,
    withOp('rope', ({ frequencies }) => ({ frequencies: frequencies.map(roundToHalf) })),
  ],
  [
    'the attention scale is 5% off',
    /attention: 4 heads of 256/,
    withOp('attention', ({ scale }) => ({ scale: 1.05 * scale })),
  ],
  ['a layer norm keeps the mean', /norm: layer/, withOp('norm', () => ({ kind: 'rms' }))],
  ['RoPE ignores its axes', /rope: three/, withOp('rope', () => ({ axes: undefined }))],
  ['RoPE ignores its temperature', /rope: a temp/, withOp('rope', () => ({ temperature: undefined }))],
  ['GELU is its tanh form', /activation: gelu(,|$)/, withOp('activation', () => ({ activation: 'gelu_tanh' }))],
  ['a sum has no bias', /add/, withOp('add', () => ({ bias: undefined }))],
  ['every conv has SiLU', /conv: .*no activation/, withOp('conv', () => ({ activation: 'silu' }))],
  ['sigmoid is silu', /glu/, withOp('glu', () => ({ activation: 'silu' }))],
  [
    'the decay is 5% off',
    /delta: 2 and 6/,
    withOp('delta', ({ decay }) => ({ decay: decay.map((rate) => 1.05 * rate) })),
  ],
  ['all slots share one cache', /attention: several/, () => new Altered(({ row }) => ({ row: { ...row, slot: 0 } }))],
  [
    'position 0 does not reset',
    /conv: position 0/,
    () => new Altered(({ row }) => ({ row: { ...row, position: row.position + 1 } })),
  ],
  ['copy does nothing', /delta: a copy/, withCall({ copy: async () => {} })],
  ['restore does nothing', /conv: goes on/, withCall({ restore: async () => {} })],
  ['drop does nothing', /dropped/, withCall({ drop: async () => {} })],
  ['a block rotates the wrong pairs', /a llama block/, withOp('rope', () => ({ pairs: 'halves' }))],
];

describe('the op suite', () => {
  it.each(FAULTS)('fails when %s', async (_, only, create) => {
    const failures = (await runOpCases(create, { only })).filter(({ outcome }) => outcome === 'failed');
    expect(failures[0]?.reason).toMatch(/ ± |median row|Missing expected rejection/);
  });

  it('keeps to the capabilities that a back end declares, and to its list of skips', async () => {
    class Narrow extends ReferenceBackend {
      override async open(options: SessionOptions) {
        return { ...(await super.open(options)), weightTypes: ['Q8_0'] as const, maxRows: 4 };
      }

      override async run(request: RunRequest) {
        expect(request.slots.length).toBeLessThanOrEqual(4);
        return super.run(request);
      }
    }
    const outcomes = async (skips: RegExp[]) => {
      const results = await runOpCases(() => new Narrow(), { only: /Q[48]_0: any number|conv: several/, skips });
      return results.map(({ outcome }) => outcome);
    };
    expect(await outcomes([/Q4_0/])).toEqual(['skipped', 'passed', 'passed']);
    expect(await outcomes([/conv/])).toEqual(['failed', 'passed', 'failed']);
  });
});
