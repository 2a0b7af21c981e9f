/** Where the layers run in each phase. A layer on two back ends has its weights on both. */

import type { SessionOptions } from '../backend/backend.js';
import { CPU, splitName } from '../backend/names.js';
import { savedBytes, stateBytes } from '../model/layer.js';
import type { Layer } from '../model/ops.js';
import { residentBytes } from './assign.js';
import type { PhasePlacement } from './notation.js';
import type { Footprint, Phase } from './profile.js';
import { boundGroups } from './shared-caches.js';

export type Placement = Readonly<Record<Phase, PhasePlacement>>;

/** Most layers, the two ends included, on each kind of back end (`opencl`; `htp` for all its sessions). */
export type LayerCaps = Readonly<Record<string, number>>;

export function bothPhases(placement: PhasePlacement): Placement {
  return { prefill: placement, decode: placement };
}

export function onCpu(layers: readonly Layer[]): Placement {
  return bothPhases(layers.map(() => CPU));
}

/** A layer that runs in one phase only is held only where that phase has it. */
export function inOwnPhases(placement: Placement, layers: readonly Layer[]): Placement {
  const holders = (phase: Phase) => layers.map((layer, id) => placement[layer.phase ?? phase][id]);
  return { prefill: holders('prefill'), decode: holders('decode') };
}

/** Layers that share caches, and that a cap has parted, all go to the CPU. */
export function withGroupsWhole(placement: Placement, layers: readonly Layer[]): Placement {
  const whole = (phase: PhasePlacement): PhasePlacement =>
    boundGroups(layers).flatMap((group) => {
      const backends = group.map(({ id }) => phase[id]);
      return new Set(backends).size > 1 ? backends.fill(CPU) : backends;
    });
  return { prefill: whole(placement.prefill), decode: whole(placement.decode) };
}

/** The decoding one first. */
export function holdersOf({ prefill, decode }: Placement, id: number): string[] {
  return prefill[id] === decode[id] ? [decode[id]] : [decode[id], prefill[id]];
}

export function backendsOf({ prefill, decode }: Placement): string[] {
  return [...new Set([...decode, ...prefill])];
}

export function isSamePlacement(a: Placement, b: Placement): boolean {
  return a.decode.join() === b.decode.join() && a.prefill.join() === b.prefill.join();
}

export function hasOwnPrefill({ prefill, decode }: Placement): boolean {
  return prefill.join() !== decode.join();
}

/** Layers by kind of back end, in either phase. */
export function countLayers(placement: Placement): Record<string, number> {
  const counts = new Map<string, number>();
  for (const id of placement.decode.keys()) {
    const kinds = new Set(holdersOf(placement, id).map((backend) => splitName(backend).kind));
    for (const kind of kinds) counts.set(kind, (counts.get(kind) ?? 0) + 1);
  }
  return Object.fromEntries(counts);
}

/** Memory beyond one copy of the model on the CPU. */
export function extraBytes(
  placement: Placement,
  layers: readonly Layer[],
  session: Pick<SessionOptions, 'context' | 'slots'>,
  footprintOf: (backend: string) => Footprint,
): number {
  let bytes = 0;
  for (const layer of layers) {
    const weights = residentBytes(layer, { ...session, slots: 0 });
    const [state, widened] = [stateBytes, savedBytes].map((of) => session.slots * of(layer, session.context));
    for (const { weightCopies, lacksInt8Cache } of holdersOf(placement, layer.id).map(footprintOf)) {
      bytes += weightCopies * weights + (lacksInt8Cache ? widened : state);
    }
    bytes -= weights + state;
  }
  return bytes;
}

/**
 * Holds a placement that somebody wrote to the caps, by taking the last layers off each kind that is over its cap.
 * `refugeFor` names where such a layer goes, given the placement so far.
 */
export function withinCaps(
  placement: Placement,
  caps: LayerCaps,
  refugeFor: (id: number, soFar: Placement) => string,
): Placement {
  const result = { prefill: [...placement.prefill], decode: [...placement.decode] };
  for (const [kind, cap] of Object.entries(caps).filter(([kind]) => kind !== CPU)) {
    for (let id = result.decode.length - 1; id >= 0 && (countLayers(result)[kind] ?? 0) > cap; id--) {
      const isCapped = (backend: string): boolean => splitName(backend).kind === kind;
      if (!holdersOf(result, id).some(isCapped)) continue;
      // A back end that already has the weights takes both phases.
      const refuge = holdersOf(result, id).find((backend) => !isCapped(backend)) ?? refugeFor(id, result);
      result.prefill[id] = refuge;
      result.decode[id] = refuge;
    }
  }
  return result;
}
