/** Runs a long pass in its stages. Their graphs and the cache between them are in memory only meanwhile. */
import type { SessionOptions } from '../../../agent/backend/backend.js';
import { outputWidth } from '../../../agent/model/layer.js';
import type { Layer } from '../../../agent/model/ops.js';
import type { Generation } from './generation.js';
import { encoderFor } from './graph/coding.js';
import type { Stage, Stages } from './graph/stages.js';
import { type HeldLayer, HeldState } from './held-state.js';
import type { Memory } from './ort/memory.js';
import type { ResidentGraphs } from './resident-graphs.js';
import { chunksOf, type Span } from './spans.js';

export class StagedPass {
  constructor(
    private readonly session: SessionOptions,
    private readonly memory: Memory,
    private readonly graphs: ResidentGraphs,
    private readonly generation: Generation,
  ) {}

  /** As `LoadedGraph.run`, for one whole sequence. */
  async run({ owner, writers, reader }: Stages, span: Span, output: Float32Array): Promise<Layer | undefined> {
    const { session, memory, generation } = this;
    const { length } = span.slots;
    const held = new HeldState(owner, generation.cacheType, { ...session, context: session.maxRows, slots: 1 }, memory);
    const cache = { layer: owner, held };
    try {
      const everyRow = { ...span, outputs: Int32Array.from(span.slots.keys()) };
      for (const [index, part] of held.cache.parts.entries()) {
        const rows = new Float32Array(length * part.width);
        if (await this.clips(writers[index], cache, everyRow, rows)) return owner;
        part.write(0, 0, new Uint16Array(rows.map(encoderFor(part.coding))));
      }
      return (await this.clips(reader, cache, span, output)) ? owner : undefined;
    } finally {
      held.cache.release();
    }
  }

  private async clips({ layer, shape }: Stage, cache: HeldLayer, span: Span, output: Float32Array): Promise<boolean> {
    const graph = await this.graphs.load([layer], shape, () => cache);
    try {
      let done = 0;
      for (const chunk of chunksOf(span, false, false)) {
        if (graph.run({ ...chunk, seen: span.slots.length }, output.subarray(done * outputWidth(layer)))) return true;
        done += chunk.outputs.length;
      }
      return false;
    } finally {
      graph.release();
    }
  }
}
