// The sizes of generated models: tiny ones for tests, and those of published models for benchmarks.
import type { FamilyName } from '../../agent/model/families/index.js';

export interface ModelShape {
  readonly family: FamilyName;
  readonly blocks: number;
  readonly width: number;
  readonly feedForward: number;
  readonly heads: number;
  readonly kvHeads: number;
  readonly headSize: number;
  /** Rotated dimensions of a head; all by default. */
  readonly rotated?: number;
  readonly ropeBase: number;
  /** At least 260. */
  readonly vocabSize: number;
  readonly trainedContext: number;
  /** The head reuses the embedding table. */
  readonly tied?: boolean;
  readonly ropeScaling?: 'llama3' | 'linear' | 'yarn' | 'longrope';
  /** For `yarn` and `longrope`; a quarter of the trained context by default. */
  readonly originalContext?: number;
  /** For qwen35: every `interval`-th block has attention in its place. */
  readonly delta?: { keyHeads: number; valueHeads: number; headSize: number; interval: number };
  readonly mtp?: boolean;
  /** For Gemma: all but every `interval`-th block see only `size` positions, in Gemma 4 with heads of `headSize`. */
  readonly window?: { size: number; interval: number; headSize?: number };
  /** For gemma4: the last blocks, which read earlier ones' caches and have twice the feed-forward. */
  readonly sharing?: number;
  /** For gemma4: the width of each block's own embedding. */
  readonly sideWidth?: number;
  /** For lfm2: the blocks that have attention in place of a convolution. */
  readonly attending?: readonly number[];
}

const SMALL = {
  blocks: 4,
  width: 128,
  feedForward: 160,
  heads: 4,
  kvHeads: 2,
  headSize: 32,
  ropeBase: 10_000,
  vocabSize: 387,
  trainedContext: 4096,
};

export const TINY: Record<FamilyName, ModelShape> = {
  llama: { ...SMALL, family: 'llama' },
  qwen2: { ...SMALL, family: 'qwen2' },
  qwen3: { ...SMALL, family: 'qwen3', width: 96 },
  phi3: { ...SMALL, family: 'phi3', rotated: 24, ropeScaling: 'longrope' },
  qwen35: {
    ...SMALL,
    family: 'qwen35',
    width: 96,
    rotated: 16,
    delta: { keyHeads: 2, valueHeads: 4, headSize: 32, interval: 4 },
  },
  gemma3: { ...SMALL, family: 'gemma3', width: 96, ropeBase: 1e6, window: { size: 21, interval: 2 } },
  gemma4: {
    ...SMALL,
    family: 'gemma4',
    width: 96,
    headSize: 64,
    ropeBase: 1e6,
    window: { size: 21, interval: 2, headSize: 32 },
    sharing: 2,
    sideWidth: 32,
  },
  granite: { ...SMALL, family: 'granite' },
  lfm2: { ...SMALL, family: 'lfm2', attending: [2] },
  smollm3: { ...SMALL, family: 'smollm3' },
  mistral3: { ...SMALL, family: 'mistral3', ropeScaling: 'yarn', originalContext: 64 },
};

/** What a block is, where its model's blocks differ. */
export function blockShape(shape: ModelShape, index: number) {
  const { window, sharing = 0, attending, blocks } = shape;
  const slides = window !== undefined && (index + 1) % window.interval !== 0;
  const shares = index >= blocks - sharing && sharing > 0;
  return {
    slides,
    shares,
    headSize: (slides && window.headSize) || shape.headSize,
    kvHeads: attending && !attending.includes(index) ? 0 : shape.kvHeads,
    feedForward: (shares ? 2 : 1) * shape.feedForward,
  };
}

/** Add to a spec of any family to make every row a multiple of 256, which K-quants and IQ4_XS need. */
export const WIDE = {
  blocks: 2,
  width: 256,
  feedForward: 512,
  headSize: 64,
  delta: { keyHeads: 2, valueHeads: 4, headSize: 64, interval: 2 },
} as const;

const QWEN3 = {
  family: 'qwen3',
  kvHeads: 8,
  headSize: 128,
  ropeBase: 1e6,
  vocabSize: 151_936,
  trainedContext: 40_960,
} as const;
const QWEN35 = {
  family: 'qwen35',
  headSize: 256,
  rotated: 64,
  ropeBase: 1e7,
  vocabSize: 248_320,
  trainedContext: 262_144,
} as const;
const GEMMA = { kvHeads: 1, ropeBase: 1e6, vocabSize: 262_144, trainedContext: 32_768, tied: true } as const;
const delta = (valueHeads: number) => ({ keyHeads: 16, valueHeads, headSize: 128, interval: 4 });

export const REAL_SHAPES = {
  'Qwen3-0.6B': { ...QWEN3, blocks: 28, width: 1024, feedForward: 3072, heads: 16, tied: true },
  'Qwen3-4B': { ...QWEN3, blocks: 36, width: 2560, feedForward: 9728, heads: 32, tied: true },
  'Qwen3-8B': { ...QWEN3, blocks: 36, width: 4096, feedForward: 12_288, heads: 32 },
  'Qwen3.5-0.8B': {
    ...QWEN35,
    blocks: 24,
    width: 1024,
    feedForward: 3584,
    heads: 8,
    kvHeads: 2,
    delta: delta(16),
    tied: true,
  },
  'Qwen3.5-4B': {
    ...QWEN35,
    blocks: 32,
    width: 2560,
    feedForward: 9216,
    heads: 16,
    kvHeads: 4,
    delta: delta(32),
    tied: true,
  },
  'Qwen3.5-9B': { ...QWEN35, blocks: 32, width: 4096, feedForward: 12_288, heads: 16, kvHeads: 4, delta: delta(32) },
  'Gemma-3-1B': {
    ...GEMMA,
    family: 'gemma3',
    blocks: 26,
    width: 1152,
    feedForward: 6912,
    heads: 4,
    headSize: 256,
    window: { size: 512, interval: 6 },
  },
  'Gemma-4-E2B': {
    ...GEMMA,
    family: 'gemma4',
    blocks: 35,
    width: 1536,
    feedForward: 6144,
    heads: 8,
    headSize: 512,
    window: { size: 512, interval: 5, headSize: 256 },
    sharing: 20,
    sideWidth: 256,
  },
  'LFM2-1.2B': {
    family: 'lfm2',
    blocks: 16,
    width: 2048,
    feedForward: 8192,
    heads: 32,
    kvHeads: 8,
    headSize: 64,
    ropeBase: 1e6,
    vocabSize: 65_536,
    trainedContext: 128_000,
    tied: true,
    attending: [2, 5, 8, 10, 12, 14],
  },
  'Phi-3.5-mini': {
    family: 'phi3',
    blocks: 32,
    width: 3072,
    feedForward: 8192,
    heads: 32,
    kvHeads: 32,
    headSize: 96,
    rotated: 96,
    ropeBase: 10_000,
    ropeScaling: 'longrope',
    vocabSize: 32_064,
    trainedContext: 131_072,
    originalContext: 4096,
  },
} satisfies Record<string, ModelShape>;
