/** How large a layer's values get, for a back end that computes with fixed scales. The CPU finds out, an op at a time. */
import { cacheOwnerOf, defineLayer, inputsOf, isHead, outputOf, outputWidth, runsWhole } from '../model/layer.js';
import { type AttentionOp, AXES, type Layer, type Op, RESIDUAL } from '../model/ops.js';
import { median } from '../util/median.js';
import type { Backend, RunOutput, RunRequest, SessionOptions } from './backend.js';
import { joinColumns, sideColumns } from './side-input.js';

/** A peak is the largest magnitude that was seen. */
export interface OpPeaks {
  readonly result: number;
  /** Of a `matmul`, before it is accumulated. Of `attention`, the peak of each query's highest score. */
  readonly inner: number;
  /** Of a `matmul`: the root mean square of each column of its input, over their median. */
  readonly levels: Float32Array;
}

export interface LayerPeaks {
  readonly layerId: number;
  readonly input: number;
  readonly ops: readonly OpPeaks[];
}

/** Sequences one after the other, each from position 0. */
export interface Sample {
  readonly positions: Int32Array;
  readonly tokens: Int32Array;
  readonly input: Float32Array;
  readonly coordinates?: Int32Array;
  /** By default, what an earlier layer gave as its `sideOutput`. */
  readonly side?: Float32Array;
  /** A decoder's first token has values a hundred times the others', so it runs elsewhere and does not count. */
  readonly skipsFirst?: boolean;
  /** The saved state of the layer's cross attention. */
  readonly cross?: Uint8Array;
}

export type RunOp = (layer: Layer, request: RunRequest) => Promise<RunOutput>;

type Values = Record<string, Float32Array>;

const CHUNK_ROWS = 128;
/** Logits are wide and scores are many, so only so many rows have theirs computed. */
const FEW_ROWS = 32;
const NONE = new Float32Array(0);

/** In which to open the CPU for sequences of up to `length` rows. */
export function sessionForPeaks(session: SessionOptions, length: number): SessionOptions {
  return { ...session, context: length, slots: 1, maxRows: length, maxOutputs: FEW_ROWS };
}

function fewOf(rows: readonly number[]): number[] {
  return rows.filter((_, index) => (rows.length - 1 - index) % Math.ceil(rows.length / FEW_ROWS) === 0);
}

function peakOf(values: Float32Array, width: number, rows: readonly number[]): number {
  let peak = 0;
  for (const row of rows) {
    for (let at = row * width; at < (row + 1) * width; at++) peak = Math.max(peak, Math.abs(values[at]));
  }
  return peak;
}

function levelsOf(values: Float32Array, width: number, rows: readonly number[]): Float32Array {
  const squares = new Float32Array(width);
  for (const row of rows) {
    const own = values.subarray(row * width, (row + 1) * width);
    // Each row counts alike, or one loud token would stand for all.
    const total = own.reduce((sum, value) => sum + value * value, 0) || 1;
    for (let at = 0; at < width; at++) squares[at] += own[at] ** 2 / total;
  }
  const typical = median([...squares]) || 1;
  return squares.map((sum) => Math.sqrt(sum / typical));
}

function scorePeak(op: AttentionOp, values: Values, positions: Int32Array, rows: readonly number[]): number {
  if (op.cache !== 'own' && op.cache !== 'none') return 0;
  const { heads, kvHeads, headSize } = op;
  const [queries, keys] = [values[op.query], values[op.key]];
  let peak = 0;
  for (const row of fewOf(rows)) {
    const start = row - Math.min(positions[row], ((op.cache === 'own' && op.window) || Infinity) - 1);
    let end = row + 1;
    while (op.cache === 'none' && positions[end] > 0) end++;
    for (let head = 0; head < heads; head++) {
      const query = (row * heads + head) * headSize;
      let highest = Number.NEGATIVE_INFINITY;
      for (let seen = start; seen < end; seen++) {
        const key = (seen * kvHeads + Math.floor((head * kvHeads) / heads)) * headSize;
        let score = 0;
        for (let at = 0; at < headSize; at++) score += queries[query + at] * keys[key + at];
        highest = Math.max(highest, score * op.scale);
      }
      peak = Math.max(peak, Math.abs(highest));
    }
  }
  return peak;
}

/** A head is row-wise, so a few rows stand for all. */
function thinned(sample: Sample, width: number): Sample {
  const rows = fewOf([...sample.positions.keys()].filter((row) => sample.positions[row] > 0));
  const input = new Float32Array(rows.length * width);
  for (const [at, row] of rows.entries()) input.set(sample.input.subarray(row * width, (row + 1) * width), at * width);
  return { positions: Int32Array.from(rows.keys()), tokens: new Int32Array(rows.length), input };
}

/** Takes `layers` in order. Leaves one op loaded in `cpu`, which is open in `sessionForPeaks`. */
export class PeakMeter {
  private loads = 0;
  private side?: Float32Array;
  /** The keys and values that later layers read, by their owner's id. */
  private readonly shared = new Map<number, readonly Float32Array[]>();

  constructor(
    private readonly cpu: Backend,
    private readonly layers: readonly Layer[],
    private readonly run: RunOp = (_, request) => cpu.run(request),
  ) {}

  /** `output` is the layer's for each row, unless it is a head. */
  async measure(layer: Layer, whole: Sample): Promise<{ peaks: LayerPeaks; output: Float32Array }> {
    const sample = isHead(layer) ? thinned(whole, layer.inputWidth) : whole;
    const every = [...sample.positions.keys()];
    const counted = every.filter((row) => !sample.skipsFirst || sample.positions[row] > 0);
    // Even the first token's keys, values and inputs of a convolution come to the back end.
    const cached = layer.ops.flatMap((op) => {
      if (op.op === 'conv') return [op.input];
      return op.op === 'attention' && op.cache === 'own' ? [op.key, op.value] : [];
    });
    const values: Values = { [RESIDUAL]: sample.input };
    const ops: OpPeaks[] = [];
    for (const given of layer.ops) {
      const op = this.withOwnCache(layer, given, values);
      const name = outputOf(op);
      const [width, rows] = [layer.widths[name], cached.includes(name) ? every : counted];
      const result = await this.compute(layer, op.op === 'matmul' ? { ...op, accumulate: false } : op, values, sample);
      let [inner, levels]: [number, Float32Array] = [0, NONE];
      if (op.op === 'attention') inner = scorePeak(op, values, sample.positions, counted);
      if (op.op === 'matmul') {
        [inner, levels] = [peakOf(result, width, rows), levelsOf(values[op.input], op.weight.columns, counted)];
        const addend = op.accumulate ? values[name] : NONE;
        for (let at = 0; at < addend.length; at++) result[at] += addend[at];
      }
      values[name] = result;
      ops.push({ result: peakOf(result, width, rows), inner, levels });
    }
    if (layer.sideOutput) this.side = values[layer.sideOutput];
    const input = peakOf(sample.input, layer.inputWidth, counted);
    return { peaks: { layerId: layer.id, input, ops }, output: values[layer.output] };
  }

  /** Keeps the keys and values of a cache that is shared, and puts them among the `values` of a layer that reads it. */
  private withOwnCache({ id }: Layer, op: Op, values: Values): Op {
    if (op.op !== 'attention') return op;
    if (op.cache === 'own' && this.layers.some((layer) => cacheOwnerOf(layer) === id)) {
      this.shared.set(id, [values[op.key], values[op.value]]);
    }
    if (op.cache !== 'shared') return op;
    const [key, value] = ['shared key', 'shared value'];
    [values[key], values[value]] = this.shared.get(op.layer) ?? [];
    return { ...op, cache: 'own', key, value };
  }

  /** The op as a layer of its own, whose operands are side input. */
  private async compute(layer: Layer, op: Op, values: Values, sample: Sample): Promise<Float32Array> {
    const rows = sample.positions.length;
    if (op.op === 'side') return sideColumns(op, sample.side ?? this.side, rows);
    let sideWidth = 0;
    const operands = [...new Set(inputsOf(op))].map((output) => {
      const [offset, width] = [sideWidth, values[output].length / rows];
      sideWidth += width;
      return { op: 'side', output, offset, width } as const;
    });
    const alone = defineLayer(this.loads++ % 2, layer.name, 0, [...operands, op]);
    // In this order, or the CPU would give its memory back and take it again for each op.
    await this.cpu.load(alone);
    await this.cpu.drop(1 - alone.id);
    if (op.op === 'attention' && op.cache === 'cross' && sample.cross) {
      await this.cpu.restore(alone.id, 0, { length: 0, ops: [{ elementType: 'f16', bytes: sample.cross }] });
    }

    const result = new Float32Array(rows * outputWidth(alone));
    const most = runsWhole(alone) ? Number.POSITIVE_INFINITY : CHUNK_ROWS;
    for (let start = 0, end = 1; start < rows; start = end++) {
      while (sample.positions[end] > 0 && end - start < most) end++;
      const [positions, tokens] = [sample.positions.slice(start, end), sample.tokens.slice(start, end)];
      const parts = operands.map(({ output, width }) => values[output].subarray(start * width, end * width));
      const side = joinColumns(parts, positions.length);
      const [slots, outputs] = [new Int32Array(positions.length), Int32Array.from(positions.keys())];
      const request = { first: alone.id, last: alone.id, slots, positions, tokens, input: NONE, side, outputs };
      const coordinates = sample.coordinates?.slice(start * AXES, end * AXES);
      result.set((await this.run(alone, { ...request, coordinates })).output, start * outputWidth(alone));
    }
    return result;
  }
}
