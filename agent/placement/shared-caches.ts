/** A layer that reads another's cache must be on that layer's back end, so such layers are placed as one. */
import { cacheOwnerOf, sharesCache } from '../model/layer.js';
import type { Layer } from '../model/ops.js';

/** The layers in order, each alone, but those from the first owner of a shared cache to its last reader together. */
export function boundGroups(layers: readonly Layer[]): Layer[][] {
  const first = Math.min(...layers.flatMap((layer) => cacheOwnerOf(layer) ?? []));
  const last = layers.findLastIndex(sharesCache);
  return layers.flatMap((layer, id) =>
    id === first ? [layers.slice(first, last + 1)] : id > first && id <= last ? [] : [[layer]],
  );
}
