/** The attention stage. A task is a tile of one sequence's queries that read the same KV head. */
import { opStateBytes } from '../../../model/layer.js';
import type { AttentionOp } from '../../../model/ops.js';
import type { Sequence } from '../batch.js';
import { cacheCapacity, headCacheBytes, QUERY_TILE } from '../layer-plan.js';
import type { PlacedLayer } from '../placed-layer.js';
import type { Stage } from './stage.js';

export function attentionStage(placed: PlacedLayer, op: AttentionOp): Stage {
  const { kvHeads, headSize, scale } = op;
  const group = op.heads / kvHeads;
  const [query, output] = [placed.rows(op.query), placed.rows(op.output)];
  const { state, slotBytes } = placed.resident(op);
  const headBytes = headCacheBytes(op, placed.session.context);
  const capacity = cacheCapacity(placed.session.context);
  const { attention } = placed.arena.kernels;
  return (batch) => {
    // A whole group reads its KV head once, unless that would leave threads without work.
    const tileSize = Math.min(QUERY_TILE, Math.ceil((batch.count * op.heads) / placed.session.threads));
    const tiles: { sequence: Sequence; first: number; count: number }[] = [];
    let bytes = 0;
    for (const sequence of batch.sequences) {
      bytes += opStateBytes(op, sequence.position + sequence.count);
      // Later queries have more to read, so they go first.
      for (let end = sequence.count * group; end > 0; end -= tileSize) {
        tiles.push({ sequence, first: Math.max(0, end - tileSize), count: Math.min(end, tileSize) });
      }
    }
    return {
      tasks: kvHeads * tiles.length,
      bytes,
      run(task) {
        const head = Math.floor(task / tiles.length);
        const { sequence, first, count } = tiles[task % tiles.length];
        const offset = sequence.row * query.stride + 4 * head * group * headSize;
        const keys = state + sequence.slot * slotBytes + 2 * head * headBytes;
        // biome-ignore format: the kernel's arguments, by subject
        attention(
          query.address + offset, output.address + offset, query.stride, group, first, count, sequence.position,
          keys, capacity, headSize, scale, placed.scratch,
        );
      },
    };
  };
}
