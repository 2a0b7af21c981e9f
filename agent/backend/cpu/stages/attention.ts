/** The attention stage, and the row step that fills its cache. A task is a tile of one sequence's queries on one KV head. */
import { heldBytes } from '../../../model/layer.js';
import type { AttentionOp, CausalAttentionOp, SharedAttentionOp, UnmaskedAttentionOp } from '../../../model/ops.js';
import { type Batch, insist, type Sequence } from '../batch.js';
import { type CacheLayout, cacheLayout, QUERY_TILE, runCacheName, slotLayout, tileBytes } from '../kv-layout.js';
import type { PlacedLayer } from '../placed-layer.js';
import type { Stage } from './stage.js';

/** Finds another layer that is loaded now. */
export type LayerFinder = (id: number) => PlacedLayer | undefined;

interface Cache {
  readonly address: number;
  readonly layout: CacheLayout;
}

interface Tile extends Cache {
  readonly sequence: Sequence;
  readonly first: number;
  readonly count: number;
}

const NO_WINDOW = 2 ** 31 - 1;

function cacheFinder(placed: PlacedLayer, op: AttentionOp): (batch: Batch, sequence: Sequence) => Cache {
  if (op.cache !== 'none') {
    const { state, slotBytes } = placed.resident(op);
    const layout = slotLayout(op, placed.session);
    return (_, { slot }) => ({ address: state + slot * slotBytes, layout });
  }
  const start = placed.rows(runCacheName(op)).address;
  return ({ sequences }, { row, count }) => ({
    address: sequences.reduce((at, each) => at + (each.row < row ? cacheLayout(op, each.count).bytes : 0), start),
    layout: cacheLayout(op, count),
  });
}

export function cacheStep(
  placed: PlacedLayer,
  op: CausalAttentionOp | UnmaskedAttentionOp,
): (row: number, batch: Batch) => void {
  const [key, value] = [placed.rows(op.key), placed.rows(op.value)];
  const cacheOf = cacheFinder(placed, op);
  const { writeCache } = placed.arena.kernels;
  return (row, batch) => {
    const sequence = batch.sequences.find((each) => row < each.row + each.count) as Sequence;
    const { address, layout } = cacheOf(batch, sequence);
    const position = row - sequence.row + (op.cache === 'own' ? sequence.position : 0);
    for (let head = 0; head < op.kvHeads; head++) {
      const offset = row * key.stride + 4 * head * op.headSize;
      // biome-ignore format: the kernel's arguments, by subject
      writeCache(
        layout.int8, address + head * layout.headBytes, layout.capacity, op.headSize,
        position, key.address + offset, value.address + offset, placed.scratch,
      );
    }
  };
}

/** The layer whose cache is shared, and its op. It may have been loaded anew since the last run. */
function ownerOf(op: SharedAttentionOp, find: LayerFinder): [PlacedLayer, AttentionOp] {
  const owner = find(op.layer);
  const own = owner?.plan.layer.ops.find((each) => each.op === 'attention' && each.cache === 'own');
  const fits = own && (['kvHeads', 'headSize', 'kvType', 'window'] as const).every((key) => own[key] === op[key]);
  insist(owner !== undefined && fits === true, `layer ${op.layer} is not loaded, or has no such cache to share`);
  return [owner, own];
}

export function attentionStage(placed: PlacedLayer, op: AttentionOp, find: LayerFinder): Stage {
  const { kvHeads, headSize, scale } = op;
  const group = op.heads / kvHeads;
  const [query, output] = [placed.rows(op.query), placed.rows(op.output)];
  const causal = op.cache === 'own' || op.cache === 'shared';
  const window = (causal && op.window) || NO_WINDOW;
  const ownCacheOf = cacheFinder(placed, op);

  /** Positions up to the last that the sequence's first row sees. */
  function endOf({ position, count }: Sequence): number {
    if (op.cache === 'cross') return op.length;
    return causal ? position + 1 : count;
  }

  function attend(on: PlacedLayer, tile: Tile, head: number, from: number, to: number, stride: number): void {
    const { int8, headBytes, capacity } = tile.layout;
    // biome-ignore format: the kernel's arguments, by subject
    on.arena.kernels.attention(
      int8, tile.address + head * headBytes, capacity, headSize,
      from, to, stride, group, tile.first, tile.count,
      endOf(tile.sequence), Number(causal), window, scale, on.scratch + tileBytes(op),
    );
  }

  /** A kernel sees one memory, so the queries visit the cache in its owner's, where no other value is live. */
  function attendElsewhere(owner: PlacedLayer, tile: Tile, head: number, offset: number): void {
    const size = 4 * headSize;
    const [here, there] = [placed.arena.bytes, owner.arena.bytes];
    const places = Array.from({ length: tile.count }, (_, index) => {
      const n = tile.first + index;
      return [offset + Math.floor(n / group) * query.stride + (n % group) * size, owner.scratch + index * size];
    });
    for (const [at, visit] of places) there.set(here.subarray(query.address + at, query.address + at + size), visit);
    const origin = owner.scratch - tile.first * size;
    attend(owner, tile, head, origin, origin, group * size);
    for (const [at, visit] of places) here.set(there.subarray(visit, visit + size), output.address + at);
  }

  return (batch) => {
    const [owner, ownersOp] = op.cache === 'shared' ? ownerOf(op, find) : [placed, op];
    const cacheOf = owner === placed ? ownCacheOf : cacheFinder(owner, ownersOp);
    // A whole group reads its KV head once, unless that would leave threads without work.
    const tileSize = Math.min(QUERY_TILE, Math.ceil((batch.count * op.heads) / placed.session.threads));
    const tiles: Tile[] = [];
    let bytes = 0;
    for (const sequence of batch.sequences) {
      const { address, layout } = cacheOf(batch, sequence);
      bytes += heldBytes(ownersOp, sequence.position + sequence.count);
      // Later queries have more to read, so they go first.
      for (let end = sequence.count * group; end > 0; end -= tileSize) {
        tiles.push({ address, layout, sequence, first: Math.max(0, end - tileSize), count: Math.min(end, tileSize) });
      }
    }
    return {
      tasks: kvHeads * tiles.length,
      bytes,
      run(task) {
        const head = Math.floor(task / tiles.length);
        const tile = tiles[task % tiles.length];
        const offset = tile.sequence.row * query.stride + 4 * head * group * headSize;
        if (owner.arena !== placed.arena) attendElsewhere(owner, tile, head, offset);
        else attend(placed, tile, head, query.address + offset, output.address + offset, query.stride);
      },
    };
  };
}
