/** The names by which a back end says what it runs. An op's own name stands for its plainest form. */
import { type Activation, type AttentionOp, OP_NAMES, type Op, type OpName } from './ops.js';

// biome-ignore format: an op a line
const VARIANTS = [
  'position embed',
  'layer norm', 'gainless norm', 'biased norm',
  'multi-axis rope', 'temperature rope',
  'window attention', 'shared attention', 'cross attention', 'unmasked attention', 'int8 attention',
  'linear glu', 'linear conv', 'gelu', 'tanh',
] as const;

export type OpForm = OpName | (typeof VARIANTS)[number];

/** In the order of their bits on the wire. */
export const OP_FORMS: readonly OpForm[] = [...OP_NAMES, ...VARIANTS];

const OF_ACTIVATION: Partial<Record<Activation, OpForm>> = { gelu: 'gelu', gelu_tanh: 'gelu', tanh: 'tanh' };

const OF_CACHE: Partial<Record<AttentionOp['cache'], OpForm>> = {
  shared: 'shared attention',
  cross: 'cross attention',
  none: 'unmasked attention',
};

function variantsOf(op: Op): (OpForm | false | undefined)[] {
  switch (op.op) {
    case 'embed':
      return [op.byPosition && 'position embed'];
    case 'norm':
      return [op.kind === 'layer' && 'layer norm', !op.gain && 'gainless norm', op.bias && 'biased norm'];
    case 'rope':
      return [op.axes && 'multi-axis rope', op.temperature && 'temperature rope'];
    case 'attention': {
      const hasWindow = 'window' in op && op.window !== undefined;
      return [hasWindow && 'window attention', OF_CACHE[op.cache], op.kvType === 'int8' && 'int8 attention'];
    }
    case 'glu':
      return [op.activation === 'none' && 'linear glu', OF_ACTIVATION[op.activation]];
    case 'activation':
      return [OF_ACTIVATION[op.activation]];
    case 'conv':
      return [op.activation === 'none' && 'linear conv'];
    default:
      return [];
  }
}

/** A back end runs the op if it has all of these. plugins/common/layer.c works out the same. */
export function formsOf(op: Op): OpForm[] {
  return [op.op, ...variantsOf(op).filter((form) => typeof form === 'string')];
}
