/** A Whisper in the layout of transformers. */
import { join } from 'node:path';
import { z } from 'zod';
import { HexlingError } from '../../errors.js';
import { quoted } from '../gguf/format.js';
import { badFile, check, readJson } from '../safetensors/json.js';
import { TAPS } from '../whisper/layers.js';
import { unsupported } from './config.js';
import type { FolderPlan } from './tensor-maps.js';
import { tokenizerJsonSchema } from './tokenizer-json.js';
import { checkSizes, whisperKeys, whisperTensors } from './whisper.js';

const size = z.int().min(1).max(65_536);

const configSchema = z.looseObject({
  vocab_size: size,
  num_mel_bins: size,
  d_model: size,
  encoder_layers: size.max(256),
  decoder_layers: size.max(256),
  encoder_attention_heads: size,
  decoder_attention_heads: size,
  encoder_ffn_dim: size,
  max_source_positions: size,
  max_target_positions: size,
});

const ONLY_VALUES = { activation_function: 'gelu', scale_embedding: false, tie_word_embeddings: true };

/** Fine-tunes often come with vocab.json alone. */
async function readText(folder: string, count: number): Promise<string[]> {
  const vocabulary =
    (await readJson(join(folder, 'tokenizer.json'), tokenizerJsonSchema))?.model.vocab ??
    (await readJson(join(folder, 'vocab.json'), tokenizerJsonSchema.shape.model.shape.vocab));
  if (!vocabulary) {
    throw new HexlingError('invalid_model', `${folder} has no tokenizer.json or vocab.json; add the model's own`);
  }
  const byId = new Map(Object.entries(vocabulary).map(([text, id]) => [id, text]));
  return Array.from({ length: count }, (_, id) => {
    const text = byId.get(id);
    if (text === undefined) throw badFile(folder, `its vocabulary lacks the token ${id}`);
    return text;
  });
}

export async function planWhisper(folder: string, raw: unknown): Promise<FolderPlan> {
  const path = join(folder, 'config.json');
  const config = check(path, configSchema, raw);
  for (const [key, only] of Object.entries(ONLY_VALUES)) {
    if ((config[key] ?? only) !== only) throw unsupported(path, `${key} = ${quoted(String(config[key]))}`);
  }
  const sizes = {
    vocabSize: config.vocab_size,
    bands: config.num_mel_bins,
    width: config.d_model,
    encoderBlocks: config.encoder_layers,
    decoderBlocks: config.decoder_layers,
    heads: config.encoder_attention_heads,
    decoderHeads: config.decoder_attention_heads,
    feedForward: config.encoder_ffn_dim,
    audioRows: config.max_source_positions,
    context: config.max_target_positions,
  };
  const tokens = checkSizes(path, sizes);
  const keys = await whisperKeys(sizes, tokens, await readText(folder, tokens.end));
  const maps = whisperTensors(sizes).map(({ transformers: from, gguf: to, shape }) => {
    const storedShape = /conv\d\.weight/.test(from) ? [shape[1], shape[0] / TAPS, TAPS] : undefined;
    return { from, to, shape, storedShape };
  });
  return {
    family: 'whisper',
    nameOf: (stored) => stored.replace(/^model\./, ''),
    tied: { original: 'decoder.embed_tokens.weight', copy: 'proj_out.weight' },
    contents: () => ({ keys, maps }),
  };
}
