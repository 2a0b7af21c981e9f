/** For each family: which safetensors tensor becomes which GGUF tensor, its shape, and what changes on the way. */
import { scoreDivisor } from '../families/gemma3.js';
import type { FamilyName } from '../families/index.js';
import type { GgufValue } from '../gguf/metadata.js';
import { type BlockConfig, blocksOf, plainBlock } from './blocks.js';
import type { Config } from './config.js';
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

/** Qwen3.5 and Gemma 3 store a norm's gain as its distance from 1. */
function norm(config: Config, from: string, to: string, size = config.hidden_size): TensorMap {
  return weight(from, to, [size], ['qwen35', 'gemma3'].includes(config.family) ? { adjust: addOne } : undefined);
}

/** GGUF's llama rotates adjacent pairs, so the two halves of each query and key head are interleaved. */
function interleavedHalves(headSize: number): RowOrder {
  const from = (row: number) => row - (row % headSize) + ((row % headSize) >> 1) + (row & 1) * (headSize / 2);
  return { skip: 0, size: 1, from };
}

const ADJACENT_PAIRS: readonly FamilyName[] = ['llama', 'granite', 'smollm3', 'mistral3'];

/** GGUF has no key for what divides Gemma 3's scores, so a divisor of its own goes into the gain of the queries. */
function queryNorm(config: Config, headSize: number): TensorMap {
  const map = norm(config, 'self_attn.q_norm', 'attn_q_norm', headSize);
  if (config.family !== 'gemma3') return map;
  const sizes = { width: config.hidden_size, heads: config.num_attention_heads, headSize };
  const factor = Math.sqrt(scoreDivisor(config.num_hidden_layers, sizes) / config.query_pre_attn_scalar);
  return { ...map, adjust: (values) => values.set(values.map((value) => (1 + value) * factor)) };
}

function attention(config: Config, { type, headSize, kvHeads, sharesCache }: BlockConfig): TensorMap[] {
  const { family, hidden_size: width } = config;
  const [queries, keys] = [config.num_attention_heads * headSize, kvHeads * headSize];
  const output = weight('self_attn.o_proj', 'attn_output', [queries, width]);
  if (family === 'phi3') return [weight('self_attn.qkv_proj', 'attn_qkv', [width, queries + 2 * keys]), output];
  const rotated = ADJACENT_PAIRS.includes(family) ? { rows: interleavedHalves(headSize) } : undefined;
  // Each of Qwen3.5's query heads is followed by its gate.
  const query = weight('self_attn.q_proj', 'attn_q', [width, family === 'qwen35' ? 2 * queries : queries], rotated);
  if (sharesCache) return [query, output, queryNorm(config, headSize)];
  const valuesAreKeys = family === 'gemma4' && config.attention_k_eq_v && type === 'full_attention';
  const projections = [
    query,
    weight('self_attn.k_proj', 'attn_k', [width, keys], rotated),
    ...(valuesAreKeys ? [] : [weight('self_attn.v_proj', 'attn_v', [width, keys])]),
  ];
  const asBias = (name: string) => name.replace(/weight$/, 'bias');
  const biases = projections.map(({ from, to, shape }) => ({ from: asBias(from), to: asBias(to), shape: [shape[1]] }));
  const norms = [queryNorm(config, headSize), norm(config, 'self_attn.k_norm', 'attn_k_norm', headSize)];
  return [...projections, output, ...(rotated ? [] : family === 'qwen2' ? biases : norms)];
}

function shortConvolution({ hidden_size: width, conv_L_cache: taps }: Config): TensorMap[] {
  return [
    weight('conv.in_proj', 'shortconv.in_proj', [width, 3 * width]),
    weight('conv.conv', 'shortconv.conv', [taps, width]),
    weight('conv.out_proj', 'shortconv.out_proj', [width, width]),
  ];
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

function feedForward({ family, model_type: type, hidden_size: width }: Config, inner: number): TensorMap[] {
  if (type === 'granitemoehybrid') {
    const half = (to: string, index: number): TensorMap => ({
      ...weight('shared_mlp.input_linear', to, [width, inner], { rows: { skip: 0, size: inner, from: () => index } }),
      storedShape: [2 * inner, width],
    });
    return [half('ffn_gate', 0), half('ffn_up', 1), weight('shared_mlp.output_linear', 'ffn_down', [inner, width])];
  }
  const down = weight('mlp.down_proj', 'ffn_down', [inner, width]);
  if (family === 'phi3') return [weight('mlp.gate_up_proj', 'ffn_up', [width, 2 * inner]), down];
  return [weight('mlp.gate_proj', 'ffn_gate', [width, inner]), weight('mlp.up_proj', 'ffn_up', [width, inner]), down];
}

/** Those between and after the two branches. */
function laterNorms(config: Config): TensorMap[] {
  if (!config.family.startsWith('gemma')) {
    return [norm(config, 'post_attention_layernorm', config.family === 'qwen35' ? 'post_attention_norm' : 'ffn_norm')];
  }
  return [
    norm(config, 'post_attention_layernorm', 'post_attention_norm'),
    norm(config, 'pre_feedforward_layernorm', 'ffn_norm'),
    norm(config, 'post_feedforward_layernorm', 'post_ffw_norm'),
  ];
}

/** Gemma 4's third branch, and the scale that follows it. */
function sideBranch(config: Config): TensorMap[] {
  const { hidden_size: width, hidden_size_per_layer_input: size } = config;
  const scale = { from: 'layer_scalar', to: 'layer_output_scale.weight', shape: [1] };
  if (size === 0) return [scale];
  return [
    weight('per_layer_input_gate', 'inp_gate', [width, size]),
    weight('per_layer_projection', 'proj', [size, width]),
    norm(config, 'post_per_layer_input_norm', 'post_norm'),
    scale,
  ];
}

function sideTables(config: Config): TensorMap[] {
  const size = config.hidden_size_per_layer_input;
  const columns = size * config.num_hidden_layers;
  if (size === 0) return [];
  return [
    weight('embed_tokens_per_layer', 'per_layer_token_embd', [columns, config.vocab_size]),
    weight('per_layer_model_projection', 'per_layer_model_proj', [config.hidden_size, columns]),
    norm(config, 'per_layer_projection_norm', 'per_layer_proj_norm', size),
  ];
}

/** The same tensors as Qwen3's, under other names. */
const LFM2_NAMES: Readonly<Record<string, string>> = {
  input_layernorm: 'operator_norm',
  post_attention_layernorm: 'ffn_norm',
  'self_attn.o_proj': 'self_attn.out_proj',
  'self_attn.q_norm': 'self_attn.q_layernorm',
  'self_attn.k_norm': 'self_attn.k_layernorm',
  'mlp.gate_proj': 'feed_forward.w1',
  'mlp.down_proj': 'feed_forward.w2',
  'mlp.up_proj': 'feed_forward.w3',
};

function within(from: string, index: number, maps: TensorMap[]): TensorMap[] {
  return maps.map((map) => ({ ...map, from: `${from}.${map.from}`, to: `blk.${index}.${map.to}` }));
}

const MIXERS = {
  full_attention: attention,
  sliding_attention: attention,
  linear_attention: deltaNet,
  conv: shortConvolution,
};

function block(config: Config, own: BlockConfig): TensorMap[] {
  const maps = [
    norm(config, 'input_layernorm', 'attn_norm'),
    ...MIXERS[own.type](config, own),
    ...laterNorms(config),
    ...feedForward(config, own.feedForward),
    ...(config.family === 'gemma4' ? sideBranch(config) : []),
  ];
  if (config.family !== 'lfm2') return maps;
  return maps.map((map) => ({ ...map, from: map.from.replace(/.+(?=\.weight$)/, (name) => LFM2_NAMES[name] ?? name) }));
}

/** The block that drafts the token after next. GGUF numbers it after the last real one. */
function mtpBlock(config: Config, depth: number): TensorMap[] {
  const index = config.num_hidden_layers + depth;
  return [
    ...within(`mtp.layers.${depth}`, index, block(config, plainBlock(config))),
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
  const blocks = blocksOf(config).map((own, index) => within(`layers.${index}`, index, block(config, own)));
  return [
    weight('embed_tokens', 'token_embd', table),
    ...sideTables(config),
    ...blocks.flat(),
    ...Array.from({ length: mtpBlocks }, (_, depth) => mtpBlock(config, depth)).flat(),
    config.family === 'lfm2' ? norm(config, 'embedding_norm', 'token_embd_norm') : norm(config, 'norm', 'output_norm'),
    ...(config.tie_word_embeddings ? [] : [weight('lm_head', 'output', table)]),
  ];
}
