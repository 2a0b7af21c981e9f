// The tensors of a generated model, scaled so that every sublayer matters and the logits are far from flat.
import { blockShape, type ModelShape } from './model-shapes.js';

export type TensorPlan = { readonly name: string; readonly shape: readonly number[] } & (
  | { /** A matrix's root mean square. */ readonly spread: number }
  | { /** The interval that the values of an F32 vector come from. */ readonly range: readonly [number, number] }
);

const LOGIT_SPREAD = 2.5;

/** Multiplies the size of its input by `gain`. */
const matrix = (name: string, columns: number, rows: number, gain = 1): TensorPlan => ({
  name: `${name}.weight`,
  shape: [columns, rows],
  spread: gain / Math.sqrt(columns),
});
const vector = (name: string, shape: number[], low: number, high: number): TensorPlan => ({
  name,
  shape,
  range: [low, high],
});
const norm = (name: string, size: number) => vector(`${name}.weight`, [size], 0.6, 1.4);

function attention({ family, width, heads, kvHeads, headSize }: ModelShape): TensorPlan[] {
  const [q, kv] = [heads * headSize, kvHeads * headSize];
  const output = matrix('attn_output', q, width);
  if (family === 'phi3') return [matrix('attn_qkv', width, q + 2 * kv), output];
  const rows = Object.entries({ attn_q: family === 'qwen35' ? 2 * q : q, attn_k: kv, attn_v: kv });
  return [
    ...rows.map(([name, count]) => matrix(name, width, count)),
    ...(family === 'qwen2' ? rows.map(([name, count]) => vector(`${name}.bias`, [count], -0.5, 0.5)) : []),
    ...(/^(qwen3|gemma3|lfm2)/.test(family) ? ['attn_q_norm', 'attn_k_norm'].map((name) => norm(name, headSize)) : []),
    // Gemma 4 does not scale its scores, so its gains do.
    ...(family === 'gemma4'
      ? ['q', 'k'].map((part) =>
          vector(`attn_${part}_norm.weight`, [headSize], 0.6 / headSize ** 0.25, 1.4 / headSize ** 0.25),
        )
      : []),
    output,
  ];
}

function deltaNet(width: number, { keyHeads, valueHeads, headSize }: NonNullable<ModelShape['delta']>): TensorPlan[] {
  const inner = valueHeads * headSize;
  const channels = 2 * keyHeads * headSize + inner;
  return [
    matrix('attn_qkv', width, channels),
    matrix('attn_gate', width, inner),
    matrix('ssm_alpha', width, valueHeads),
    matrix('ssm_beta', width, valueHeads),
    vector('ssm_conv1d.weight', [4, channels], -0.8, 0.8),
    vector('ssm_a', [valueHeads], -0.2, -0.01),
    vector('ssm_dt.bias', [valueHeads], -1, 1),
    norm('ssm_norm', headSize),
    matrix('ssm_out', inner, width, 0.5),
  ];
}

function shortConvolution(width: number): TensorPlan[] {
  return [
    matrix('shortconv.in_proj', width, 3 * width),
    vector('shortconv.conv.weight', [3, width], -0.8, 0.8),
    matrix('shortconv.out_proj', width, width, 0.5),
  ];
}

function gemmaParts({ family, width, sideWidth }: ModelShape): TensorPlan[] {
  const side = sideWidth ? [matrix('inp_gate', width, sideWidth), matrix('proj', sideWidth, width)] : [];
  const norms = ['post_attention_norm', 'post_ffw_norm', ...(sideWidth ? ['post_norm'] : [])];
  return [
    ...norms.map((name) => vector(`${name}.weight`, [width], 0.3, 0.7)),
    ...side,
    ...(family === 'gemma4' ? [vector('layer_output_scale.weight', [1], 0.7, 0.9)] : []),
  ];
}

function sideTables({ width, vocabSize, blocks, sideWidth }: ModelShape): TensorPlan[] {
  if (!sideWidth) return [];
  return [
    matrix('per_layer_token_embd', blocks * sideWidth, vocabSize, Math.sqrt(blocks)),
    matrix('per_layer_model_proj', width, blocks * sideWidth),
    norm('per_layer_proj_norm', sideWidth),
  ];
}

function block(model: ModelShape, index: number): TensorPlan[] {
  const shape = { ...model, ...blockShape(model, index) };
  const { family, width, feedForward, delta } = shape;
  const isMtp = index === shape.blocks;
  const isRecurrent = family === 'qwen35' && delta && !isMtp && (index + 1) % delta.interval !== 0;
  const isUsed = ({ name }: TensorPlan) => !shape.shares || !/^attn_[kv]/.test(name);
  return [
    norm('attn_norm', width),
    ...(isRecurrent
      ? deltaNet(width, delta)
      : shape.kvHeads === 0
        ? shortConvolution(width)
        : attention(shape).filter(isUsed)),
    ...(family.startsWith('gemma') ? gemmaParts(shape) : []),
    norm(family === 'qwen35' ? 'post_attention_norm' : 'ffn_norm', width),
    ...(family === 'phi3'
      ? [matrix('ffn_up', width, 2 * feedForward)]
      : [matrix('ffn_gate', width, feedForward), matrix('ffn_up', width, feedForward)]),
    matrix('ffn_down', feedForward, width, 0.5),
    ...(isMtp ? ['enorm', 'hnorm', 'shared_head_norm'].map((name) => norm(`nextn.${name}`, width)) : []),
    ...(isMtp ? [matrix('nextn.eh_proj', 2 * width, width)] : []),
  ].map((plan) => ({ ...plan, name: `blk.${index}.${plan.name}` }));
}

function ropeFactors({ family, ropeScaling, headSize, rotated = headSize }: ModelShape): TensorPlan[] {
  const factors = (name: string, low: number, high: number) => vector(`${name}.weight`, [rotated / 2], low, high);
  if (ropeScaling === 'llama3' || family === 'gemma4') return [factors('rope_freqs', 1, 8)];
  return ropeScaling === 'longrope' ? [factors('rope_factors_long', 2, 8), factors('rope_factors_short', 1, 1.5)] : [];
}

export function tensorPlans(shape: ModelShape): TensorPlan[] {
  const { family, width, vocabSize, tied } = shape;
  return [
    matrix('token_embd', width, vocabSize, tied ? LOGIT_SPREAD : family.startsWith('gemma') ? 1 : Math.sqrt(width)),
    ...sideTables(shape),
    ...ropeFactors(shape),
    ...Array.from({ length: shape.blocks + (shape.mtp ? 1 : 0) }, (_, index) => block(shape, index)).flat(),
    norm(family === 'lfm2' ? 'token_embd_norm' : 'output_norm', width),
    ...(tied ? [] : [matrix('output', width, vocabSize, LOGIT_SPREAD)]),
  ];
}
