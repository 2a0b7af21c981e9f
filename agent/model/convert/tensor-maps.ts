/** For each family: which safetensors tensor becomes which GGUF tensor, its shape, and what changes on the way. */
import type { GgufValue } from '../gguf/metadata.js';
import { type Config, usesAttention } from './config.js';
import type { RowOrder, SourceTensor } from './source.js';

export interface TensorMap {
  /** Without the `model.` or `model.language_model.` in front. */
  readonly from: string;
  readonly to: string;
  /** As GGUF has it: [columns, rows]. */
  readonly shape: readonly number[];
  /** As the safetensors have it, where that is not just the reverse. */
  readonly storedShape?: readonly number[];
  readonly rows?: RowOrder;
  readonly adjust?: (values: Float32Array) => void;
}

/** How a folder becomes a GGUF model, as far as its small files say. */
export interface FolderPlan {
  readonly family: string;
  /** A stored tensor's name as the maps have it. */
  nameOf(stored: string): string;
  /** Tensors that are safe to leave out. */
  readonly leftOut?: RegExp;
  /** Two names of one matrix. A folder may store either or both; a `copy` that differs stays a tensor of its own. */
  readonly tied?: { readonly original: string; readonly copy: string };
  /** `has` tells which tensors are stored. `computed` ones are in no file. */
  contents(has: (name: string) => boolean): {
    keys: Readonly<Record<string, GgufValue>>;
    maps: readonly TensorMap[];
    computed?: readonly SourceTensor[];
  };
}

function weight(from: string, to: string, shape: number[], changes?: Pick<TensorMap, 'rows' | 'adjust'>): TensorMap {
  return { from: `${from}.weight`, to: `${to}.weight`, shape, ...changes };
}

function addOne(values: Float32Array): void {
  for (let i = 0; i < values.length; i++) values[i] += 1;
}

/** Qwen3.5 stores a norm's gain as its distance from 1. */
function norm(config: Config, from: string, to: string, size = config.hidden_size): TensorMap {
  return weight(from, to, [size], config.family === 'qwen35' ? { adjust: addOne } : undefined);
}

/** GGUF's llama rotates adjacent pairs, so the two halves of each query and key head are interleaved. */
function interleavedHalves(headSize: number): RowOrder {
  const from = (row: number) => row - (row % headSize) + ((row % headSize) >> 1) + (row & 1) * (headSize / 2);
  return { skip: 0, size: 1, from };
}

function attention(config: Config): TensorMap[] {
  const { family, hidden_size: width, head_dim: headSize } = config;
  const queries = config.num_attention_heads * headSize;
  const keys = config.num_key_value_heads * headSize;
  const output = weight('self_attn.o_proj', 'attn_output', [queries, width]);
  if (family === 'phi3') return [weight('self_attn.qkv_proj', 'attn_qkv', [width, queries + 2 * keys]), output];
  const rotated = family === 'llama' ? { rows: interleavedHalves(headSize) } : undefined;
  const projections = [
    // Each of Qwen3.5's query heads is followed by its gate.
    weight('self_attn.q_proj', 'attn_q', [width, family === 'qwen35' ? 2 * queries : queries], rotated),
    weight('self_attn.k_proj', 'attn_k', [width, keys], rotated),
    weight('self_attn.v_proj', 'attn_v', [width, keys]),
  ];
  const asBias = (name: string) => name.replace(/weight$/, 'bias');
  const biases = projections.map(({ from, to, shape }) => ({ from: asBias(from), to: asBias(to), shape: [shape[1]] }));
  const norms = ['q', 'k'].map((part) => norm(config, `self_attn.${part}_norm`, `attn_${part}_norm`, headSize));
  return [...projections, output, ...(family === 'llama' ? [] : family === 'qwen2' ? biases : norms)];
}

/**
 * transformers keeps the value heads of one key head together; GGUF has value head h read key head h mod keyHeads. So
 * every tensor that is indexed by value head is reordered, by rows or by columns.
 */
function deltaNet(config: Config): TensorMap[] {
  const { hidden_size: width, linear_key_head_dim: size, linear_num_key_heads: keyHeads } = config;
  const heads = config.linear_num_value_heads;
  const from = (head: number) => (head % keyHeads) * (heads / keyHeads) + Math.floor(head / keyHeads);
  const keyRows = 2 * keyHeads * size;
  const channels = keyRows + heads * size;
  const byRows = (skip: number, rowsPerHead: number) => ({ rows: { skip, size: rowsPerHead, from } });
  const byColumns = (perHead: number) => (values: Float32Array) => {
    for (let start = 0; start < values.length; start += heads * perHead) {
      const row = values.slice(start, start + heads * perHead);
      for (let head = 0; head < heads; head++) {
        values.set(row.subarray(from(head) * perHead, (from(head) + 1) * perHead), start + head * perHead);
      }
    }
  };
  const toDecay = (values: Float32Array) => {
    byColumns(1)(values);
    values.set(values.map((logarithm) => -Math.exp(logarithm)));
  };
  return [
    weight('linear_attn.in_proj_qkv', 'attn_qkv', [width, channels], byRows(keyRows, size)),
    weight('linear_attn.in_proj_z', 'attn_gate', [width, heads * size], byRows(0, size)),
    weight('linear_attn.in_proj_a', 'ssm_alpha', [width, heads], byRows(0, 1)),
    weight('linear_attn.in_proj_b', 'ssm_beta', [width, heads], byRows(0, 1)),
    weight('linear_attn.conv1d', 'ssm_conv1d', [config.linear_conv_kernel_dim, channels], byRows(keyRows, size)),
    { from: 'linear_attn.A_log', to: 'ssm_a', shape: [heads], adjust: toDecay },
    { from: 'linear_attn.dt_bias', to: 'ssm_dt.bias', shape: [heads], adjust: byColumns(1) },
    weight('linear_attn.norm', 'ssm_norm', [size]),
    weight('linear_attn.out_proj', 'ssm_out', [heads * size, width], { adjust: byColumns(size) }),
  ];
}

function feedForward({ family, hidden_size: width, intermediate_size: inner }: Config): TensorMap[] {
  const down = weight('mlp.down_proj', 'ffn_down', [inner, width]);
  if (family === 'phi3') return [weight('mlp.gate_up_proj', 'ffn_up', [width, 2 * inner]), down];
  return [weight('mlp.gate_proj', 'ffn_gate', [width, inner]), weight('mlp.up_proj', 'ffn_up', [width, inner]), down];
}

function within(from: string, index: number, maps: TensorMap[]): TensorMap[] {
  return maps.map((map) => ({ ...map, from: `${from}.${map.from}`, to: `blk.${index}.${map.to}` }));
}

function block(config: Config, mixer: TensorMap[]): TensorMap[] {
  return [
    norm(config, 'input_layernorm', 'attn_norm'),
    ...mixer,
    norm(config, 'post_attention_layernorm', config.family === 'qwen35' ? 'post_attention_norm' : 'ffn_norm'),
    ...feedForward(config),
  ];
}

/** The block that drafts the token after next. GGUF numbers it after the last real one. */
function mtpBlock(config: Config, depth: number): TensorMap[] {
  const index = config.num_hidden_layers + depth;
  return [
    ...within(`mtp.layers.${depth}`, index, block(config, attention(config))),
    ...within('mtp', index, [
      weight('fc', 'nextn.eh_proj', [2 * config.hidden_size, config.hidden_size]),
      norm(config, 'pre_fc_norm_embedding', 'nextn.enorm'),
      norm(config, 'pre_fc_norm_hidden', 'nextn.hnorm'),
      norm(config, 'norm', 'nextn.shared_head_norm'),
    ]),
  ];
}

export function tensorMaps(config: Config, mtpBlocks: number): TensorMap[] {
  const table = [config.hidden_size, config.vocab_size];
  const blocks = Array.from({ length: config.num_hidden_layers }, (_, index) =>
    within(
      `layers.${index}`,
      index,
      block(config, usesAttention(config, index) ? attention(config) : deltaNet(config)),
    ),
  );
  return [
    weight('embed_tokens', 'token_embd', table),
    ...blocks.flat(),
    ...Array.from({ length: mtpBlocks }, (_, depth) => mtpBlock(config, depth)).flat(),
    norm(config, 'norm', 'output_norm'),
    ...(config.tie_word_embeddings ? [] : [weight('lm_head', 'output', table)]),
  ];
}
