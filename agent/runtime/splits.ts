/** Walks a batch through a graph's splits, and checks each result where it crosses a boundary. */
import type { RunOutput, RunRequest } from '../backend/backend.js';
import { BackendFault } from '../backend/fault.js';
import { CPU } from '../backend/names.js';
import { hasFlatRow, isFinitelyValued, RepeatWatch } from '../backend/output-check.js';
import { stepBytes } from '../backend/plugin/deadline.js';
import { HexlingError } from '../errors.js';
import type { Graph } from '../model/graph.js';
import { isHead, isRecurrent, isRowWise, isStateful, outputWidth, runsWhole, sideWidthOf } from '../model/layer.js';
import { AXES } from '../model/ops.js';
import { formatSplits, type PhasePlacement, type Split, splitsOf } from '../placement/notation.js';
import { type Backends, compilesSplits, type Instance } from './backends.js';
import { type Batch, bytesRead, everyRow } from './batch.js';
import { cutToSize, joinPieces } from './request-pieces.js';

/** Under a limit a split runs in slices of about this length, and a new limit holds from the next one. */
const SLICE_MS = 200;
/** Shorter chunks say more about a call's overhead than about prefill. */
const LEAST_TIMED_ROWS = 16;

/** `first` and `last` count the graph's layers. */
interface PlacedSplit extends Split {
  readonly on: Instance;
}

/** A batch, with the side input that one of its layers has made. */
type Underway = Batch & Pick<RunRequest, 'side'>;

/** Whether some slot's wanted rows have others between them, and so could not keep their positions without those. */
function hasGaps({ slots, outputs }: Batch): boolean {
  return outputs.some((row, at) => at > 0 && slots[row] === slots[outputs[at - 1]] && row > outputs[at - 1] + 1);
}

/** The rows that were asked for, alone. Past the last layer that mixes rows, positions only have to be well-formed. */
function keepOutputs(batch: Underway): Underway {
  const { outputs } = batch;
  if (outputs.length === batch.slots.length) return { ...batch, speculative: undefined };
  const slots = outputs.map((row) => batch.slots[row]);
  const positions = outputs.map((row) => batch.positions[row]);
  for (let row = 1; row < slots.length; row++)
    if (slots[row] === slots[row - 1]) positions[row] = positions[row - 1] + 1;
  const tokens = outputs.map((row) => batch.tokens[row]);
  const coordinates = batch.coordinates?.filter((_, at) => outputs.includes(Math.floor(at / AXES)));
  const side = batch.side && pickRows(batch.side, outputs, batch.side.length / batch.slots.length);
  const rows = { slots, positions, tokens, coordinates, side };
  return { ...batch, ...rows, outputs: everyRow(outputs.length), speculative: undefined };
}

function pickRows(values: Float32Array, rows: Int32Array, width: number): Float32Array {
  const picked = new Float32Array(rows.length * width);
  for (const [at, row] of rows.entries()) picked.set(values.subarray(row * width, (row + 1) * width), at * width);
  return picked;
}

export class Splits {
  readonly splits: readonly PlacedSplit[];
  /** Whether speculative rows are taken back at no cost. If not, a checkpoint is far cheaper than they are. */
  readonly takesSpeculative: boolean;
  /** After this layer, a row that nobody asked for affects nothing. */
  private readonly lastMixing: number;
  /** Later than that where layers read an earlier one's cache. */
  private readonly lastAttending: number;
  /** By a split's last layer. */
  private readonly watches = new Map<number, RepeatWatch>();

  constructor(
    private readonly graph: Graph,
    placement: PhasePlacement,
    private readonly backends: Backends,
    /** Whether its times correct the model's profile. */
    private readonly timed: boolean,
  ) {
    const { layers } = graph;
    this.splits = splitsOf(placement).map((each) => ({ ...each, on: backends.running.get(each.backend) as Instance }));
    this.lastMixing = layers.findLastIndex((layer) => (graph.causal ? isStateful(layer) : !isRowWise(layer)));
    this.lastAttending = layers.findLastIndex((layer) => !isRowWise(layer));
    this.takesSpeculative = this.splits
      .filter(({ first, last }) => layers.slice(first, last + 1).some(isRecurrent))
      .every(({ on }) => on.capabilities.takesSpeculative && this.maxRowsOn(on) >= backends.session.maxOutputs);
  }

  async run(whole: Batch): Promise<RunOutput> {
    const { layers } = this.graph;
    const head = layers.length - 1;
    const [start, end] = whole.part ?? [0, head];
    const tokensPerByte = whole.draws / bytesRead(layers.slice(start, end + 1), whole);
    const lastOfAllRows = hasGaps(whole) ? this.lastAttending : this.lastMixing;
    let batch: Underway = whole;
    let result: RunOutput = { output: whole.input ?? new Float32Array(0) };
    let hidden: Float32Array | undefined;
    for (const slice of this.slices(whole, tokensPerByte, lastOfAllRows)) {
      const { on, first, last } = slice;
      const needsAllRows = last < Math.min(whole.part?.[1] ?? head, whole.wantsHidden ? head : lastOfAllRows);
      const outputs = needsAllRows ? everyRow(batch.slots.length) : batch.outputs;
      const requests = this.requestsFor(slice, { ...batch, outputs }, result.output);
      const pieces: RunOutput[] = [];
      for (const request of requests) {
        const piece = await this.backends.run(
          on,
          layers.slice(first, last + 1),
          request,
          tokensPerByte / requests.length,
        );
        this.sample(slice, request, piece.ms);
        pieces.push(piece);
      }
      result = joinPieces(pieces);
      this.check(slice, result, { ...batch, outputs });
      hidden ??= result.hidden;
      if (result.side) batch = { ...batch, side: result.side };
      if (last === 0)
        for (const [row, values] of whole.embeddings ?? []) result.output.set(values, row * values.length);
      if (whole.wantsHidden && last === head - 1) {
        hidden = result.output;
        result = { output: pickRows(hidden, batch.outputs, outputWidth(layers[last])) };
      }
      if (result.output.length === 0) break;
      if (!needsAllRows || (whole.wantsHidden && last === head - 1)) batch = keepOutputs(batch);
    }
    return { output: result.output, ids: result.ids, hidden };
  }

  private maxRowsOn(on: Instance): number {
    return Math.min(this.backends.session.maxRows, on.capabilities.maxRows);
  }

  /** What the batch asks for, as far as it concerns this slice and its back end offers it, in sizes that it takes. */
  private requestsFor({ on, first, last }: PlacedSplit, batch: Underway, input: Float32Array): RunRequest[] {
    const { layers } = this.graph;
    const { slots, positions, tokens, outputs, topK = 0, wantsHidden, chain } = batch;
    const speculative = layers.slice(first, last + 1).some(isRecurrent) ? batch.speculative : undefined;
    const request = {
      first: layers[first].id,
      last: layers[last].id,
      slots,
      positions,
      tokens,
      input,
      outputs,
      speculative,
      coordinates: batch.coordinates,
      side: batch.side && sideWidthOf(layers.slice(first, last + 1)) > 0 ? batch.side : undefined,
    };
    const maxRows = this.maxRowsOn(on);
    if (slots.length > maxRows && layers.slice(first, last + 1).some(runsWhole)) {
      throw new HexlingError(
        'internal',
        `${slots.length} rows must run whole, and ${on.backend.name} takes ${maxRows}`,
      );
    }
    if (!isHead(layers[last])) return cutToSize(request, maxRows, maxRows);
    const chooses = topK <= Math.min(on.capabilities.maxTopK ?? 0, outputWidth(layers[last]));
    const ofHead = { topK: chooses ? topK : 0, wantsHidden: wantsHidden && first < last, chain };
    return cutToSize({ ...request, ...ofHead }, maxRows, this.backends.session.maxOutputs);
  }

  /** A slice is one call's layers. Each is cut when its turn comes, under the limit of that moment. */
  private *slices(batch: Batch, tokensPerByte: number, lastOfAllRows: number): Generator<PlacedSplit> {
    const { limiter } = this.backends.device;
    const { layers } = this.graph;
    const msOf = (index: number): number => {
      const bytes = stepBytes([layers[index]], batch);
      return limiter.leastMs({ bytes, tokens: bytes * tokensPerByte });
    };
    const [start, end] = batch.part ?? [0, layers.length - 1];
    // The layers that only read caches get the wanted rows alone, which in a prompt is one row or none.
    const dropsRows = lastOfAllRows < this.lastAttending && batch.outputs.length < batch.slots.length;
    for (const whole of this.splits) {
      const split = { ...whole, first: Math.max(start, whole.first), last: Math.min(end, whole.last) };
      const isCut = limiter.isLimited && !compilesSplits(split.on) && !batch.chain;
      const headApart = batch.wantsHidden && !split.on.capabilities.returnsHidden;
      const isApart = (next: number) =>
        (headApart && next === layers.length - 1) ||
        (batch.embeddings && next === 1) ||
        layers[next - 1].sideOutput ||
        (dropsRows && next === lastOfAllRows + 1);
      const joins = (next: number): boolean =>
        next <= split.last && layers[next].id === layers[next - 1].id + 1 && !isApart(next);
      for (let first = split.first, last = first; first <= split.last; first = ++last) {
        for (let ms = isCut ? msOf(first) : 0; joins(last + 1); last++) {
          if (isCut) ms += msOf(last + 1);
          if (ms > SLICE_MS) break;
        }
        yield { ...split, first, last };
      }
    }
  }

  private sample({ backend, first, last }: Split, { positions, outputs }: RunRequest, ms: number): void {
    const rows = positions.length;
    if (!this.timed || this.backends.device.limiter.isLimited || (rows > 1 && rows < LEAST_TIMED_ROWS)) return;
    const ran = outputs.length > 0 ? last : Math.min(last, this.lastMixing);
    const phase = rows > 1 ? 'prefill' : 'decode';
    this.backends.usage.addSample({ backend, first, last: ran, phase, rows, depth: positions[0], ms });
  }

  private check(split: Split, { output: values, hidden }: RunOutput, { tokens, outputs, chain }: Batch): void {
    const where = (): string => formatSplits([split], this.graph.layers);
    const wrong = (what: string) => new BackendFault(split.backend, 'wrong_values', `returned ${what} from ${where()}`);
    if (!isFinitelyValued(values) || (hidden && !isFinitelyValued(hidden))) {
      if (split.backend !== CPU) throw wrong('NaN or infinity');
      const remedy = 'its weights are probably damaged, so fetch or convert it again';
      throw new HexlingError('invalid_model', `the model computes NaN or infinity in ${where()}; ${remedy}`);
    }
    // An embedding table may well hold rows that are all zeros, or equal, for tokens that were never trained.
    if (split.backend === CPU || chain || this.graph.layers[split.last].inputWidth === 0) return;
    if (hasFlatRow(values, values.length / outputs.length)) throw wrong('a row of one constant');
    const watch = this.watches.get(split.last) ?? new RepeatWatch();
    this.watches.set(split.last, watch);
    const returnedTokens = outputs.map((row) => tokens[row]);
    if (watch.sees(values, returnedTokens)) throw wrong('the same constants for different tokens');
  }
}
