/** The one interface of every back end. Calls are made one at a time; a failure rejects with a `HexlingError`. */
import { weightsOf, withKvType } from '../model/layer.js';
import { formsOf, type OpForm } from '../model/op-forms.js';
import type { Layer } from '../model/ops.js';
import type { WeightType } from '../model/weight-types.js';

export const POWER_MODES = [
  'burst',
  'sustained_high_performance',
  'high_performance',
  'balanced',
  'low_balanced',
  'high_power_saver',
  'power_saver',
  'low_power_saver',
] as const;

export type PowerMode = (typeof POWER_MODES)[number];

/** The sizes for which a back end allocates, once. */
export interface SessionOptions {
  /** Positions per sequence. A run through layers with no causal attention may have up to `maxRows` instead. */
  readonly context: number;
  /** Sequences whose state is kept at once. */
  readonly slots: number;
  /** Most rows in one `run`. */
  readonly maxRows: number;
  /** Most rows that one `run` returns from an output head; logits are wide. */
  readonly maxOutputs: number;
  readonly threads: number;
  /** What multiplies quantized weights. A back end with only one way keeps to it. */
  readonly activations: 'int8' | 'f32';
}

/** Most speculative rows of one slot in a run. */
export const MAX_SPECULATIVE_ROWS = 7;

export const UNITS = ['cpu', 'gpu', 'npu'] as const;

/** The part of a chip that does the work, and heats up. */
export type Unit = (typeof UNITS)[number];

export interface Capabilities {
  /** What computes, for people: a device and its driver, or a kernel variant. */
  readonly device: string;
  readonly unit: Unit;
  readonly emulated: boolean;
  readonly ops: readonly OpForm[];
  readonly weightTypes: readonly WeightType[];
  readonly memoryBytes: number;
  readonly maxRows: number;
  readonly maxSlots: number;

  // The rest are optional. A run asks for none that is missing, and the engine gets the same answer without.

  /** The largest `RunRequest.topK` that it takes. */
  readonly maxTopK?: number;
  /** The longest `RunRequest.chain` that it takes. */
  readonly maxChain?: number;
  /** It takes `RunRequest.speculative`. */
  readonly takesSpeculative?: boolean;
  /** It takes `RunRequest.wantsHidden`. */
  readonly returnsHidden?: boolean;
  /** Layers that name the same matrix hold it once. */
  readonly sharesWeights?: boolean;
  /** It runs a layer that has a `sideOutput`. */
  readonly returnsSide?: boolean;
}

/**
 * One batch through the loaded layers `first` to `last` (ids, inclusive). Row i belongs to `slots[i]` at `positions[i]`.
 * A slot's rows are adjacent and their positions consecutive. A row at position 0 starts its slot afresh.
 */
export interface RunRequest {
  readonly first: number;
  readonly last: number;
  readonly slots: Int32Array;
  readonly positions: Int32Array;
  readonly tokens: Int32Array;
  /** rows × the first layer's `inputWidth`; empty for the embedding. */
  readonly input: Float32Array;
  /** rows × `AXES`, for a `rope` with axes. Absent or empty: each of a row's coordinates is its position. */
  readonly coordinates?: Int32Array;
  /** rows × any width that covers the columns which the layers' `side` ops read. */
  readonly side?: Float32Array;
  /** The rows to return, ascending. May be empty. */
  readonly outputs: Int32Array;
  /** Sleep within the run so that weights are read no faster than this. Absent or 0: no limit. */
  readonly bytesPerSecond?: number;
  /** Of an output head's rows, return only this many values, the highest. At most its width. Absent or 0: all. */
  readonly topK?: number;
  /**
   * Rows that may be taken back, ascending: the last of their slot's, and never its first. The slot's next run may
   * start, and a `save` may end, at any of their positions or after the last; the recurrent state is then as if only
   * the rows before that had run. A `copy` passes that choice on.
   */
  readonly speculative?: Int32Array;
  /** Also return the last layer's input, for every row. */
  readonly wantsHidden?: boolean;
  /**
   * Go on for this many more rows of the last row's slot, and return each too. A row's token is the top one of the row
   * before, and its input is what the head's last op, a product, read for that row. The run has a `topK` of 1, returns
   * its last row alone, and has no speculative rows, coordinates or side input.
   */
  readonly chain?: number;
}

export interface RunOutput {
  /**
   * outputs × the last layer's output width. The caller owns it. Under `topK` a row has `topK` + 1 values instead: the
   * highest in falling order, the lower index first among equals, and then the lowest of the whole row. That one is NaN
   * if the row holds NaN or an infinity, so the checks of whole rows work on these too.
   */
  readonly output: Float32Array;
  /** Under `topK`: outputs × `topK`, where in its row each value stood. Within the row even if that is not finite. */
  readonly ids?: Int32Array;
  /** Under `wantsHidden`: rows × the last layer's `inputWidth`. */
  readonly hidden?: Float32Array;
  /** The same rows as `output`, of the last layer's `sideOutput`. */
  readonly side?: Float32Array;
}

export interface RunResult extends RunOutput {
  /** Running totals by name. Every back end has `runs` and `ops`; the rest (buffers, mappings) are its own. */
  readonly counters: Readonly<Record<string, number>>;
}

/**
 * What one stateful op remembers of a sequence, little-endian, the same on every back end:
 *
 *     attention  f16  keys [position][kvHead][dimension], then values likewise, for its `savedPositions`
 *     conv       f32  the last taps − 1 inputs [oldest first][channel]
 *     delta      f32  M [valueHead][value dimension][key dimension]
 */
export interface OpState {
  readonly elementType: 'f16' | 'f32';
  readonly bytes: Uint8Array;
}

export interface LayerState {
  /** Positions that the state covers. */
  readonly length: number;
  /** One entry per stateful op, in the layer's order. */
  readonly ops: readonly OpState[];
}

export interface Backend {
  /** As a placement writes it: `cpu`, `opencl`, `htp.1`. */
  readonly name: string;
  open(options: SessionOptions): Promise<Capabilities>;
  load(layer: Layer): Promise<void>;
  drop(layerId: number): Promise<void>;
  run(request: RunRequest): Promise<RunResult>;
  /** In every loaded layer, gives slot `to` the first `length` cached positions of `from`, and all its other state. */
  copy(from: number, to: number, length: number): Promise<void>;
  save(layerId: number, slot: number, length: number): Promise<LayerState>;
  restore(layerId: number, slot: number, state: LayerState): Promise<void>;
  setPower(mode: PowerMode): Promise<void>;
  /** Releases everything. Safe to call twice, and after a failure. */
  close(): Promise<void>;
}

/** The layer as a back end holds it. One without an int8 cache keeps 16 bits, which is the more exact. */
export function asHeldBy(able: Pick<Capabilities, 'ops'>, layer: Layer): Layer {
  return able.ops.includes('int8 attention') ? layer : withKvType(layer, 'f16');
}

/** What decides which layers a back end runs. */
export interface Support extends Pick<Capabilities, 'ops' | 'weightTypes' | 'returnsSide'> {
  /** A plugin's figures. `value_bits` is the size of the values between its ops, if that is not 32. */
  readonly facts?: Readonly<Record<string, number>>;
}

/** Why a back end cannot run the whole of a layer, or undefined when it can. */
export function obstacleTo(layer: Layer, able: Support): string | undefined {
  if (layer.sideOutput && !able.returnsSide)
    return 'its table for each block stays in the file, where only cpu reads it';
  if (layer.exceeds16Bits && able.facts?.value_bits === 16) return "this family's values overflow its 16 bits";
  const form = asHeldBy(able, layer)
    .ops.flatMap(formsOf)
    .find((each) => !able.ops.includes(each));
  if (form) return `it has no ${form} op`;
  const weight = weightsOf(layer).find((each) => !able.weightTypes.includes(each.type));
  return weight && `${weight.name} is ${weight.type}, which it does not run`;
}
