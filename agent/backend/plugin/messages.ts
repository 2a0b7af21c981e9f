/** Every request and its reply, field by field. plugins/common/session.c is the other end. */
import { OP_NAMES } from '../../model/ops.js';
import { WEIGHT_TYPE_NAMES } from '../../model/weight-types.js';
import { type Capabilities, type OpState, POWER_MODES, type SessionOptions, type Shortcuts } from '../backend.js';
import { type Finding, SEVERITIES } from '../finding.js';
import * as field from './codec.js';
import { type Codec, i64, integers, nothing, struct, text, u32 } from './codec.js';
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

const figures = field.via<Figures, readonly { name: string; value: number }[]>(
  field.list(struct({ name: text, value: i64 })),
  (record) => Object.entries(record).map(([name, value]) => ({ name, value })),
  (entries) => Object.fromEntries(entries.map(({ name, value }) => [name, value])),
);

const finding = struct<Finding>({ severity: field.choice(SEVERITIES), subject: text, detail: text, remedy: text });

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

/** Shortcuts travel as facts, which an end that does not know them ignores. */
const SHORTCUT_FACTS = {
  maxBest: 'max_best',
  maxChain: 'max_chain',
  keepsTentative: 'keeps_tentative',
  returnsHidden: 'returns_hidden',
  sharesWeights: 'shares_weights',
} as const satisfies Record<keyof Shortcuts, string>;

function withShortcutsAsFacts(offer: Handshake): Handshake {
  const offered = (Object.keys(SHORTCUT_FACTS) as (keyof Shortcuts)[]).filter((key) => offer[key]);
  const facts = Object.fromEntries(offered.map((key) => [SHORTCUT_FACTS[key], Number(offer[key])]));
  return { ...offer, facts: { ...offer.facts, ...facts } };
}

function withShortcutsFromFacts(offer: Omit<Handshake, keyof Shortcuts>): Handshake {
  const { facts } = offer;
  return {
    ...offer,
    maxBest: facts[SHORTCUT_FACTS.maxBest] ?? 0,
    maxChain: facts[SHORTCUT_FACTS.maxChain] ?? 0,
    keepsTentative: facts[SHORTCUT_FACTS.keepsTentative] === 1,
    returnsHidden: facts[SHORTCUT_FACTS.returnsHidden] === 1,
    sharesWeights: facts[SHORTCUT_FACTS.sharesWeights] === 1,
  };
}

const handshakeFields = struct<Omit<Handshake, keyof Shortcuts>>({
  name: text,
  device: text,
  emulated: field.flag,
  ops: field.mask(OP_NAMES),
  weightTypes: field.mask(WEIGHT_TYPE_NAMES, weightTypeId),
  memoryBytes: i64,
  maxRows: u32,
  maxSlots: u32,
  facts: figures,
});

const handshake = field.via(handshakeFields, withShortcutsAsFacts, withShortcutsFromFacts);

const rows = {
  first: u32,
  last: u32,
  bytesPerSecond: i64,
  slots: integers,
  positions: integers,
  tokens: integers,
  outputs: integers,
  input: field.floats,
};

const states = field.rest(struct<OpState>({ elementType: field.choice(['f32', 'f16'] as const), bytes: field.bytes }));
const span = { layerId: u32, slot: u32, length: u32 };

export const DIAGNOSE = message('diagnose', 1, nothing, field.list(finding));
export const OPEN = message('open', 2, session, handshake);
export const LOAD = message('load', 3, layerCodec, figures);
export const DROP = message('drop', 4, u32, nothing);
export const RUN = message('run', 5, struct(rows), struct({ output: field.floats, counters: figures }));
export const COPY = message('copy', 6, struct({ from: u32, to: u32, length: u32 }), nothing);
export const SAVE = message('save', 7, struct(span), states);
export const RESTORE = message('restore', 8, struct({ ...span, ops: states }), nothing);
export const SET_POWER = message('set_power', 9, field.choice(POWER_MODES), nothing);
export const PREPARE = message('prepare', 10, struct({ bytesPerSecond: i64, layers: field.list(layerCodec) }), nothing);
export const RUN_WITH_SHORTCUTS = message(
  'run',
  11,
  struct({ ...rows, best: u32, chain: u32, wantsHidden: field.flag, tentative: integers }),
  struct({ output: field.floats, ids: integers, hidden: field.floats, counters: figures }),
);

export const OK = { type: 128 };
export const ERROR = { type: 129, payload: text };
export const BUSY = { type: 130, payload: struct({ seconds: u32, what: text }) };
