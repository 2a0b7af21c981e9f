/**
 * Whisper as layers. The encoder hears a window of 30 seconds at once; the decoder writes its text, and attends to keys
 * and values that are made from the encoder's output once for each window.
 */
import { NORMED } from '../families/block.js';
import type { Settings } from '../families/settings.js';
import type { Tensors } from '../families/tensors.js';
import { defineLayer } from '../layer.js';
import { WINDOW_FRAMES } from '../media/log-mel.js';
import { type KvType, type Layer, LOGITS, type MatmulOp, type Op, RESIDUAL } from '../ops.js';
import { type WhisperTokens, whisperTokens } from './tokens.js';

/** Of the encoder: its second convolution takes every other frame. */
export const AUDIO_ROWS = WINDOW_FRAMES / 2;
export const TAPS = 3;

const EPSILON = 1e-5;

export interface WhisperSizes {
  readonly bands: number;
  readonly width: number;
  readonly heads: number;
  readonly feedForward: number;
  readonly encoderBlocks: number;
  readonly decoderBlocks: number;
  readonly context: number;
  readonly vocabSize: number;
}

/** Each size's key in a GGUF file, after `whisper.`. */
export const SIZE_KEYS: Readonly<Record<keyof WhisperSizes, string>> = {
  bands: 'mel_band_count',
  width: 'embedding_length',
  heads: 'attention.head_count',
  feedForward: 'feed_forward_length',
  encoderBlocks: 'encoder.block_count',
  decoderBlocks: 'block_count',
  context: 'context_length',
  vocabSize: 'vocab_size',
};

/** In the order of their ids. */
export interface WhisperLayers {
  /** Each takes rows of three neighbouring frames: [channel][tap]. */
  readonly convolutions: readonly Layer[];
  /** Two for each block. Only its attention must see the whole window at once; its feed-forward runs in chunks. */
  readonly encoder: readonly Layer[];
  /** For each block of the decoder: from a row of the encoder's output to its key and its value, side by side. */
  readonly cross: readonly Layer[];
  /** The embedding, the blocks and the head. */
  readonly decoder: readonly Layer[];
}

export interface Whisper {
  readonly sizes: WhisperSizes;
  readonly tokens: WhisperTokens;
  readonly layers: WhisperLayers;
  /** Turbo, which is large-v3 with a decoder of four blocks, was trained without translation. */
  readonly translates: boolean;
}

function readSizes(settings: Settings): WhisperSizes {
  const entries = Object.entries(SIZE_KEYS).map(([size, key]) => [size, settings.count(key)]);
  const sizes = Object.fromEntries(entries) as WhisperSizes;
  if (sizes.width % sizes.heads !== 0) throw settings.invalid(SIZE_KEYS.heads, `does not divide ${sizes.width}`);
  return sizes;
}

function whisperLayers(tensors: Tensors, sizes: WhisperSizes, kvType: KvType): WhisperLayers {
  const { width, heads, feedForward } = sizes;
  const headSize = width / heads;
  const shape = { heads, kvHeads: heads, headSize, scale: 1 / Math.sqrt(headSize), query: 'q', output: 'attended' };

  const norm = (name: string): Op => {
    const [gain, bias] = ['weight', 'bias'].map((part) => tensors.vector(`${name}.${part}`, width));
    return { op: 'norm', kind: 'layer', input: RESIDUAL, output: NORMED, size: width, gain, bias, epsilon: EPSILON };
  };
  /** Keys have no bias, which would add the same to every score. */
  const linear = (name: string, input: string, output: string, columns = width, rows = width): MatmulOp => ({
    op: 'matmul',
    input,
    output,
    weight: tensors.matrix(`${name}.weight`, columns, rows),
    ...(!name.endsWith('_k') && { bias: tensors.vector(`${name}.bias`, rows) }),
  });
  const addBack = (name: string, input: string, columns = width): Op => ({
    ...linear(name, input, RESIDUAL, columns),
    accumulate: true,
  });
  const gelu = (value: string): Op => ({ op: 'activation', input: value, output: value, activation: 'gelu' });
  const addPositions = (name: string, rows: number, value: string): Op[] => [
    { op: 'embed', output: 'position', weight: tensors.matrix(name, width, rows), byPosition: true },
    { op: 'add', input: value, addend: 'position', output: value, scale: 1 },
  ];
  const convolve = (name: string, channels: number): Op[] => [
    linear(name, RESIDUAL, 'convolved', TAPS * channels),
    gelu('convolved'),
  ];

  const selfAttention = (block: string, cache: 'none' | 'own'): Op[] => [
    norm(`${block}.attn_norm`),
    ...['q', 'k', 'v'].map((part) => linear(`${block}.attn_${part}`, NORMED, part)),
    { op: 'attention', cache, key: 'k', value: 'v', ...shape, kvType },
    addBack(`${block}.attn_output`, 'attended'),
  ];
  const crossAttention = (block: string): Op[] => [
    norm(`${block}.cross_attn_norm`),
    linear(`${block}.cross_attn_q`, NORMED, 'q'),
    { op: 'attention', cache: 'cross', length: AUDIO_ROWS, ...shape, kvType },
    addBack(`${block}.cross_attn_output`, 'attended'),
  ];
  const mlp = (block: string): Op[] => [
    norm(`${block}.ffn_norm`),
    linear(`${block}.ffn_up`, NORMED, 'up', width, feedForward),
    gelu('up'),
    addBack(`${block}.ffn_down`, 'up', feedForward),
  ];
  /** As one product, since a layer has one result. */
  const keyAndValue = (block: string): Op[] => {
    const weight = tensors.stacked([`${block}.cross_attn_k.weight`, `${block}.cross_attn_v.weight`], width, width);
    const bias = new Float32Array(2 * width);
    tensors.fill(`${block}.cross_attn_v.bias`, bias.subarray(width));
    return [norm('enc.output_norm'), { op: 'matmul', input: NORMED, output: 'keys and values', weight, bias }];
  };

  let id = 0;
  const layer = (phase: Layer['phase'], inputWidth: number, ops: Op[]): Layer => {
    const name = id === 0 ? 'embed' : ops.some((op) => 'output' in op && op.output === LOGITS) ? 'head' : `${id - 1}`;
    return { ...defineLayer(id++, name, inputWidth, ops), phase };
  };
  const blocks = (phase: Layer['phase'], side: string, count: number, opsOf: (block: string) => Op[]): Layer[] =>
    Array.from({ length: count }, (_, index) => layer(phase, width, opsOf(`${side}.blk.${index}`)));
  const table = tensors.matrix('token_embd.weight', width, sizes.vocabSize);
  return {
    convolutions: [
      layer('prefill', TAPS * sizes.bands, convolve('enc.conv1d', sizes.bands)),
      layer('prefill', TAPS * width, [
        ...convolve('enc.downsample', width),
        ...addPositions('enc.position_embd.weight', AUDIO_ROWS, 'convolved'),
      ]),
    ],
    encoder: Array.from({ length: sizes.encoderBlocks }, (_, index) => `enc.blk.${index}`)
      .flatMap((block) => [selfAttention(block, 'none'), mlp(block)])
      .map((ops) => layer('prefill', width, ops)),
    cross: blocks('prefill', 'dec', sizes.decoderBlocks, keyAndValue),
    decoder: [
      layer('decode', 0, [
        { op: 'embed', output: RESIDUAL, weight: table },
        ...addPositions('dec.position_embd.weight', sizes.context, RESIDUAL),
      ]),
      ...blocks('decode', 'dec', sizes.decoderBlocks, (block) => [
        ...selfAttention(block, 'own'),
        ...crossAttention(block),
        ...mlp(block),
      ]),
      layer('decode', width, [norm('dec.output_norm'), { op: 'matmul', input: NORMED, output: LOGITS, weight: table }]),
    ],
  };
}

export function readWhisper(settings: Settings, tensors: Tensors, kvType: KvType): Whisper {
  const sizes = readSizes(settings);
  const tokens = whisperTokens(sizes.vocabSize);
  if (!tokens) throw settings.invalid(SIZE_KEYS.vocabSize, `is ${sizes.vocabSize}, which no Whisper has`);
  const isTurbo = sizes.encoderBlocks === 32 && sizes.decoderBlocks === 4;
  return { sizes, tokens, layers: whisperLayers(tensors, sizes, kvType), translates: !isTurbo };
}
