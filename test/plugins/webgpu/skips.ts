/** The op suite's cases that `webgpu` declines. */
export const WEBGPU_SKIPS = [/^int8 /, /^chain/];
