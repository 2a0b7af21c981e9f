// The op suite's cases that the quick run leaves out, and those that each other variant changes.
import { describe, expect, test } from 'vitest';
import { checkCases, QUICK_CASES } from './cases.js';
import { hasLavapipe, onLavapipe } from './lavapipe.js';

/**
 * A variant changes only the shapes of the matrix kernels, and not how they read a type. These types have each form of
 * product: with a scale, with a minimum too, with two scales, and of floats.
 */
const PRODUCTS = /^matmul (Q4_0|Q4_K|Q6_K|F16): (any number|narrow|bias)/;
const TILES = /^matmul (Q4_0|Q4_K|Q6_K): any number/;

const VARIANTS = [
  ['tile4x4,matvec128', 'f32', PRODUCTS],
  ['tile4x8,matvec256', 'int8', PRODUCTS],
  ['tile4x8,matvec256', 'f32', PRODUCTS],
  ['tile4x4,matvec128,subgroups', 'int8', TILES],
  ['tile4x8,matvec256,subgroups', 'int8', TILES],
] as const;

describe.skipIf(!hasLavapipe)('the WebGPU plugin on lavapipe', () => {
  test('passes the rest of the op suite', () =>
    checkCases(onLavapipe(), new RegExp(`^(?!${QUICK_CASES.source})|^own`)));

  test.each(VARIANTS)('multiplies with %s and %s activations', (variant, activations, only) =>
    checkCases(onLavapipe({ HEXLING_WEBGPU_VARIANT: variant }), only, { activations }),
  );

  test('has no variant but those', async () => {
    const backend = onLavapipe();
    const findings = await backend.diagnose().finally(() => backend.close());
    const offered = findings.find(({ subject }) => subject === 'WebGPU variants').detail.split(' ');
    expect(new Set(offered)).toEqual(new Set(VARIANTS.flatMap(([variant]) => variant.split(','))));
  });

  // The first holds four of the six heads' caches, or one slot's delta state. The second holds two rows of logits.
  test.each([
    [280, /^(attention: (several|a copy|saves|rest)|f16 cross|own: a large delta)/],
    [640, /^top-k: of 70001/],
  ])('splits what exceeds a binding of %i KiB', (kilobytes, only) =>
    checkCases(onLavapipe({ HEXLING_WEBGPU_BINDING_KB: String(kilobytes) }), only),
  );
});
