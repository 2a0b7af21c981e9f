// Shaders on Mesa's compiler for Adreno. CI runs this; turnip-all.long.test.ts has every type and variant.
import { describe, expect, test } from 'vitest';
import { openModel } from '../../../agent/model/model.js';
import { generateModel } from '../../support/generated-model.js';
import { compileProducts, hasTurnip, onTurnip } from './turnip.js';

describe.skipIf(!hasTurnip)('on Turnip, as an Adreno 660', () => {
  test('a hybrid model compiles without spills, and its products use dp4acc', async () => {
    const turnip = await onTurnip('', 'int8');
    expect(turnip.capabilities).toMatchObject({
      device: expect.stringMatching(/adreno.*660.*tile4x4/),
      emulated: false,
    });
    expect(await compileProducts(turnip, 'Q4_0', 'int8')).toBe(0);
    const delta = { keyHeads: 1, valueHeads: 2, headSize: 128, interval: 2 };
    const { layers } = await openModel(
      await generateModel({ family: 'qwen35', blocks: 2, type: 'Q4_0', headSize: 128, delta }),
    );
    for (const layer of layers) {
      await turnip.backend.load(layer);
      const shaders = [...(await turnip.compile(layer, 1)), ...(await turnip.compile(layer, 32))];
      expect(
        shaders.filter(({ spills }) => spills > 0),
        layer.name,
      ).toEqual([]);
    }
    expect(await turnip.compileTopK()).toMatchObject([{ spills: 0 }, { spills: 0 }]);
  });
});
