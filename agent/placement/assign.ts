/** Turns a placement that somebody wrote into a back end for each layer, or says why it cannot be had. */
import { type Capabilities, obstacleTo, type SessionOptions, type Support } from '../backend/backend.js';
import { CPU } from '../backend/names.js';
import { savedBytes, weightBytes, weightsOf } from '../model/layer.js';
import type { Layer } from '../model/ops.js';
import { formatBytes } from '../model/progress.js';
import { sum } from '../util/sum.js';
import { layerId, type PhasePlacement, type PlacementItem, placementError } from './notation.js';
import type { Footprint } from './profile.js';
import { boundGroups } from './shared-caches.js';

export type Ability = Support & Pick<Capabilities, 'memoryBytes'> & Rounding;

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

  const groups = boundGroups(layers);
  const nameOf = (group: readonly Layer[]): string =>
    group.length > 1 ? `layers ${group[0].name}-${group[group.length - 1].name}` : `layer ${group[0].name}`;

  /** Returns why not, if not. */
  function give(group: readonly Layer[], backend: string): string | undefined {
    const ability = abilityOf(backend);
    const bytes = (taken.get(backend) ?? 0) + sum(group.map((layer) => countedBytes(layer, session, ability)));
    const obstacle = group.map((layer) => obstacleTo(layer, ability)).find(Boolean);
    if (obstacle) return obstacle;
    if (bytes > ability.memoryBytes) {
      return `that would make ${formatBytes(bytes)} of weights and state, and it has ${formatBytes(ability.memoryBytes)}`;
    }
    taken.set(backend, bytes);
    for (const { id } of group) placement.set(id, backend);
    return undefined;
  }

  for (const { backend, range } of items) {
    if (!range) continue;
    const [first, last] = range.map((end) => layerId(end, layers));
    const isInRange = ({ id }: Layer): boolean => id >= first && id <= last;
    for (const group of groups.filter((each) => each.some(isInRange))) {
      if (!group.every(isInRange)) {
        throw placementError(`${nameOf(group)} share their caches; give them to one back end, in one range`);
      }
      const obstacle = give(group, backend);
      if (obstacle) throw placementError(`${backend} cannot run ${nameOf(group)}: ${obstacle}; place it elsewhere`);
    }
  }
  for (const { backend } of items.filter(({ range }) => !range)) {
    const obstacles = groups.filter(([{ id }]) => !placement.has(id)).map((group) => give(group, backend));
    if (obstacles.length > 0 && !taken.has(backend)) {
      const remedy = 'use another back end, or another file of this model (`hexling inspect` shows what runs where)';
      throw placementError(`${backend} can run no layer of this model: ${obstacles[1] ?? obstacles[0]}; ${remedy}`);
    }
  }
  return layers.map(({ id }) => placement.get(id) ?? CPU);
}
