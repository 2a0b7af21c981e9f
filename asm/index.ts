/**
 * The CPU kernels. Each computes the slice that it is given, from pointers into a memory that all threads share: none
 * allocates, schedules or keeps static data. The build inlines every call, so helpers cost nothing.
 */

export { activate } from './activation';
export { add } from './add';
export { attention } from './attention/attend';
export { restoreCache, saveCache, writeCache } from './attention/cache';
export { quantizeBlocks, quantizePairs } from './blocks/activations';
export { conv } from './conv';
export { delta } from './delta';
export { matmul, repack } from './matmul';
export { norm } from './norm';
export { rope } from './rope';
export { scale } from './simd';
export { topK } from './top-k';
