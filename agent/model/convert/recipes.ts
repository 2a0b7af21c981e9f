/** Which type each tensor gets when a whole model is asked for in one. */
import type { TensorShape } from '../gguf/format.js';
import { WEIGHT_TYPE_NAMES, WEIGHT_TYPES, type WeightType } from '../weight-types.js';

export const DEFAULT_QUANT: WeightType = 'Q8_0';

/** For rows that are no whole number of blocks: the nearest type with smaller blocks that is no coarser. */
const FALLBACKS: Partial<Record<WeightType, WeightType>> = {
  Q4_K: 'Q5_0',
  Q5_K: 'Q5_1',
  Q6_K: 'Q8_0',
  IQ4_XS: 'IQ4_NL',
};

export function asWeightType(text: string): WeightType | undefined {
  return WEIGHT_TYPE_NAMES.find((type) => type === text.trim().toUpperCase());
}

/** Norms, biases, convolution kernels and the small tables that are added to an embedding are not: they stay F32. */
export function isMatrix({ name, shape }: TensorShape): boolean {
  return (
    shape.length >= 2 &&
    name.endsWith('.weight') &&
    !/norm|conv1d|shortconv\.conv\.|position_embd|^token_types/.test(name)
  );
}

export function fitsRows(type: WeightType, { shape }: TensorShape): boolean {
  return shape[0] % WEIGHT_TYPES[type].blockValues === 0;
}

function bitsPerWeight(type: WeightType): number {
  return (8 * WEIGHT_TYPES[type].blockBytes) / WEIGHT_TYPES[type].blockValues;
}

/**
 * In BERT a few channels of the special tokens are huge, and rounding them to int8 swamps the rest of their block. These
 * matrices pass most of that error on. With them in Q8_0, MiniLM's vector of one word has a cosine of only 0.998.
 */
function sensitiveInBert(tensors: readonly TensorShape[]): (name: string) => boolean {
  const blocks = tensors.filter(({ name }) => name.endsWith('.layer_output_norm.weight')).length;
  return (name) => blocks > 0 && (name.endsWith('.attn_v.weight') || name === `blk.${blocks - 2}.ffn_up.weight`);
}

/**
 * Every matrix in `quant`, but the output head in Q8_0 at least: its error goes straight into the logits, and every back
 * end runs that type.
 */
export function uniformTypes(tensors: readonly TensorShape[], quant: WeightType): Map<string, WeightType> {
  const head = tensors.some(({ name }) => name === 'output.weight') ? 'output.weight' : 'token_embd.weight';
  const isSensitive = sensitiveInBert(tensors);
  const typeOf = (tensor: TensorShape): WeightType => {
    if (!isMatrix(tensor)) return 'F32';
    if (quant === 'Q8_0' && isSensitive(tensor.name)) return 'F16';
    // Gemma 4's projection feeds every block, and llama.cpp does not quantize it at all.
    const isCentral = [head, 'per_layer_model_proj.weight'].includes(tensor.name);
    const wanted = isCentral && bitsPerWeight(quant) < bitsPerWeight('Q6_K') ? 'Q8_0' : quant;
    return [wanted, FALLBACKS[wanted]].find((type) => type && fitsRows(type, tensor)) ?? 'F16';
  };
  return new Map(tensors.map((tensor) => [tensor.name, typeOf(tensor)]));
}
