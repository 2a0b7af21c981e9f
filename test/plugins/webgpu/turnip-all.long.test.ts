// Every shader on Mesa's compiler for Adreno: each type in each variant, and all that the op suite's layers need.
import { describe, expect, test } from 'vitest';
import type { Layer } from '../../../agent/model/ops.js';
import { isQuantized, WEIGHT_TYPE_NAMES } from '../../../agent/model/weight-types.js';
import { opCases } from '../../backend/op-cases.js';
import { CaseData } from '../../backend/op-data.js';
import { Rig } from '../../backend/op-rig.js';
import { scratchFolder } from '../../support/cli.js';
import { OWN_CASES, WEBGPU_SKIPS } from './cases.js';
import { compileProducts, hasTurnip, onTurnip } from './turnip.js';

/** The layers that a case loads first. The shim computes nothing, so the rest of the case cannot be run. */
async function layersOf({ name, check }): Promise<Layer[]> {
  let layers: Layer[] = [];
  const loaded = Symbol('loaded');
  const load = (...given: Layer[]) => {
    layers = given;
    return Promise.reject(loaded);
  };
  const rig = { load, loadOps: Rig.prototype.loadOps, require: () => 1 };
  await expect(check(rig, new CaseData(name, scratchFolder()))).rejects.toBe(loaded);
  return layers;
}

describe.skipIf(!hasTurnip)('on Turnip, as an Adreno 660', () => {
  test.for([
    ['tile4x4,matvec128', 'int8'],
    ['tile4x4,matvec128', 'f32'],
    ['tile4x4,subgroups', 'int8'],
    ['tile4x8,matvec256', 'int8'],
    ['tile4x8,matvec256', 'f32'],
    ['tile4x8,subgroups', 'int8'],
  ] as const)('products compile with %s and %s activations', async ([variant, activations], { annotate }) => {
    const turnip = await onTurnip(variant, activations);
    const spilling: string[] = [];
    for (const type of WEIGHT_TYPE_NAMES.filter((each) => isQuantized(each) || activations === 'f32')) {
      const rows = variant.includes('subgroups') ? [32] : undefined;
      if ((await compileProducts(turnip, type, activations, rows)) > 0) spilling.push(type);
    }
    await annotate(`${turnip.compiled()} shaders; with spills: ${spilling.join(' ') || 'none'}`);
    if (variant === 'tile4x4,matvec128') expect(spilling).toEqual([]);
  });

  test("the other ops compile, in all of the op suite's forms", async ({ annotate }) => {
    const turnip = await onTurnip('', 'int8');
    const spilling = new Set<string>();
    const skipped = [...WEBGPU_SKIPS, /^matmul/];
    for (const each of [...opCases(), ...OWN_CASES].filter(({ name }) => !skipped.some((skip) => skip.test(name)))) {
      const layers = await layersOf(each);
      for (const layer of layers) await turnip.backend.load(layer);
      for (const layer of layers) {
        const shaders = [...(await turnip.compile(layer, 1)), ...(await turnip.compile(layer, 32))];
        if (shaders.some(({ spills }) => spills > 0)) spilling.add(each.name);
      }
      await turnip.backend.copy(0, 1, 1);
      for (const { id } of layers) await turnip.backend.drop(id);
    }
    await annotate(`${turnip.compiled()} shaders; with spills: ${[...spilling].join('; ') || 'none'}`);
  });
});
