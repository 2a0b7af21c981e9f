import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { Arena } from '../../../agent/backend/cpu/arena.js';
import { planLayer } from '../../../agent/backend/cpu/layer-plan.js';
import { planScratch } from '../../../agent/backend/cpu/scratch-plan.js';
import { planStages } from '../../../agent/backend/cpu/stage-plan.js';
import { defineLayer } from '../../../agent/model/layer.js';
import { openModel } from '../../../agent/model/model.js';
import { generateModel } from '../../support/generated-model.js';

const SESSION = { context: 64, slots: 1, maxRows: 8, maxOutputs: 1, threads: 2, activations: 'int8' } as const;

function product(input, output, rows = 32) {
  return {
    op: 'matmul',
    input,
    output,
    weight: { name: output, type: 'Q8_0', rows, columns: 32, ranges: [] },
  } as const;
}

describe('scratch plans', () => {
  it('never lets two live values overlap', () => {
    const steps = fc.array(fc.uniqueArray(fc.constantFrom(...'abcdefg'), { maxLength: 3 }), { maxLength: 12 });
    const sizeOf = (value) => 50 * (value.charCodeAt(0) - 96);
    fc.assert(
      fc.property(steps, (uses) => {
        const { offsets, bytes } = planScratch(uses, sizeOf);
        uses.forEach((_, step) => {
          const live = [...offsets].filter(
            ([value]) =>
              uses
                .slice(0, step + 1)
                .flat()
                .includes(value) && uses.slice(step).flat().includes(value),
          );
          let end = 0;
          for (const [value, offset] of live.sort((a, b) => a[1] - b[1])) {
            expect(offset).toBeGreaterThanOrEqual(end);
            end = offset + sizeOf(value);
          }
          expect(end).toBeLessThanOrEqual(bytes);
        });
      }),
      { seed: 1, numRuns: 300 },
    );
  });

  it('gives programs of equal sizes and different lifetimes different plans', () => {
    const chain = [product('x', 'a'), product('a', 'b'), product('b', 'c')];
    const endingWith = (input) => defineLayer(1, '0', 32, [...chain, { ...product(input, 'c'), accumulate: true }]);
    const [brief, lasting] = ['b', 'x'].map((input) => planLayer(endingWith(input), SESSION));
    const sharers = ({ values }) => [...values.keys()].filter((value) => values.get(value) === values.get('x'));
    expect(lasting.layer.widths).toEqual(brief.layer.widths);
    expect(sharers(brief).length).toBeGreaterThan(1);
    expect(lasting.values).not.toEqual(brief.values);
  });
});

describe('stages', () => {
  const outline = (ops) => planStages(ops).map((stage) => (stage.op === 'matmuls' ? stage.matmuls.length : stage.op));

  it('joins Q, K and V, and gate and up', async () => {
    const { layers } = await openModel(await generateModel({ family: 'qwen3', type: 'Q8_0' }));
    expect(outline(layers[1].ops)).toEqual(['rows', 3, 'rows', 'attention', 'rows', 1, 'rows', 2, 'rows', 1]);
  });

  it('keeps a product behind the op that reads what it overwrites', () => {
    const ops = [product('x', 'a'), product('a', 'b'), product('b', 'c'), product('x', 'b')];
    expect(outline(ops).filter((stage) => stage !== 'rows')).toEqual([1, 1, 1, 1]);
  });
});

describe('an arena', () => {
  const plan = (id, rows) => planLayer(defineLayer(id, `${id}`, 32, [product('x', 'logits', rows)]), SESSION);

  it('fills up, and reuses the room of a dropped layer', () => {
    const arena = new Arena(0, 4 * 2 ** 20, plan(1, 30_000));
    const bases = [1, 2, 3, 4].map((id) => arena.place(plan(id, 30_000)));
    expect(bases.map((base) => base !== undefined)).toEqual([true, true, true, false]);
    arena.remove(2);
    expect(arena.place(plan(4, 30_000))).toBe(bases[1]);
  });

  it('refuses a layer over 4 GiB by name', () => {
    expect(() => new Arena(0, 1, plan(7, 130_000_000))).toThrow(
      /layer 7 needs \d+ MB, and one layer is limited to 4 GiB/,
    );
  });
});
