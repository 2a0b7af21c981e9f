/**
 * What a graph cannot compute goes to the CPU's kernels, on one thread of this process. The agent may not hold these
 * layers there, so each is read from the model's file when its turn comes, and gives way to the next.
 */
import { createHash } from 'node:crypto';
import type { LayerState, SessionOptions } from '../../../agent/backend/backend.js';
import { CpuBackend } from '../../../agent/backend/cpu/cpu-backend.js';
import { requireSameFiles } from '../../../agent/backend/cpu/weight-file.js';
import { type LayerPeaks, PeakMeter, sessionForPeaks } from '../../../agent/backend/peaks.js';
import { loadMs } from '../../../agent/backend/plugin/deadline.js';
import type { Busy } from '../../../agent/backend/plugin/serve.js';
import { noise } from '../../../agent/backend/self-test-layers.js';
import { isRowWise, isStateful, outputWidth, weightsOf } from '../../../agent/model/layer.js';
import type { Layer } from '../../../agent/model/ops.js';
import type { HeldState } from './held-state.js';
import type { Span } from './spans.js';

const NOISE_ROWS = 64;
/** Other noise has other peaks, most of all where a rare event sets them, and a trial that is redone has failed. */
const NOISE_ROOM = { even: 1.5, rare: 8 };
const REMEMBERED_FIRST_ROWS = 32;

export interface Stop {
  readonly layer: Layer;
  readonly held: HeldState;
}

interface Computed {
  readonly output: Float32Array;
  readonly state?: LayerState;
}

export class CpuDetour {
  private cpu?: CpuBackend;
  private loadedId?: number;
  /** A row at position 0 depends on its input alone, and most prompts start with the same token. */
  private readonly firstRows = new WeakMap<Layer, Map<string, Computed>>();

  constructor(
    private readonly session: SessionOptions,
    private readonly busy: Busy,
  ) {}

  /** Gives the rows of `span.outputs`, and leaves the layers' state as an execution would. */
  async run(stops: readonly Stop[], span: Span, bytesPerSecond: number): Promise<Float32Array> {
    const everyRow = Int32Array.from(span.slots.keys());
    let { input } = span;
    try {
      for (const stop of stops) {
        const outputs = stop === stops[stops.length - 1] ? span.outputs : everyRow;
        if (outputs.length === 0 && isRowWise(stop.layer)) return new Float32Array(0);
        const rows = { ...span, input, outputs };
        const isFirst = isStateful(stop.layer) && span.positions[span.positions.length - 1] === 0;
        const { output, state } = await (isFirst
          ? this.recall(stop, rows, bytesPerSecond)
          : this.compute(stop, rows, bytesPerSecond));
        if (state) stop.held.restore(span.slots[0], state);
        input = output.subarray(0, outputs.length * outputWidth(stop.layer));
      }
      return input;
    } finally {
      await this.cpu?.close();
      [this.cpu, this.loadedId] = [undefined, undefined];
    }
  }

  /** For a layer that the agent has not calibrated. It loads such a one only to test or time it, on noise. */
  async peaksOnNoise(layer: Layer): Promise<LayerPeaks> {
    const cpu = new CpuBackend();
    const positions = Int32Array.from({ length: NOISE_ROWS }, (_, row) => row);
    const sample = { positions, tokens: new Int32Array(NOISE_ROWS), input: noise(NOISE_ROWS * layer.inputWidth, 0) };
    try {
      await cpu.open(sessionForPeaks({ ...this.session, threads: 1 }, NOISE_ROWS));
      const { peaks } = await new PeakMeter(cpu).measure(layer, sample);
      const ops = peaks.ops.map(({ result, inner, levels }, index) => {
        const op = layer.ops[index];
        const isRare = op.op === 'glu' || op.op === 'conv' || (op.op === 'matmul' && op.accumulate);
        const room = isRare ? NOISE_ROOM.rare : NOISE_ROOM.even;
        return { result: room * result, inner: room * inner, levels };
      });
      return { ...peaks, ops };
    } finally {
      await cpu.close();
    }
  }

  private async recall(stop: Stop, row: Span, bytesPerSecond: number): Promise<Computed> {
    const known = this.firstRows.get(stop.layer) ?? new Map<string, Computed>();
    const key = createHash('sha256').update(row.input).digest('hex');
    const computed =
      known.get(key) ?? (await this.compute(stop, { ...row, outputs: Int32Array.of(0) }, bytesPerSecond));
    known.delete(key);
    this.firstRows.set(stop.layer, known.set(key, computed));
    if (known.size > REMEMBERED_FIRST_ROWS) known.delete([...known.keys()][0]);
    return computed;
  }

  private async compute({ layer, held }: Stop, span: Span, bytesPerSecond: number): Promise<Computed> {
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
    return { output, state: isStateful(layer) ? await cpu.save(id, 0, start + count) : undefined };
  }

  private async opened(slots: number): Promise<CpuBackend> {
    if (this.cpu) return this.cpu;
    this.cpu = new CpuBackend();
    await this.cpu.open({ ...this.session, slots, threads: 1 });
    return this.cpu;
  }
}
