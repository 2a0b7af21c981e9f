/** A BERT model in the layout of transformers: its config, and which tensor becomes which. */
import { join } from 'node:path';
import { z } from 'zod';
import { quoted } from '../gguf/format.js';
import { ggufValue } from '../gguf/metadata.js';
import { check } from '../safetensors/json.js';
import { unsupported } from './config.js';
import { convertPooling } from './pooling.js';
import type { FolderPlan, TensorMap } from './tensor-maps.js';
import { convertWordPiece } from './word-piece.js';

const size = z
  .int()
  .min(1)
  .max(2 ** 21);

const configSchema = z.looseObject({
  architectures: z.array(z.string()).nullish(),
  vocab_size: size,
  hidden_size: size,
  intermediate_size: size,
  num_hidden_layers: size.max(1024),
  num_attention_heads: size,
  max_position_embeddings: size.default(512),
  type_vocab_size: size.default(2),
  layer_norm_eps: z.number().positive().max(1).default(1e-12),
});

type Config = z.infer<typeof configSchema>;

const ONLY_VALUES = { hidden_act: 'gelu', position_embedding_type: 'absolute', is_decoder: false };

function refuseUnimplemented(path: string, config: Config): void {
  for (const [key, only] of Object.entries(ONLY_VALUES)) {
    if ((config[key] ?? only) !== only) throw unsupported(path, `${key} = ${quoted(String(config[key]))}`);
  }
  const judge = config.architectures?.find((name) => /Classification|QuestionAnswering|MultipleChoice/.test(name));
  if (judge) throw unsupported(path, `the head of ${quoted(judge)}`, 'choose an embedding model');
  if (config.hidden_size % config.num_attention_heads !== 0) {
    throw unsupported(path, `a width of ${config.hidden_size} over ${config.num_attention_heads} heads`);
  }
}

function tensorMaps(config: Config): TensorMap[] {
  const { hidden_size: width, intermediate_size: inner } = config;
  const table = (from: string, to: string, rows: number): TensorMap => ({
    from: `embeddings.${from}_embeddings.weight`,
    to: `${to}.weight`,
    shape: [width, rows],
  });
  const biased = (from: string, to: string, ...shape: number[]): TensorMap[] => [
    { from: `${from}.weight`, to: `${to}.weight`, shape },
    { from: `${from}.bias`, to: `${to}.bias`, shape: shape.slice(-1) },
  ];
  const block = (from: string, to: string): TensorMap[] => [
    ...biased(`${from}.attention.self.query`, `${to}.attn_q`, width, width),
    ...biased(`${from}.attention.self.key`, `${to}.attn_k`, width, width),
    ...biased(`${from}.attention.self.value`, `${to}.attn_v`, width, width),
    ...biased(`${from}.attention.output.dense`, `${to}.attn_output`, width, width),
    ...biased(`${from}.attention.output.LayerNorm`, `${to}.attn_output_norm`, width),
    ...biased(`${from}.intermediate.dense`, `${to}.ffn_up`, width, inner),
    ...biased(`${from}.output.dense`, `${to}.ffn_down`, inner, width),
    ...biased(`${from}.output.LayerNorm`, `${to}.layer_output_norm`, width),
  ];
  return [
    table('word', 'token_embd', config.vocab_size),
    table('position', 'position_embd', config.max_position_embeddings),
    table('token_type', 'token_types', config.type_vocab_size),
    ...biased('embeddings.LayerNorm', 'token_embd_norm', width),
    ...Array.from({ length: config.num_hidden_layers }, (_, n) => block(`encoder.layer.${n}`, `blk.${n}`)).flat(),
  ];
}

export async function planBert(folder: string, raw: unknown): Promise<FolderPlan> {
  const path = join(folder, 'config.json');
  const config = check(path, configSchema, raw);
  refuseUnimplemented(path, config);
  const { bool, f32, u32 } = ggufValue;
  const keys = {
    'bert.block_count': u32(config.num_hidden_layers),
    'bert.context_length': u32(config.max_position_embeddings),
    'bert.embedding_length': u32(config.hidden_size),
    'bert.feed_forward_length': u32(config.intermediate_size),
    'bert.attention.head_count': u32(config.num_attention_heads),
    'bert.attention.layer_norm_epsilon': f32(config.layer_norm_eps),
    'bert.attention.causal': bool(false),
    ...(await convertPooling(folder, 'bert')),
    ...(await convertWordPiece(folder, config.vocab_size)),
    'tokenizer.ggml.token_type_count': u32(config.type_vocab_size),
  };
  return {
    family: 'bert',
    // The first checkpoints have other names for a norm's two vectors.
    nameOf: (stored) =>
      stored
        .replace(/^bert\./, '')
        .replace(/gamma$/, 'weight')
        .replace(/beta$/, 'bias'),
    // Heads that only training uses, and a list of the numbers from 0 on.
    leftOut: /^(pooler|cls)\.|^embeddings\.position_ids$/,
    contents: () => ({ keys, maps: tensorMaps(config) }),
  };
}
