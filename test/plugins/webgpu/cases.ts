// Which of the op suite's cases run where.

/** The cases that `webgpu` declines. */
export const WEBGPU_SKIPS = [/^int8 /, /^chain/];

/** Most of the time goes into compiling a kernel for each type and shape, so variants.long.test.ts has the rest. */
export const QUICK_CASES =
  /^(?!(matmul|embed) (?!Q4_0)|layer: an? (?!qwen3)\w+ block|(attention|delta): \d|rope: (adj|halves)|norm: rms|glu: (s|n))/;
