/** Turns a placement that somebody wrote into a back end for each layer, or says why it cannot be had. */
import { type Capabilities, obstacleTo, type SessionOptions } from '../backend/backend.js';
import { CPU } from '../backend/names.js';
import { savedBytes, weightBytes, weightsOf } from '../model/layer.js';
import type { Layer } from '../model/ops.js';
import { formatBytes } from '../model/progress.js';
import { layerId, type PhasePlacement, type PlacementItem, placementError } from './notation.js';
import type { Footprint } from './profile.js';

export type Ability = Pick<Capabilities, 'ops' | 'weightTypes' | 'memoryBytes'> & Rounding;

type Rounding = Pick<Footprint, 'roundsBuffers'>;
type Sizes = Pick<SessionOptions, 'context' | 'slots'>;

/** By how much a back end's own layout may exceed the file's. */
const LAYOUT_GROWTH = 1.125;

/** The most that a loaded layer holds on its back end: weights, and state for every slot with a 16-bit cache. */
export function residentBytes(layer: Layer, { context, slots }: Sizes): number {
  return weightsOf(layer).reduce((sum, weight) => sum + weightBytes(weight), slots * savedBytes(layer, context));
}

/** What a layer counts against a back end's `memoryBytes`. */
export function countedBytes(layer: Layer, session: Sizes, { roundsBuffers }: Rounding): number {
  const all = residentBytes(layer, session);
  if (!roundsBuffers) return all;
  const weights = residentBytes(layer, { ...session, slots: 0 });
  const rounded = (bytes: number): number => 2 ** Math.ceil(Math.log2(LAYOUT_GROWTH * bytes));
  return rounded(weights) + rounded(all - weights);
}

/** Ranges are served first. Then each bare back end, in order, takes what it can of the rest, and the CPU the remainder. */
export function assignLayers(
  items: readonly PlacementItem[],
  layers: readonly Layer[],
  session: Sizes,
  abilityOf: (backend: string) => Ability,
): PhasePlacement {
  const placement = new Map<number, string>();
  const taken = new Map<string, number>();

  /** Returns why not, if not. */
  function give(layer: Layer, backend: string): string | undefined {
    const ability = abilityOf(backend);
    const bytes = (taken.get(backend) ?? 0) + countedBytes(layer, session, ability);
    const obstacle = obstacleTo(layer, ability);
    if (obstacle) return obstacle;
    if (bytes > ability.memoryBytes) {
      return `that would make ${formatBytes(bytes)} of weights and state, and it has ${formatBytes(ability.memoryBytes)}`;
    }
    taken.set(backend, bytes);
    placement.set(layer.id, backend);
    return undefined;
  }

  for (const { backend, range } of items) {
    if (!range) continue;
    for (const layer of layers.slice(layerId(range[0], layers), layerId(range[1], layers) + 1)) {
      const obstacle = give(layer, backend);
      if (obstacle) throw placementError(`${backend} cannot run layer ${layer.name}: ${obstacle}; place it elsewhere`);
    }
  }
  for (const { backend } of items.filter(({ range }) => !range)) {
    const obstacles = layers.filter(({ id }) => !placement.has(id)).map((layer) => give(layer, backend));
    if (obstacles.length > 0 && !taken.has(backend)) {
      const remedy = 'use another back end, or another file of this model (`hexling inspect` shows what runs where)';
      throw placementError(`${backend} can run no layer of this model: ${obstacles[1] ?? obstacles[0]}; ${remedy}`);
    }
  }
  return layers.map(({ id }) => placement.get(id) ?? CPU);
}
