/** Every request and its reply, field by field. plugins/common/session.c is the other end. */
import { OP_FORMS } from '../../model/op-forms.js';
import { WEIGHT_TYPE_NAMES } from '../../model/weight-types.js';
import {
  type Capabilities,
  type OpState,
  POWER_MODES,
  type RunRequest,
  type RunResult,
  type SessionOptions,
  UNITS,
} from '../backend.js';
import { type Finding, SEVERITIES } from '../finding.js';
import type { LayerPeaks, OpPeaks } from '../peaks.js';
import * as field from './codec.js';
import { type Codec, i64, integers, nothing, struct, text, u32, withDefault } from './codec.js';
import { layerCodec, weightTypeId } from './layer-codec.js';

export type Figures = Readonly<Record<string, number>>;

export interface PluginSession extends SessionOptions {
  /** 1 for `htp.1`. */
  readonly index: number;
  /** Empty when there is none. */
  readonly cacheFolder: string;
  readonly binaryHash: string;
}

export interface Handshake extends Capabilities {
  readonly name: string;
  /** For the planner, such as `vtcm_bytes`. */
  readonly facts: Figures;
}

export interface Message<Request, Reply> {
  readonly name: string;
  readonly type: number;
  readonly request: Codec<Request>;
  readonly reply: Codec<Reply>;
}

function message<Request, Reply>(name: string, type: number, request: Codec<Request>, reply: Codec<Reply>) {
  return { name, type, request, reply } satisfies Message<Request, Reply>;
}

/** A plugin's text as a bounded line that is safe in a log. */
export function plainLine(text: string, most = 600): string {
  const line = text.replace(/[\p{Cc}\s]+/gu, ' ').trim();
  return line.length > most ? `${line.slice(0, most)}…` : line;
}

const line = field.via(text, (value: string) => value, plainLine);

const figures = field.via<Figures, readonly { name: string; value: number }[]>(
  field.list(struct({ name: text, value: i64 })),
  (record) => Object.entries(record).map(([name, value]) => ({ name, value })),
  (entries) => Object.fromEntries(entries.map(({ name, value }) => [name, value])),
);

const finding = struct<Finding>({ severity: field.choice(SEVERITIES), subject: line, detail: line, remedy: line });

const session = struct<PluginSession>({
  index: u32,
  context: u32,
  slots: u32,
  maxRows: u32,
  maxOutputs: u32,
  threads: u32,
  activations: field.choice(['int8', 'f32'] as const),
  cacheFolder: text,
  binaryHash: text,
});

const count = withDefault(u32, 0);
const option = withDefault(field.flag, false);
const someIntegers = withDefault(integers, new Int32Array(0));
const someFloats = withDefault(field.floats, new Float32Array(0));

const handshake = struct<Handshake>({
  name: text,
  device: line,
  unit: field.choice(UNITS),
  emulated: field.flag,
  ops: field.mask(OP_FORMS),
  weightTypes: field.mask(WEIGHT_TYPE_NAMES, weightTypeId),
  memoryBytes: i64,
  maxRows: u32,
  maxSlots: u32,
  maxTopK: count,
  maxChain: count,
  takesSpeculative: option,
  returnsHidden: option,
  sharesWeights: option,
  facts: figures,
});

const request = struct<RunRequest>({
  first: u32,
  last: u32,
  bytesPerSecond: withDefault(i64, 0),
  topK: count,
  chain: count,
  wantsHidden: option,
  slots: integers,
  positions: integers,
  tokens: integers,
  coordinates: someIntegers,
  outputs: integers,
  speculative: someIntegers,
  input: field.floats,
  side: someFloats,
});

const result = struct<RunResult>({ output: field.floats, ids: someIntegers, hidden: someFloats, counters: figures });

const states = field.rest(struct<OpState>({ elementType: field.choice(['f32', 'f16'] as const), bytes: field.bytes }));
const span = { layerId: u32, slot: u32, length: u32 };
const opPeaks = struct<OpPeaks>({ result: field.f32, inner: field.f32, levels: field.floats });
const layerPeaks = struct<LayerPeaks>({ layerId: u32, input: field.f32, ops: field.list(opPeaks) });

export const DIAGNOSE = message('diagnose', 1, nothing, field.list(finding));
export const OPEN = message('open', 2, session, handshake);
export const LOAD = message('load', 3, layerCodec, figures);
export const DROP = message('drop', 4, u32, nothing);
export const RUN = message('run', 5, request, result);
export const COPY = message('copy', 6, struct({ from: u32, to: u32, length: u32 }), nothing);
export const SAVE = message('save', 7, struct(span), states);
export const RESTORE = message('restore', 8, struct({ ...span, ops: states }), nothing);
export const SET_POWER = message('set_power', 9, field.choice(POWER_MODES), nothing);
export const PREPARE = message('prepare', 10, struct({ bytesPerSecond: i64, layers: field.list(layerCodec) }), nothing);
export const SET_PEAKS = message('set_peaks', 11, field.list(layerPeaks), nothing);

export const OK = { type: 128 };
export const ERROR = { type: 129, payload: line };
export const BUSY = { type: 130, payload: struct({ seconds: u32, what: text }) };
