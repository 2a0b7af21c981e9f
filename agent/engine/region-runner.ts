/** One pass of some rows through the regions, with each result checked where it crosses a boundary. */
import type { RunOutput, RunRequest, SessionOptions } from '../backend/backend.js';
import { BackendFault } from '../backend/fault.js';
import { CPU } from '../backend/names.js';
import { hasFlatRow, isFinitelyValued, RepeatWatch } from '../backend/output-check.js';
import { stepBytes } from '../backend/plugin/deadline.js';
import { HexlingError } from '../errors.js';
import { isRecurrent, isStateful, outputWidth } from '../model/layer.js';
import type { Layer } from '../model/ops.js';
import { formatRegions, type Region } from '../placement/placement.js';
import { compilesRegions, type RunningBackend } from './backend-pool.js';
import { cutToSize, joinPieces } from './request-pieces.js';
import { type Rows, tokensOf } from './rows.js';
import { bytesRead, type Meters, runMetered } from './steering/metered-run.js';

export interface Step extends Rows {
  /** How many of the rows are a prompt's. By default all, if they start a sequence or some return nothing. */
  readonly promptRows?: number;
  /** This many of each row's best logits would do. The result has `ids` if it was cut down to them. */
  readonly best?: number;
  /** Whether to return the head's input too, for every row. */
  readonly wantsHidden?: boolean;
}

/** Under a limit a region runs in slices of about this length, and a new limit holds from the next one. */
const SLICE_MS = 200;
/** Shorter chunks say more about a call's overhead than about prefill. */
const LEAST_TIMED_ROWS = 16;

export interface PlacedRegion extends Region {
  readonly on: RunningBackend;
}

const everyRow = (count: number): Int32Array => new Int32Array(count).map((_, row) => row);

/** The rows that were asked for, alone. Past the last stateful layer, positions only have to be well-formed. */
function keepOutputs(step: Step): Step {
  const { outputs } = step;
  const slots = outputs.map((row) => step.slots[row]);
  const positions = outputs.map((row) => step.positions[row]);
  for (let row = 1; row < slots.length; row++)
    if (slots[row] === slots[row - 1]) positions[row] = positions[row - 1] + 1;
  return {
    ...step,
    slots,
    positions,
    tokens: outputs.map((row) => step.tokens[row]),
    outputs: everyRow(outputs.length),
    speculative: undefined,
  };
}

function pickRows(values: Float32Array, rows: Int32Array, width: number): Float32Array {
  const picked = new Float32Array(rows.length * width);
  for (const [at, row] of rows.entries()) picked.set(values.subarray(row * width, (row + 1) * width), at * width);
  return picked;
}

export class RegionRunner {
  /** The back ends that hold recurrent layers. */
  private readonly recurrentOn: RunningBackend[];
  private readonly lastStateful: number;
  /** By a region's last layer. */
  private readonly watches = new Map<number, RepeatWatch>();

  constructor(
    private readonly regions: readonly PlacedRegion[],
    private readonly layers: readonly Layer[],
    private readonly session: SessionOptions,
    private readonly meters: Meters,
  ) {
    this.lastStateful = layers.findLastIndex(isStateful);
    const recurrent = regions.filter(({ first, last }) => layers.slice(first, last + 1).some(isRecurrent));
    this.recurrentOn = recurrent.map(({ on }) => on);
  }

  /** Whether every recurrent layer keeps speculative rows, and gets the step in one piece. */
  canTakeBack({ slots, outputs }: Step): boolean {
    const isWhole = (on: RunningBackend) =>
      slots.length <= this.maxRowsOn(on) && outputs.length <= this.session.maxOutputs;
    return this.recurrentOn.every((on) => on.capabilities.takesSpeculative && isWhole(on));
  }

  async run(whole: Step): Promise<RunOutput> {
    const head = this.layers.length - 1;
    const tokensPerByte = tokensOf(whole) / bytesRead(this.layers, whole);
    let step = whole;
    let result: RunOutput = { output: new Float32Array(0) };
    let hidden: Float32Array | undefined;
    for (const region of this.slices(whole, tokensPerByte)) {
      const { first, last } = region;
      const needsAllRows = last < (whole.wantsHidden ? head : this.lastStateful);
      const outputs = needsAllRows ? everyRow(step.slots.length) : step.outputs;
      const { slots, positions, tokens } = step;
      const request = { slots, positions, tokens, first, last, input: result.output, outputs };
      result = await this.runRegion(region, { ...request, ...this.shortcuts(region, step) }, tokensPerByte);
      this.check(region, result, tokens, outputs);
      hidden ??= result.hidden;
      if (whole.wantsHidden && last === head - 1) {
        hidden = result.output;
        result = { output: pickRows(hidden, step.outputs, outputWidth(this.layers[last])) };
      }
      if (result.output.length === 0) break;
      if (!needsAllRows || last === head - 1) step = keepOutputs(step);
    }
    return { output: result.output, ids: result.ids, hidden };
  }

  /** What the step asks for, as far as it concerns this region and its back end offers it. */
  private shortcuts(
    { first, last, on }: PlacedRegion,
    step: Step,
  ): Pick<RunRequest, 'topK' | 'wantsHidden' | 'speculative'> {
    const isSpeculative = this.canTakeBack(step) && this.layers.slice(first, last + 1).some(isRecurrent);
    const speculative = isSpeculative ? step.speculative : undefined;
    if (last < this.layers.length - 1) return { speculative };
    const { best = 0, wantsHidden } = step;
    const chooses = best <= Math.min(on.capabilities.maxTopK ?? 0, outputWidth(this.layers[last]));
    return { speculative, topK: chooses ? best : 0, wantsHidden: wantsHidden && first < last };
  }

  private maxRowsOn(on: RunningBackend): number {
    return Math.min(this.session.maxRows, on.capabilities.maxRows);
  }

  /** Each slice is cut when its turn comes, under the limit of that moment. */
  private *slices(step: Step, tokensPerByte: number): Generator<PlacedRegion> {
    const { pacer } = this.meters;
    const head = this.layers.length - 1;
    const msOf = (id: number): number => {
      const bytes = stepBytes([this.layers[id]], step);
      return pacer.leastMs({ bytes, tokens: bytes * tokensPerByte });
    };
    for (const region of this.regions) {
      for (let first = region.first, last = first; first <= region.last; first = ++last) {
        const end =
          step.wantsHidden && !region.on.capabilities.returnsHidden && first < head
            ? Math.min(region.last, head - 1)
            : region.last;
        if (!pacer.isLimited || compilesRegions(region.on)) last = end;
        else for (let ms = msOf(first); last < end && ms + msOf(last + 1) <= SLICE_MS; ) ms += msOf(++last);
        yield { ...region, first, last };
      }
    }
  }

  private sample({ backend, first, last }: Region, { positions, outputs }: RunRequest, ms: number): void {
    const rows = positions.length;
    if (this.meters.pacer.isLimited || (rows > 1 && rows < LEAST_TIMED_ROWS)) return;
    const ran = outputs.length > 0 ? last : Math.min(last, this.lastStateful);
    const phase = rows > 1 ? 'prefill' : 'decode';
    this.meters.usage.addSample({ backend, first, last: ran, phase, rows, depth: positions[0], ms });
  }

  private async runRegion(region: PlacedRegion, request: RunRequest, tokensPerByte: number): Promise<RunOutput> {
    const { on, first, last } = region;
    const maxRows = this.maxRowsOn(on);
    const endsInHead = last === this.layers.length - 1;
    const requests = cutToSize(request, maxRows, endsInHead ? this.session.maxOutputs : maxRows);
    const layers = this.layers.slice(first, last + 1);
    const pieces: RunOutput[] = [];
    for (const piece of requests) {
      const { ms, ...result } = await runMetered(this.meters, on, layers, piece, tokensPerByte / requests.length);
      this.sample(region, piece, ms);
      pieces.push(result);
    }
    return joinPieces(pieces);
  }

  private check(region: Region, { output: values, hidden }: RunOutput, tokens: Int32Array, outputs: Int32Array): void {
    const where = (): string => formatRegions([region], this.layers);
    const wrong = (what: string) =>
      new BackendFault(region.backend, 'wrong_values', `returned ${what} from ${where()}`);
    if (!isFinitelyValued(values) || (hidden && !isFinitelyValued(hidden))) {
      if (region.backend !== CPU) throw wrong('NaN or infinity');
      const remedy = 'its weights are probably damaged, so fetch or convert it again';
      throw new HexlingError('invalid_model', `the model computes NaN or infinity in ${where()}; ${remedy}`);
    }
    // An embedding table may well hold rows that are all zeros, or equal, for tokens that were never trained.
    if (region.backend === CPU || region.last === 0) return;
    if (hasFlatRow(values, values.length / outputs.length)) throw wrong('a row of one constant');
    const returnedTokens = outputs.map((row) => tokens[row]);
    const watch = this.watches.get(region.last) ?? new RepeatWatch();
    this.watches.set(region.last, watch);
    if (watch.sees(values, returnedTokens)) throw wrong('the same constants for different tokens');
  }
}
