/** The two ends of a model, which every family shares, and the multi-token prediction (MTP) module. */

import { damaged } from '../gguf/metadata.js';
import { defineLayer } from '../layer.js';
import { type Layer, LOGITS, type Op, RESIDUAL, type Weight } from '../ops.js';
import { WEIGHT_TYPES } from '../weight-types.js';
import { type Block, NORMED, type Source } from './block.js';
import { selectColumns } from './tensors.js';

/** Drafts the token after next. Its layers' ids follow the head's. */
export interface Mtp {
  /** `mtp`: takes a row's token, and as input the model's hidden state at the position before (zeros at 0). */
  readonly block: Layer;
  /** `mtp-head`: the block's output to logits. */
  readonly head: Layer;
}

export function embeddingTable({ tensors, width }: Source): Weight {
  return tensors.matrix('token_embd.weight', width);
}

/** The first of `names` that the file has, as a matrix with a row per token; else the embedding table. */
function tokenMatrix(source: Source, ...names: string[]): Weight {
  const table = embeddingTable(source);
  const name = names.find((each) => source.tensors.has(each));
  return name ? source.tensors.matrix(name, source.width, table.rows) : table;
}

function headOps({ tensors, width, epsilon }: Source, norm: string, weight: Weight, scale = 1): Op[] {
  const gain = tensors.scaledVector(norm, width, scale);
  return [
    { op: 'norm', kind: 'rms', input: RESIDUAL, output: NORMED, size: width, gain, epsilon },
    { op: 'matmul', input: NORMED, output: LOGITS, weight },
  ];
}

/** Multiplies a value in place, if that changes it. */
export function scaled(value: string, scale: number): Op[] {
  return scale === 1 ? [] : [{ op: 'add', input: value, output: value, scale }];
}

export function embedLayer(source: Source, scale = 1): Layer {
  const lookUp: Op = { op: 'embed', output: RESIDUAL, weight: embeddingTable(source) };
  return defineLayer(0, 'embed', 0, [lookUp, ...scaled(RESIDUAL, scale)]);
}

export interface HeadForm {
  readonly norm?: string;
  /** Multiplies the logits. */
  readonly scale?: number;
  /** Logits become cap × tanh(logit / cap). 0 is no cap. */
  readonly cap?: number;
}

export function headLayer(source: Source, id: number, form: HeadForm = {}): Layer {
  const { norm = 'output_norm.weight', scale = 1, cap = 0 } = form;
  const ops = headOps(source, norm, tokenMatrix(source, 'output.weight'), scale / (cap || 1));
  if (cap) ops.push({ op: 'activation', input: LOGITS, output: LOGITS, activation: 'tanh' }, ...scaled(LOGITS, cap));
  return defineLayer(id, 'head', source.width, ops);
}

/** An embedding model's head is the last norm alone. Its file may still hold the matrix of the model it was made from. */
export function normLayer(source: Source, id: number): Layer {
  const [norm] = headOps(source, 'output_norm.weight', tokenMatrix(source, 'output.weight'));
  return defineLayer(id, 'head', source.width, [norm]);
}

export function mtpLayers(block: Block, draftBlock: (block: Block) => Op[], id: number): Mtp {
  const { source } = block;
  const { tensors, width } = source;
  const own = (tensor: string) => block.name(`nextn.${tensor}.weight`);
  // eh_proj multiplies the embedding and the hidden state side by side, which is two products over its columns.
  const joint = tensors.matrix(own('eh_proj'), 2 * width, width);
  if (width % WEIGHT_TYPES[joint.type].blockValues !== 0) {
    throw damaged(source.settings.path, `the halves of ${joint.name} are not whole ${joint.type} blocks`);
  }
  const ops: Op[] = [
    { op: 'embed', output: 'embedded', weight: tokenMatrix(source, own('embed_tokens')) },
    block.norm('nextn.enorm', 'embedded', 'embedded'),
    block.norm('nextn.hnorm'),
    { op: 'matmul', input: 'embedded', output: RESIDUAL, weight: selectColumns(joint, 'embedding', 0, width) },
    {
      op: 'matmul',
      input: NORMED,
      output: RESIDUAL,
      weight: selectColumns(joint, 'hidden', width, width),
      accumulate: true,
    },
    ...draftBlock(block),
  ];
  const norm = tensors.has(own('shared_head_norm')) ? own('shared_head_norm') : 'output_norm.weight';
  const head = headOps(source, norm, tokenMatrix(source, own('shared_head_head'), 'output.weight'));
  return { block: defineLayer(id, 'mtp', width, ops), head: defineLayer(id + 1, 'mtp-head', width, head) };
}
