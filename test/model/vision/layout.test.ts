import fc from 'fast-check';
import { expect, test } from 'vitest';
import { layoutOf, mostPatches } from '../../../agent/model/vision/layout.js';

const QWEN = { kind: 'qwen3vl_merger', patch: 16, merge: 2, side: 48, longestSide: 0 } as const;
const SMOL = { kind: 'idefics3', patch: 16, merge: 4, side: 32, longestSide: 2048 } as const;

// The sizes are those of transformers' smart_resize, between 64 and 320 or 1,024 tokens.
test.each([
  [640, 480, 'low', 640, 480],
  [1920, 1080, 'low', 736, 416],
  [1920, 1080, 'high', 1344, 768],
  [80, 48, 'low', 352, 224],
  [336, 368, 'low', 320, 384],
] as const)('Qwen takes %i × %i in %s detail as %i × %i', (width, height, detail, ...scaled) => {
  const [view] = layoutOf(QWEN, { width, height }, detail).views;
  expect([view.width, view.height]).toEqual(scaled);
});

test.each([
  [4000, 3000, 'low', 1],
  [512, 300, 'high', 1],
  [640, 480, 'high', 5],
  [1920, 1080, 'high', 13],
  [4000, 4000, 'high', 17],
] as const)('SmolVLM takes %i × %i in %s detail as %i tiles', (width, height, detail, count) => {
  expect(layoutOf(SMOL, { width, height }, detail).views.flatMap(({ tiles }) => tiles)).toHaveLength(count);
});

test('every tile fits the tower, whatever the proportions', () => {
  const side = fc.oneof(fc.integer({ min: 1, max: 40 }), fc.integer({ min: 1, max: 20_000 }));
  const fits = fc.property(
    fc.constantFrom(QWEN, SMOL),
    side,
    side,
    fc.constantFrom('low', 'high'),
    (tower, width, height, detail) => {
      const { views, spelling } = layoutOf(tower, { width, height }, detail as 'low');
      const patches = views.flatMap(({ tiles }) => tiles).map((tile) => (tile.width * tile.height) / tower.patch ** 2);
      expect(patches.map((count) => count / tower.merge ** 2)).toEqual(spelling.filter(Number.isInteger));
      expect(Math.min(...patches)).toBeGreaterThan(0);
      expect(Math.max(...patches)).toBeLessThanOrEqual(mostPatches(tower, detail as 'low'));
    },
  );
  fc.assert(fits, { seed: 1, numRuns: 500 });
});
