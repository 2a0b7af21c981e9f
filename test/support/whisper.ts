// Small Whispers with seeded weights, in the layout of transformers, and whisper.cpp's file of any Whisper.
import { mkdtempSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { convertModel } from '../../agent/model/convert/convert.js';
import { whisperTensors } from '../../agent/model/convert/whisper.js';
import { melFilters } from '../../agent/model/media/log-mel.js';
import { openModel } from '../../agent/model/model.js';
import { dequantize } from '../../agent/model/quant/dequantize.js';
import { floatToHalf } from '../../agent/model/quant/half.js';
import { loadTokenizer } from '../../agent/model/tokenizer/tokenizer.js';
import { storedBytes, WEIGHT_TYPES, type WeightType } from '../../agent/model/weight-types.js';
import type { Whisper, WhisperSizes } from '../../agent/model/whisper/layers.js';
import { type CheckpointChanges, encodeFiles, encodeSafetensors, tokenizerJson, writeFiles } from './checkpoints.js';
import { SeededRandom } from './random-weights.js';

const SMALL = { width: 32, heads: 1, feedForward: 128, encoderBlocks: 1, decoderBlocks: 1, context: 24, bands: 80 };

/** What they say is nonsense, but the same each time. `turbo` has the bands, tokens and uneven halves of large-v3-turbo. */
export const WHISPERS = {
  multilingual: { ...SMALL, vocabSize: 51_865 },
  english: { ...SMALL, vocabSize: 51_864 },
  turbo: {
    ...SMALL,
    vocabSize: 51_866,
    bands: 128,
    width: 64,
    heads: 2,
    feedForward: 256,
    encoderBlocks: 3,
    decoderBlocks: 2,
  },
};

export type WhisperName = keyof typeof WHISPERS;

export function whisperFiles(
  model: WhisperName | WhisperSizes,
  { config, files }: CheckpointChanges = {},
): Record<string, Buffer> {
  const sizes = typeof model === 'string' ? WHISPERS[model] : model;
  const tensors = whisperTensors(sizes).map(({ transformers: key, shape: [columns, rows] }) => {
    const shape = /conv\d\.weight/.test(key) ? [rows, columns / 3, 3] : rows ? [rows, columns] : [columns];
    const [centre, reach] = [Number(key.endsWith('norm.weight')), rows ? 2 / Math.sqrt(columns) : 0.2];
    const values = new SeededRandom(key).floats(columns * (rows ?? 1), centre - reach, centre + reach);
    return [`model.${key}`, { shape, values }];
  });
  const bytes = Object.keys((tokenizerJson().model as { vocab: object }).vocab).filter((text) => text.length === 1);
  const words = Array.from({ length: 50_001 }, (_, index) => `Ġw${index.toString(36)}`);
  return encodeFiles({
    // biome-ignore format: a table
    'config.json': {
      model_type: 'whisper', vocab_size: sizes.vocabSize, num_mel_bins: sizes.bands, d_model: sizes.width,
      encoder_layers: sizes.encoderBlocks, encoder_attention_heads: sizes.heads, encoder_ffn_dim: sizes.feedForward,
      decoder_layers: sizes.decoderBlocks, decoder_attention_heads: sizes.heads, decoder_ffn_dim: sizes.feedForward,
      max_source_positions: 1500, max_target_positions: sizes.context, ...config,
    },
    'model.safetensors': encodeSafetensors(Object.fromEntries(tensors)),
    'vocab.json': Object.fromEntries([...bytes, ...words].map((text, id) => [text, id])),
    ...files,
  });
}

/** Converts one within `scratch`, and gives the GGUF file's path. The model is called `whisper-NAME`. */
export async function tinyWhisper(
  scratch: string,
  name: WhisperName = 'multilingual',
  type: WeightType = 'F32',
  changes?: CheckpointChanges,
): Promise<string> {
  const folder = writeFiles(mkdtempSync(join(scratch, 'model-')), whisperFiles(name, changes));
  const path = join(folder, `whisper-${name}.gguf`);
  await convertModel(folder, path, type, { name: `whisper-${name}` });
  return path;
}

const ints = (...values: number[]) => new Uint8Array(Int32Array.from(values).buffer);

/** GGML's number for a file whose matrices are of that type. The thousands are the version of its blocks. */
const FILE_TYPES: Partial<Record<WeightType, number>> = {
  F32: 0,
  F16: 1,
  Q4_0: 2002,
  Q8_0: 2007,
  Q5_0: 2008,
  Q5_1: 2009,
};

/** The same weights as `ggml-NAME.bin`, but for the convolutions, which whisper.cpp wants in 16 bits. */
export async function writeWhisperBin(ggufPath: string, path: string): Promise<string> {
  const { gguf, whisper } = await openModel(ggufPath);
  const { sizes, tokens } = whisper as Whisper;
  const { vocabSize, width, heads, encoderBlocks, context, decoderBlocks, bands } = sizes;
  const file = readFileSync(ggufPath);
  const fileType = FILE_TYPES[gguf.tensors.get('token_embd.weight')?.type as WeightType] as number;
  const filters = new Float32Array(bands * 201);
  for (const [band, { first, weights }] of melFilters(bands).entries()) filters.set(weights, 201 * band + first);
  const parts: Uint8Array[] = [
    ints(
      0x67676d6c,
      vocabSize,
      1500,
      width,
      heads,
      encoderBlocks,
      context,
      width,
      heads,
      decoderBlocks,
      bands,
      fileType,
    ),
    ints(bands, 201),
    new Uint8Array(filters.buffer),
    ints(tokens.end),
  ];
  const tokenizer = loadTokenizer(gguf.metadata);
  for (let id = 0; id < tokens.end; id++) parts.push(ints(tokenizer.bytesOf(id).length), tokenizer.bytesOf(id));
  for (const tensor of whisperTensors(sizes)) {
    const stored = gguf.tensors.get(tensor.gguf) as { type: WeightType; offset: number };
    const [name, [columns, rows = 1]] = [tensor.openai, tensor.shape];
    let [{ type }, { shape }] = [stored, tensor];
    let data: Uint8Array = file.subarray(stored.offset, stored.offset + storedBytes(type, columns * rows));
    if (/conv\d\.bias/.test(name)) shape = [1, columns];
    if (/conv\d\.weight/.test(name)) {
      shape = [3, columns / 3, rows];
      const values = new Float32Array(columns * rows);
      dequantize(type, Uint8Array.from(data), values);
      if (fileType > 0) [type, data] = ['F16', new Uint8Array(Uint16Array.from(values, floatToHalf).buffer)];
    }
    parts.push(ints(shape.length, name.length, WEIGHT_TYPES[type].id, ...shape), Buffer.from(name), data);
  }
  writeFileSync(path, Buffer.concat(parts));
  return path;
}
