/** What has been measured of each kind of back end, for one model on one device. */
import { bytesPerStep, isRowWise, sharesCache, shortestWindow, weightsOf } from '../model/layer.js';
import type { Layer } from '../model/ops.js';
import type { CompilerMemory } from './compiler-memory.js';

export type Phase = 'prefill' | 'decode';

export interface LayerCost {
  /** One row, with next to nothing in the cache. */
  readonly decodeMs: number;
  /** What each cached position adds to that. */
  readonly depthMs: number;
  /** Each row of a chunk. */
  readonly prefillMs: number;
  readonly loadMs: number;
  readonly vtcmOverflowBytes: number;
}

/** Decode on a session that holds `bytes` takes `factor` times as long as its layers do one by one. */
export interface CrowdingPoint {
  readonly bytes: number;
  readonly factor: number;
}

/** What makes a layer larger on a back end than on the CPU. */
export interface Footprint {
  /** How many times it holds each weight. */
  readonly weightCopies: number;
  /** It keeps 16 bits where the model asks for int8. */
  readonly lacksInt8Cache?: boolean;
  /** A layer's weights and its state each take a power of two of its address space. */
  readonly roundsBuffers?: boolean;
}

export interface BackendProfile extends Footprint {
  readonly device: string;
  readonly emulated: boolean;
  /** Of each session. */
  readonly memoryBytes: number;
  readonly sessions: number;
  readonly compiler?: CompilerMemory;
  /** A prompt costs as much as the next multiple of this many rows. */
  readonly paddedRows: number;
  /** A boundary costs one call, and the transfer of each row. */
  readonly callMs: number;
  readonly rowMs: number;
  /** Saving or restoring state. */
  readonly stateMsPerMb: number;
  /** By `kindOf`. A kind that is missing cannot run there. */
  readonly layers: Readonly<Record<string, LayerCost>>;
  /** Live time over measured time. */
  readonly correction: Readonly<Record<Phase, number>>;
  /** Ascending. Only for a back end with several sessions. */
  readonly crowding: readonly CrowdingPoint[];
  /** Milliseconds since 1970, after which it is measured again. */
  readonly validUntil?: number;
}

/** By kind of back end. It always has `cpu`. */
export type Profile = Readonly<Record<string, BackendProfile>>;

const kinds = new WeakMap<Layer, string>();

function mixerOf(layer: Layer): string {
  const recurrent = ['delta', 'conv'].find((name) => layer.ops.some(({ op }) => op === name));
  const reach = Number.isFinite(shortestWindow([layer])) ? 'window' : 'attention';
  return recurrent ?? (sharesCache(layer) ? `shared ${reach}` : reach);
}

/** Layers of one kind take the same time: `attention Q4_0+Q6_K 8847360`. */
export function kindOf(layer: Layer): string {
  const known = kinds.get(layer);
  if (known) return known;
  // Row-wise blocks of one size are alike, whatever their numbers.
  const rowWise = layer.name.replace(/^\d+$/, 'rows');
  const types = new Set(weightsOf(layer).map(({ type }) => type));
  const kind = `${isRowWise(layer) ? rowWise : mixerOf(layer)} ${[...types].sort().join('+')} ${bytesPerStep(layer)}`;
  kinds.set(layer, kind);
  return kind;
}

/** Straight lines from an empty session through the points, and level beyond the last. */
export function crowdingAt({ crowding }: BackendProfile, bytes: number): number {
  let below: CrowdingPoint = { bytes: 0, factor: 1 };
  for (const above of crowding) {
    const share = (bytes - below.bytes) / (above.bytes - below.bytes);
    if (bytes < above.bytes) return below.factor + share * (above.factor - below.factor);
    below = above;
  }
  return below.factor;
}
