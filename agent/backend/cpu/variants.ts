/** The builds of the kernels, in the order of `VARIANT` in asm/simd.ts. Their integer products are identical. */
export const VARIANTS = ['plain', 'dot16', 'dot32', 'mul16'] as const;

export type Variant = (typeof VARIANTS)[number];

/** Those that are written for this processor. */
export const NATIVE_VARIANTS: readonly Variant[] =
  process.arch === 'arm64' ? ['dot32', 'mul16', 'plain'] : ['dot16', 'plain'];

/** Those that are right on it. arm64's count on what its relaxed instructions do, beyond what WebAssembly promises. */
export const CORRECT_VARIANTS: readonly Variant[] = [...new Set([...NATIVE_VARIANTS, 'dot16' as const])];
