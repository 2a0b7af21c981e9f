/** From a graph to a session, by way of the cache. */
import { createHash } from 'node:crypto';
import { rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { Busy } from '../../../agent/backend/plugin/serve.js';
import { RUNTIME_VERSION } from '../../../agent/backend/qnn-runtime/pins.js';
import { readMemoryRoom } from '../../../agent/device/memory.js';
import { HexlingError } from '../../../agent/errors.js';
import { requireSpace } from '../../../agent/model/disk.js';
import { formatBytes } from '../../../agent/model/progress.js';
import { type Npu, onDsp } from './device.js';
import { bytesOf, type OnnxGraph, WEIGHTS_FILE } from './graph/onnx.js';
import { compilerBytes } from './graph/pieces.js';
import { digestOf, writeWeights } from './graph/weights.js';
import type { GraphCache } from './graph-cache.js';
import { type Pointer, trimHeap } from './ort/ffi.js';
import type { Settings } from './ort/options.js';
import type { Provider } from './ort/provider.js';

const SOURCE_FILE = 'source.onnx';
const COMPILED_FILE = 'compiled.onnx';
/** Raise it when the same graph and weights come to be compiled in another way. */
const RECIPE = 2;
/** Far slower than any board, as the deadline is there to catch a hang. */
const COMPILE_SECONDS = 300;
const COMPILED_BYTES_PER_SECOND = 2e5;
/** The weights as the compiler reads them, and its result. */
const DISK_COPIES = 3;

interface Job {
  readonly key: string;
  readonly graph: OnnxGraph;
  readonly source: Uint8Array;
}

/** The kernel's refusal would be a kill, perhaps of somebody else. */
async function requireMemory({ weights }: OnnxGraph): Promise<void> {
  const need = compilerBytes(weights.map(({ weight }) => weight));
  const { availableBytes } = await readMemoryRoom();
  if (need <= availableBytes) return;
  const figures = `compiling a graph needs ${formatBytes(need)} of memory, and ${formatBytes(availableBytes)} is free`;
  throw new HexlingError('out_of_memory', `${figures}; set HEXLING_QNN_COMPILE_MB lower, to get smaller graphs`);
}

export class Compiler {
  readonly counters = { compiles: 0, graph_loads: 0, compile_ms: 0 };

  constructor(
    private readonly provider: Provider,
    private readonly npu: Npu,
    private readonly cache: GraphCache,
    private readonly busy: Busy,
  ) {}

  /** Leaves all of them in the cache, and none in memory. */
  async prepare(graphs: readonly OnnxGraph[]): Promise<void> {
    const jobs = graphs.map((graph) => this.jobFor(graph));
    const keys = jobs.map(({ key }) => key);
    for (const job of jobs) await this.obtain(job, keys);
  }

  async load(graph: OnnxGraph, settings: Settings): Promise<Pointer> {
    const job = this.jobFor(graph);
    const load = (path: string) => onDsp(this.npu, () => this.provider.load(path, { ...this.npu.target, ...settings }));
    const compiles = this.counters.compiles;
    const path = await this.obtain(job);
    this.counters.graph_loads++;
    try {
      return load(path);
    } catch (error) {
      if (this.counters.compiles > compiles) throw error;
      // Whole, and yet refused: new firmware can do that.
      await this.cache.discard(job.key);
      return load(await this.obtain(job));
    }
  }

  /** The source holds the ops, the shapes and every vector, so only the matrices need a digest of their own. */
  private jobFor(graph: OnnxGraph): Job {
    const source = graph.encode();
    const weights = graph.weights.map(({ weight }) => [weight.type, digestOf(weight)]);
    const rest = JSON.stringify([RECIPE, RUNTIME_VERSION, process.arch, this.npu, weights]);
    const hash = createHash('sha256').update(source).update(rest);
    for (const { packer } of graph.weights) if (packer.settings) hash.update(bytesOf(packer.settings));
    return { graph, source, key: hash.digest('hex') };
  }

  private async obtain({ key, graph, source }: Job, needed?: readonly string[]): Promise<string> {
    const bytes = graph.storedBytes;
    const allowTime = (what: string) => this.busy(Math.ceil(COMPILE_SECONDS + bytes / COMPILED_BYTES_PER_SECOND), what);
    const build = async (folder: string): Promise<void> => {
      const startedAt = performance.now();
      allowTime('compiling a graph');
      await requireSpace(folder, DISK_COPIES * bytes, 'compiling a graph');
      await requireMemory(graph);
      await writeFile(join(folder, SOURCE_FILE), source);
      writeWeights(join(folder, WEIGHTS_FILE), graph.weights);
      onDsp(this.npu, () =>
        this.provider.compile(join(folder, SOURCE_FILE), join(folder, COMPILED_FILE), this.npu.target),
      );
      for (const name of [SOURCE_FILE, WEIGHTS_FILE]) await rm(join(folder, name));
      trimHeap();
      this.counters.compiles++;
      this.counters.compile_ms += Math.round(performance.now() - startedAt);
    };
    allowTime('loading a graph');
    return join(await this.cache.obtain(key, build, needed), COMPILED_FILE);
  }
}
