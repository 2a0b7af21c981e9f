/**
 * What a graph cannot compute goes to the CPU's kernels, on one thread of this process. The agent may not hold these
 * layers there, so each is read from the model's file when its turn comes, and gives way to the next.
 */
import { createHash } from 'node:crypto';
import type { LayerState, SessionOptions } from '../../../agent/backend/backend.js';
import { CpuBackend } from '../../../agent/backend/cpu/cpu-backend.js';
import { requireSameFiles } from '../../../agent/backend/cpu/weight-file.js';
import { loadMs } from '../../../agent/backend/plugin/deadline.js';
import type { Busy } from '../../../agent/backend/plugin/serve.js';
import { joinColumns, withCacheFromSide } from '../../../agent/backend/side-input.js';
import {
  cacheOwnerOf,
  isRowWise,
  isStateful,
  outputWidth,
  shortestWindow,
  weightsOf,
} from '../../../agent/model/layer.js';
import type { Layer } from '../../../agent/model/ops.js';
import { decoderFor } from './graph/coding.js';
import type { HeldLayer, HeldState } from './held-state.js';
import type { Span } from './spans.js';

const REMEMBERED_FIRST_ROWS = 32;

interface Computed {
  readonly output: Float32Array;
  /** Oldest first. A state holds only a window, so rows that are more than that need several. */
  readonly states: readonly LayerState[];
}

export class CpuDetour {
  private cpu?: CpuBackend;
  private loadedId?: number;
  /** A row at position 0 depends on its inputs alone, and most prompts start with the same token. */
  private readonly firstRows = new WeakMap<Layer, Map<string, Computed>>();

  constructor(
    private readonly session: SessionOptions,
    private readonly busy: Busy,
    private readonly find: (layerId: number) => HeldLayer,
  ) {}

  /** Gives the rows of `span.outputs`, and leaves the layers' state as an execution would. */
  async run(stops: readonly HeldLayer[], span: Span, bytesPerSecond: number): Promise<Float32Array> {
    const everyRow = Int32Array.from(span.slots.keys());
    let { input } = span;
    try {
      for (const stop of stops) {
        const outputs = stop === stops[stops.length - 1] ? span.outputs : everyRow;
        if (outputs.length === 0 && isRowWise(stop.layer)) return new Float32Array(0);
        const { output, states } = await this.through(stop, { ...span, input, outputs }, bytesPerSecond);
        for (const state of states) stop.held.restore(span.slots[0], state);
        input = output.subarray(0, outputs.length * outputWidth(stop.layer));
      }
      return input;
    } finally {
      await this.cpu?.close();
      [this.cpu, this.loadedId] = [undefined, undefined];
    }
  }

  private through({ layer, held }: HeldLayer, span: Span, bytesPerSecond: number): Promise<Computed> {
    const ownerId = cacheOwnerOf(layer);
    if (ownerId !== undefined) return this.computeSharing(layer, this.find(ownerId).held, span, bytesPerSecond);
    const isFirst = isStateful(layer) && span.positions[span.positions.length - 1] === 0;
    return isFirst ? this.recall(layer, held, span, bytesPerSecond) : this.compute(layer, held, span, bytesPerSecond);
  }

  private async recall(layer: Layer, held: HeldState, row: Span, bytesPerSecond: number): Promise<Computed> {
    const known = this.firstRows.get(layer) ?? new Map<string, Computed>();
    const key = createHash('sha256')
      .update(row.input)
      .update(row.side ?? '')
      .digest('hex');
    const computed =
      known.get(key) ?? (await this.compute(layer, held, { ...row, outputs: Int32Array.of(0) }, bytesPerSecond));
    known.delete(key);
    this.firstRows.set(layer, known.set(key, computed));
    if (known.size > REMEMBERED_FIRST_ROWS) known.delete([...known.keys()][0]);
    return computed;
  }

  /** This CPU holds one layer, so one that shares a cache gets a copy, and adds these rows' keys and values itself. */
  private async computeSharing(layer: Layer, owner: HeldState, span: Span, bytesPerSecond: number): Promise<Computed> {
    const { slots, positions, side = new Float32Array(0) } = span;
    const cached = owner.cache.parts.map((part) =>
      Float32Array.from(part.read(slots[0], positions[0], slots.length), decoderFor(part.coding)),
    );
    const alone = withCacheFromSide(layer, side.length / slots.length);
    const rows = { ...span, side: joinColumns([side, ...cached], slots.length) };
    return { output: (await this.compute(alone, owner, rows, bytesPerSecond)).output, states: [] };
  }

  private async compute(layer: Layer, held: HeldState, span: Span, bytesPerSecond: number): Promise<Computed> {
    const { id } = layer;
    const [start, count] = [span.positions[0], span.positions.length];
    this.busy(Math.ceil(loadMs(layer) / 1000), 'computing on the CPU');
    const cpu = await this.opened(isStateful(layer) ? 1 : this.session.slots);
    for (const weight of weightsOf(layer)) requireSameFiles(weight);
    await cpu.load(layer);
    if (this.loadedId !== undefined) await cpu.drop(this.loadedId);
    this.loadedId = id;
    if (isStateful(layer) && start > 0) await cpu.restore(id, 0, held.save(span.slots[0], start));
    const [slots, tokens] = [new Int32Array(count), new Int32Array(count)];
    // Numbered from 0, as this CPU may have only one slot.
    for (let row = 1; row < count; row++) slots[row] = slots[row - 1] + Number(span.slots[row] !== span.slots[row - 1]);
    const { output } = await cpu.run({ ...span, first: id, last: id, slots, tokens, bytesPerSecond });
    const states: LayerState[] = [];
    for (let end = start + count; isStateful(layer) && end > start; end -= shortestWindow([layer])) {
      states.unshift(await cpu.save(id, 0, end));
    }
    return { output, states };
  }

  private async opened(slots: number): Promise<CpuBackend> {
    if (this.cpu) return this.cpu;
    this.cpu = new CpuBackend();
    await this.cpu.open({ ...this.session, slots, threads: 1 });
    return this.cpu;
  }
}
