/** The graphs in memory. Each holds its weights, so a layer is in at most two: one for a chunk and one for a row. */
import type { SessionOptions } from '../../../agent/backend/backend.js';
import { cacheOwnerOf } from '../../../agent/model/layer.js';
import type { Compiler } from './compiler.js';
import type { Generation } from './generation.js';
import type { RangedLayer } from './graph/ranges.js';
import { type Shape, shapeFor } from './graph/shapes.js';
import { SplitGraph } from './graph/split-graph.js';
import type { HeldLayer } from './held-state.js';
import { LoadedGraph } from './loaded-graph.js';
import type { Memory } from './ort/memory.js';
import type { Provider } from './ort/provider.js';
import { memorySettings } from './shared-memory.js';

interface Resident {
  readonly first: number;
  readonly last: number;
  readonly rows: number;
  readonly past: number;
  readonly loaded: LoadedGraph;
}

export class ResidentGraphs {
  /** With the time to compile those that were not prepared. */
  loadMs = 0;
  private readonly residents = new Set<Resident>();

  constructor(
    private readonly session: SessionOptions,
    private readonly provider: Provider,
    private readonly compiler: Compiler,
    private readonly memory: Memory,
    private readonly generation: Generation,
    private readonly find: (layerId: number) => HeldLayer,
  ) {}

  get count(): number {
    return this.residents.size;
  }

  /** The graph that takes `count` rows through `layers`, over `depth` cached positions. */
  async obtain(layers: readonly RangedLayer[], count: number, depth: number): Promise<LoadedGraph> {
    const [first, last] = [layers[0].id, layers[layers.length - 1].id];
    const shape = shapeFor(layers, this.session, count, depth);
    const { rows, past } = shape;
    for (const each of this.residents) {
      if ((each.rows === 1) !== (rows === 1) || each.last < first || each.first > last) continue;
      if (each.first === first && each.last === last && each.rows === rows && each.past === past) return each.loaded;
      this.release(each);
    }
    const loaded = await this.load(layers, shape, this.find);
    this.residents.add({ first, last, rows, past, loaded });
    return loaded;
  }

  /** A graph that the caller releases. */
  async load(layers: readonly RangedLayer[], shape: Shape, find: (layerId: number) => HeldLayer): Promise<LoadedGraph> {
    const startedAt = performance.now();
    const graph = new SplitGraph(layers, shape, this.generation.arithmetic(), (id) => find(id).layer);
    const session = await this.compiler.load(graph.onnx, memorySettings(this.memory.shared));
    const loaded = new LoadedGraph(this.provider, this.memory, session, graph, (id) => find(id).held);
    this.loadMs += Math.ceil(performance.now() - startedAt);
    return loaded;
  }

  /** Releases the graphs that hold the layer, or read its cache. */
  forget(layerId: number): void {
    for (const each of this.residents) {
      if (each.loaded.graph.layers.some((layer) => [layer.id, cacheOwnerOf(layer)].includes(layerId)))
        this.release(each);
    }
  }

  private release(resident: Resident): void {
    this.residents.delete(resident);
    resident.loaded.release();
  }
}
