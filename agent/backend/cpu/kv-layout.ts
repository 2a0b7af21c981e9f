/** The sizes of KV caches, and of what attention needs beside them. asm/attention/cache.ts has the layouts. */
import type { AttentionOp } from '../../model/ops.js';
import type { SessionOptions } from '../backend.js';
import { GROUP, roundUp, rowStride } from './formats.js';

/** Queries that share one pass over a KV head. */
export const QUERY_TILE = 16;

/** Positions that the kernel takes at a time. */
const GRAIN = { f16: GROUP, int8: 64 } as const;

/** One sequence's cache: `kvHeads` heads, one after the other. */
export interface CacheLayout {
  /** 1 or 0, as the kernels take it. */
  readonly int8: number;
  /** Positions in the ring. */
  readonly capacity: number;
  readonly headBytes: number;
  readonly bytes: number;
}

function positionBytes({ kvType, headSize }: AttentionOp): number {
  const width = roundUp(headSize, GROUP);
  return kvType === 'int8' ? 2 * (width + 4) : 4 * width;
}

export function cacheLayout(op: AttentionOp, positions: number): CacheLayout {
  // The spare positions keep the values' panels in different sets of the CPU's cache, and a ring's ends apart.
  const capacity = roundUp(positions, GRAIN[op.kvType]) + GRAIN[op.kvType];
  const headBytes = capacity * positionBytes(op);
  return { int8: Number(op.kvType === 'int8'), capacity, headBytes, bytes: op.kvHeads * headBytes };
}

/** Most positions that the queries of `rows` consecutive rows see between them. */
function reachOf(op: AttentionOp, session: SessionOptions, rows: number): number {
  if (op.cache === 'cross') return op.length;
  if (op.cache === 'none') return session.maxRows;
  return Math.min(session.context, (op.window ?? session.context) + rows);
}

/** The cache that each slot has, in this layer or in the one that it shares. */
export function slotLayout(op: AttentionOp, session: SessionOptions): CacheLayout {
  return cacheLayout(op, reachOf(op, session, session.maxRows));
}

/** Unmasked attention keeps nothing: the caches of a run's sequences lie in this scratch value, one after the other. */
export function runCacheName(op: AttentionOp): string {
  return `${op.output} cache`;
}

export function runCacheBytes(op: AttentionOp, { slots, maxRows }: SessionOptions): number {
  return cacheLayout(op, maxRows + 2 * GRAIN[op.kvType] * Math.min(slots, maxRows)).bytes;
}

/** Room for a tile's queries, which starts a thread's scratch memory. */
export function tileBytes(op: AttentionOp): number {
  return QUERY_TILE * rowStride(op.headSize);
}

export function attentionThreadBytes(op: AttentionOp, session: SessionOptions): number {
  const scores = rowStride(reachOf(op, session, QUERY_TILE) + 2 * GRAIN[op.kvType] + GROUP);
  return 3 * tileBytes(op) + QUERY_TILE * (scores + 4);
}
