/** How an embedding model makes one vector of a text's rows. */
import type { Metadata } from '../gguf/metadata.js';
import { type Settings, unsupported } from './settings.js';

/** By their `pooling_type`, from 1. */
export const POOLED_ROWS = ['mean', 'first', 'last'] as const;

/** Our own key, written only where it is false. Other programs normalize whatever the model. */
export const NORMALIZE_KEY = 'hexling.embedding.normalize';

export interface Pooling {
  readonly rows: (typeof POOLED_ROWS)[number];
  /** Whether the vector is scaled to a length of 1. */
  readonly normalizes: boolean;
}

export function isPooled(metadata: Metadata, family: string): boolean {
  return family === 'bert' || (family === 'qwen3' && metadata.integer('qwen3.pooling_type', 0) !== 0);
}

/** Where the file is silent it takes the mean, as sentence-transformers does. */
export function readPooling(metadata: Metadata, settings: Settings): { pooling: Pooling; warnings: string[] } {
  const type = settings.count('pooling_type', 0, 0);
  if (type > POOLED_ROWS.length) throw unsupported(settings.path, 'it scores pairs of texts, as a reranker');
  return {
    pooling: { rows: POOLED_ROWS[Math.max(0, type - 1)], normalizes: metadata.boolean(NORMALIZE_KEY, true) },
    warnings: type === 0 ? [`${settings.path} names no pooling, so a text's vector is the mean of its tokens`] : [],
  };
}
