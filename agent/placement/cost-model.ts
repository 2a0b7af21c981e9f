/** Predicts what a placement costs in time and memory. */

import type { SessionOptions } from '../backend/backend.js';
import { splitName } from '../backend/names.js';
import { bytesPerStep, isStateful, savedBytes, sharesCache, shortestWindow } from '../model/layer.js';
import type { Layer } from '../model/ops.js';
import { sum } from '../util/sum.js';
import { countedBytes } from './assign.js';
import { type PhasePlacement, type Split, splitsOf } from './notation.js';
import { holdersOf, type Placement } from './placement.js';
import { type BackendProfile, crowdingAt, type Footprint, kindOf, type Phase, type Profile } from './profile.js';

/** The average request. */
export interface Mix {
  readonly promptTokens: number;
  readonly outputTokens: number;
  /** Cached positions while it decodes. */
  readonly depth: number;
}

export const DEFAULT_MIX: Mix = { promptTokens: 128, outputTokens: 128, depth: 192 };

export interface Situation {
  readonly layers: readonly Layer[];
  readonly session: Pick<SessionOptions, 'context' | 'slots' | 'maxRows'>;
  readonly profile: Profile;
  readonly mix: Mix;
}

/** Milliseconds: for the whole prompt, and for one generated token. */
export type Cost = Readonly<Record<Phase, number>>;

export interface Prediction {
  readonly prefillTps: number;
  readonly decodeTps: number;
  /** Of the average request, with the handover of state. */
  readonly requestMs: number;
}

const NEVER: Cost = { prefill: Number.POSITIVE_INFINITY, decode: Number.POSITIVE_INFINITY };

export function profileOf({ profile }: Pick<Situation, 'profile'>, backend: string): BackendProfile {
  return profile[splitName(backend).kind];
}

function chunks({ mix, session }: Situation): number {
  return Math.ceil(mix.promptTokens / session.maxRows);
}

/** Compute, and the penalty for overflowing VTCM: what does not fit is read once more for each chunk. */
export function layerCost(situation: Situation, on: BackendProfile, layer: Layer): Cost {
  const measured = on.layers[kindOf(layer)];
  if (!measured) return NEVER;
  const { mix, layers } = situation;
  const rows = Math.ceil(mix.promptTokens / on.paddedRows) * on.paddedRows;
  const overflowMs = (chunks(situation) * measured.decodeMs * measured.vtcmOverflowBytes) / (bytesPerStep(layer) || 1);
  // Only a prompt's last row goes through the head, and through the layers that keep no cache of their own.
  const seesOneRow = layer.id === layers.length - 1 || sharesCache(layer);
  const computeMs = seesOneRow ? measured.decodeMs : rows * measured.prefillMs;
  const depth = Math.min(mix.depth, shortestWindow([layer]));
  return {
    prefill: layer.phase === 'decode' ? 0 : (computeMs + overflowMs) * on.correction.prefill,
    decode: layer.phase === 'prefill' ? 0 : (measured.decodeMs + depth * measured.depthMs) * on.correction.decode,
  };
}

/** Synchronization and transfer, for a split that starts with layer `first`. */
export function boundaryCost(situation: Situation, { callMs, rowMs }: BackendProfile, first: number): Cost {
  const decode = callMs + rowMs;
  if (first === situation.layers.length - 1) return { prefill: decode, decode };
  return { prefill: chunks(situation) * callMs + situation.mix.promptTokens * rowMs, decode };
}

/** A split's layers without its boundary, on an empty session. */
export function computeCost(situation: Situation, { backend, first, last }: Split): Cost {
  const on = profileOf(situation, backend);
  const costs = situation.layers.slice(first, last + 1).map((layer) => layerCost(situation, on, layer));
  return { prefill: sum(costs.map(({ prefill }) => prefill)), decode: sum(costs.map(({ decode }) => decode)) };
}

/** Weights and state on one session, as its own limit counts them. */
export function bytesOn(
  { layers, session }: Pick<Situation, 'layers' | 'session'>,
  placement: Placement,
  backend: string,
  footprint: Partial<Footprint> = {},
): number {
  const held = layers.filter(({ id }) => holdersOf(placement, id).includes(backend));
  return sum(held.map((layer) => countedBytes(layer, session, footprint)));
}

export function phaseCost(situation: Situation, placement: PhasePlacement): Cost {
  const total = { prefill: 0, decode: 0 };
  for (const split of splitsOf(placement)) {
    const on = profileOf(situation, split.backend);
    const bytes = bytesOn(situation, { prefill: placement, decode: placement }, split.backend);
    const [compute, boundary] = [computeCost(situation, split), boundaryCost(situation, on, split.first)];
    total.prefill += compute.prefill + boundary.prefill;
    total.decode += compute.decode * crowdingAt(on, bytes) + boundary.decode;
  }
  return total;
}

function stateMoveMs(situation: Situation, layer: Layer, from: string, to: string): number {
  if (from === to || !isStateful(layer)) return 0;
  const megabytes = savedBytes(layer, situation.mix.depth) / 1e6;
  const ends = [from, to].flatMap((backend) => profileOf(situation, backend) ?? []);
  return sum(ends.map(({ callMs, stateMsPerMb }) => callMs + megabytes * stateMsPerMb));
}

export function predict(situation: Situation, { prefill, decode }: Placement): Prediction {
  const { layers, mix } = situation;
  const handoverMs = sum(layers.map((layer) => stateMoveMs(situation, layer, prefill[layer.id], decode[layer.id])));
  const promptMs = phaseCost(situation, prefill).prefill + handoverMs;
  const tokenMs = phaseCost(situation, decode).decode;
  return {
    prefillTps: (1000 * mix.promptTokens) / promptMs,
    decodeTps: 1000 / tokenMs,
    requestMs: promptMs + mix.outputTokens * tokenMs,
  };
}

/** Loading the weights where they are not yet, and carrying one sequence's state. */
export function moveCost(
  situation: Situation,
  from: Placement,
  to: Placement,
): { movedLayers: number; moveMs: number } {
  let [movedLayers, moveMs] = [0, 0];
  for (const layer of situation.layers) {
    const [before, after] = [holdersOf(from, layer.id), holdersOf(to, layer.id)];
    if (before.join() === after.join()) continue;
    const added = after.filter((backend) => !before.includes(backend));
    movedLayers++;
    moveMs += sum(added.map((backend) => profileOf(situation, backend)?.layers[kindOf(layer)]?.loadMs ?? 0));
    moveMs += stateMoveMs(situation, layer, from.decode[layer.id], to.decode[layer.id]);
  }
  return { movedLayers, moveMs };
}
