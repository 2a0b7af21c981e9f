/** The CPU back end: WebAssembly kernels on a pool of threads. The calling thread only plans and copies. */
import { totalmem } from 'node:os';
import { HexlingError } from '../../errors.js';
import { isRowWise } from '../../model/layer.js';
import { type Layer, RESIDUAL } from '../../model/ops.js';
import { collectGarbage } from '../../util/collect-garbage.js';
import type { Backend, Capabilities, LayerState, RunRequest, RunResult, SessionOptions } from '../backend.js';
import { loadMs, pacedMs, runMs } from '../plugin/deadline.js';
import { ARENA_BYTES, Arena } from './arena.js';
import { checkRange, checkRows, insist } from './batch.js';
import { clock } from './jobs.js';
import { compileKernels } from './kernels.js';
import { type LayerPlan, planLayer } from './layer-plan.js';
import { floatsOfRow, rowsOf } from './placed-layer.js';
import { MAX_TOP_K, topKOfRows, wholeRows } from './results.js';
import { narrowsLast } from './split.js';
import { CPU_SUPPORT } from './support.js';
import { ThreadPool } from './thread-pool.js';
import { CORRECT_VARIANTS, NATIVE_VARIANTS, type Variant } from './variants.js';

export interface CpuOptions {
  /** Keeps to one build of the kernels; `HEXLING_CPU_KERNELS` does the same. */
  readonly variant?: Variant;
  readonly arenaBytes?: number;
}

interface Opened {
  readonly session: SessionOptions;
  readonly pool: ThreadPool;
  readonly module: WebAssembly.Module;
}

function allowedVariants(wanted: string | undefined): readonly Variant[] {
  if (!wanted) return NATIVE_VARIANTS;
  const allowed = CORRECT_VARIANTS.filter((variant) => variant === wanted.toLowerCase());
  if (allowed.length > 0) return allowed;
  throw new HexlingError(
    'usage',
    `HEXLING_CPU_KERNELS is ${JSON.stringify(wanted)}; use ${CORRECT_VARIANTS.join(', ')} or unset it`,
  );
}

export class CpuBackend implements Backend {
  readonly name = 'cpu';
  private opened: Opened | undefined;
  private readonly arenas = new Set<Arena>();
  private readonly layers = new Map<number, { plan: LayerPlan; arena: Arena }>();
  private arenasMade = 0;
  private runs = 0;
  private ops = 0;

  constructor(private readonly options: CpuOptions = {}) {}

  async open(session: SessionOptions): Promise<Capabilities> {
    const variants = allowedVariants(this.options.variant ?? process.env.HEXLING_CPU_KERNELS);
    const pool = new ThreadPool(session);
    try {
      const modules = new Map<Variant, WebAssembly.Module>();
      for (const variant of variants) {
        const module = compileKernels(variant);
        if (module) modules.set(variant, module);
      }
      const chosen = await pool.onFirst<Variant | undefined>(['choose', modules]);
      const module = chosen && modules.get(chosen);
      insist(module !== undefined, `the ${variants.join(', ')} kernels do not work here; use Node 20.19 or later`);
      this.opened = { session, pool, module };
      return {
        ...CPU_SUPPORT,
        device: `WebAssembly SIMD (${chosen}), ${session.threads} thread${session.threads === 1 ? '' : 's'}`,
        unit: 'cpu',
        emulated: false,
        memoryBytes: totalmem(),
        maxRows: session.maxRows,
        maxSlots: session.slots,
        maxTopK: MAX_TOP_K,
        takesSpeculative: true,
      };
    } catch (error) {
      await pool.close();
      throw error;
    }
  }

  async load(layer: Layer): Promise<void> {
    const { session, pool } = this.require();
    await this.drop(layer.id);
    const plan = planLayer(layer, session);
    const { arena, base } = await this.findRoom(plan);
    this.layers.set(layer.id, { plan, arena });
    try {
      await pool.onAll(['load', layer, arena.id, base], () => loadMs(layer));
    } catch (error) {
      await this.drop(layer.id).catch(() => undefined);
      throw error;
    }
  }

  async drop(layerId: number): Promise<void> {
    const { pool } = this.require();
    await pool.onAll(['drop', layerId]);
    const emptied = this.evict(layerId);
    if (emptied === undefined) return;
    await pool.onAll(['detach', emptied]);
    collectGarbage();
  }

  async run(request: RunRequest): Promise<RunResult> {
    const { session, pool } = this.require();
    const { first, last, slots, positions, tokens, coordinates, side, outputs, speculative } = request;
    const { input, bytesPerSecond, topK = 0 } = request;
    const count = slots.length;
    const split = Array.from({ length: last - first + 1 }, (_, at) => this.loaded(first + at));
    insist(split.length > 0, `no layers lie from ${first} to ${last}`);
    const layers = split.map(({ plan }) => plan.layer);
    checkRows(request, layers, session);
    const [entry, exit] = [split[0], split[split.length - 1]];
    const narrow = narrowsLast(isRowWise(exit.plan.layer), count, outputs);
    for (const each of split) {
      checkRange('row count', narrow && each === exit ? outputs.length : count, 0, each.plan.outputRows);
    }
    const value = rowsOf(exit.plan, exit.plan.layer.output);
    checkRange('topK', topK, 0, Math.min(MAX_TOP_K, value.width));

    const { inputWidth } = entry.plan.layer;
    insist(input.length === count * inputWidth, `${count} rows need ${count * inputWidth} inputs, not ${input.length}`);
    const inputs = new Float32Array(entry.arena.memory.buffer);
    for (let row = 0; row * inputWidth < input.length; row++) {
      floatsOfRow(inputs, rowsOf(entry.plan, RESIDUAL), row).set(
        input.subarray(row * inputWidth, (row + 1) * inputWidth),
      );
    }
    const pace = bytesPerSecond ? { bytesPerSecond, start: clock() } : undefined;
    const allowedMs = (): number => runMs(layers, request) + pacedMs(layers, request);
    const perRow = { slots, positions, tokens, coordinates, side };
    await pool.onAll(['run', { first, last, ...perRow, outputs, speculative }, pace], allowedMs);

    const rows = [...(narrow ? outputs.keys() : outputs)];
    const result = topK ? topKOfRows(exit.arena, value, rows, topK) : wholeRows(exit.arena, value, rows);
    const { sideOutput } = exit.plan.layer;
    const second = sideOutput && { side: wholeRows(exit.arena, rowsOf(exit.plan, sideOutput), rows).output };
    this.runs++;
    for (const { plan } of split) this.ops += plan.layer.ops.length;
    return { ...result, ...second, counters: { runs: this.runs, ops: this.ops, memories: this.arenas.size } };
  }

  async copy(from: number, to: number, length: number): Promise<void> {
    this.checkSlot(from, length);
    this.checkSlot(to, length);
    if (from !== to) await this.require().pool.onAll(['copy', from, to, length]);
  }

  async save(layerId: number, slot: number, length: number): Promise<LayerState> {
    this.checkSlot(slot, length);
    return this.require().pool.onFirst(['save', this.loaded(layerId).plan.layer.id, slot, length]);
  }

  async restore(layerId: number, slot: number, state: LayerState): Promise<void> {
    this.checkSlot(slot, state.length);
    await this.require().pool.onFirst(['restore', this.loaded(layerId).plan.layer.id, slot, state]);
  }

  /** The kernel's own governor sets the CPU's clocks; the thread count and the byte rate are the levers here. */
  async setPower(): Promise<void> {}

  async close(): Promise<void> {
    const pool = this.opened?.pool;
    this.opened = undefined;
    this.layers.clear();
    this.arenas.clear();
    if (!pool) return;
    await pool.close();
    collectGarbage();
  }

  private require(): Opened {
    insist(this.opened !== undefined, 'it is not open');
    return this.opened;
  }

  private loaded(layerId: number): { plan: LayerPlan; arena: Arena } {
    const found = this.layers.get(layerId);
    if (!found) insist(false, `layer ${layerId} is not loaded`);
    return found;
  }

  private checkSlot(slot: number, length: number): void {
    const { session } = this.require();
    checkRange('slot', slot, 0, session.slots - 1);
    checkRange('length', length, 0, session.context);
  }

  private async findRoom(plan: LayerPlan): Promise<{ arena: Arena; base: number }> {
    // Newest first, which keeps neighbouring layers together.
    for (const arena of [...this.arenas].reverse()) {
      const base = arena.place(plan);
      if (base !== undefined) return { arena, base };
    }
    const { pool, module } = this.require();
    const arena = new Arena(this.arenasMade++, this.options.arenaBytes ?? ARENA_BYTES, plan, module);
    await pool.onAll(['attach', arena.id, arena.memory, module]);
    this.arenas.add(arena);
    return this.findRoom(plan);
  }

  /** Forgets a layer, and returns the number of its arena if that is now empty. */
  private evict(layerId: number): number | undefined {
    const arena = this.layers.get(layerId)?.arena;
    this.layers.delete(layerId);
    arena?.remove(layerId);
    return arena?.empty && this.arenas.delete(arena) ? arena.id : undefined;
  }
}
