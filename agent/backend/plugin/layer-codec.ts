/** A layer on the wire: its ops' records, with values as indices. plugins/common/layer-parser.c reads the same. */
import { isHead } from '../../model/layer.js';
import {
  ACTIVATIONS,
  KV_TYPES,
  type Layer,
  LOGITS,
  OP_NAMES,
  type Op,
  RESIDUAL,
  type Weight,
} from '../../model/ops.js';
import { WEIGHT_TYPE_NAMES, WEIGHT_TYPES, type WeightType } from '../../model/weight-types.js';
import * as field from './codec.js';
import { type Codec, choice, f32, flag, floats, i64, list, optional, struct, text, u32, union } from './codec.js';

export const weightTypeId = (type: WeightType): number => WEIGHT_TYPES[type].id;

const weight = struct<Weight>({
  name: text,
  type: choice(WEIGHT_TYPE_NAMES, weightTypeId),
  rows: u32,
  columns: u32,
  ranges: list(struct({ path: text, offset: i64, rows: u32, stride: u32 })),
});

const activation = choice(ACTIVATIONS);
const vector = optional(floats);

function attentionCodec(value: Codec<string>): Codec<object> {
  const shape = { heads: u32, kvHeads: u32, headSize: u32, scale: f32, kvType: choice(KV_TYPES) };
  const from = <Source>(source: { [Key in keyof Source]: Codec<Source[Key]> }) =>
    struct<object>({ query: value, ...source, output: value, ...shape });
  return union('cache', ['own', 'shared', 'cross', 'none'], {
    own: from({ key: value, value, window: optional(u32) }),
    shared: from({ layer: u32, window: optional(u32) }),
    cross: from({ length: u32 }),
    none: from({ key: value, value }),
  });
}

function opCodec(value: Codec<string>): Codec<Op> {
  const operands = { input: value, output: value };
  return union('op', OP_NAMES, {
    embed: struct({ output: value, weight, byPosition: flag }),
    norm: struct({ kind: choice(['rms', 'layer']), ...operands, size: u32, gain: vector, bias: vector, epsilon: f32 }),
    matmul: struct({ accumulate: flag, ...operands, weight, bias: vector }),
    rope: struct({
      ...{ value, headSize: u32, pairs: choice(['adjacent', 'halves']), frequencies: floats, magnitude: f32 },
      ...{ axes: optional(field.integers), temperature: optional(struct({ scale: f32, period: u32 })) },
    }),
    attention: attentionCodec(value),
    glu: struct({ gate: value, ...operands, activation }),
    conv: struct({ ...operands, kernel: floats, taps: u32, activation }),
    delta: struct({
      ...{ input: value, alpha: value, beta: value, output: value, keyHeads: u32, valueHeads: u32, headSize: u32 },
      ...{ decay: floats, alphaBias: floats, epsilon: f32 },
    }),
    activation: struct({ ...operands, activation }),
    add: struct({ input: value, addend: optional(value), output: value, scale: f32, bias: vector }),
    side: struct({ output: value, offset: u32, width: u32 }),
  }) as Codec<Op>;
}

/** Value 0 is the input of a layer that has one. */
const heading = struct({ id: u32, name: text, widths: list(u32), hasInput: flag, output: u32, isHead: flag });

export const layerCodec: Codec<Layer> = {
  write(writer, layer) {
    const names = Object.keys(layer.widths).sort((a, b) => Number(b === RESIDUAL) - Number(a === RESIDUAL));
    const ends = { hasInput: layer.inputWidth > 0, output: names.indexOf(layer.output), isHead: isHead(layer) };
    heading.write(writer, { ...layer, widths: names.map((name) => layer.widths[name]), ...ends });
    list(opCodec(choice(names))).write(writer, layer.ops);
  },
  read(reader) {
    const { id, name, widths, hasInput, output, isHead } = heading.read(reader);
    const names = widths.map((_, index): string => (index === 0 ? RESIDUAL : `v${index}`));
    if (isHead) names[output] = LOGITS;
    return {
      id,
      name,
      inputWidth: hasInput ? widths[0] : 0,
      output: names[output],
      widths: Object.fromEntries(names.map((each, index) => [each, widths[index]])),
      ops: list(opCodec(choice(names))).read(reader),
    };
  },
};
