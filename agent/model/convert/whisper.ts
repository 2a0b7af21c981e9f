/** What Whisper becomes in GGUF, from either of its sources: its keys, and its tensors under their three names. */
import { setImmediate as nextTurn } from 'node:timers/promises';
import { type GgufValue, ggufValue } from '../gguf/metadata.js';
import { TOKEN_TYPE } from '../tokenizer/vocabulary.js';
import { AUDIO_ROWS, SIZE_KEYS, TAPS, type WhisperSizes } from '../whisper/layers.js';
import { VOCABULARY_SIZES, type WhisperTokens, whisperTokens } from '../whisper/tokens.js';
import { unsupported } from './config.js';

export interface WhisperTensor {
  readonly gguf: string;
  readonly transformers: string;
  readonly openai: string;
  /** The contiguous dimension first. A convolution's channels and taps are one. */
  readonly shape: number[];
}

type Names = readonly [gguf: string, transformers: string, openai: string];

/** As both sources state them. */
export interface StatedSizes extends WhisperSizes {
  readonly audioRows: number;
  readonly decoderHeads: number;
}

export function checkSizes(path: string, sizes: StatedSizes): WhisperTokens {
  if (sizes.audioRows !== AUDIO_ROWS) throw unsupported(path, `a Whisper that hears ${sizes.audioRows / 50} s at once`);
  if (sizes.decoderHeads !== sizes.heads) throw unsupported(path, 'a Whisper whose two halves differ in heads');
  const tokens = whisperTokens(sizes.vocabSize);
  if (tokens) return tokens;
  throw unsupported(path, `a Whisper with ${sizes.vocabSize} tokens, not ${VOCABULARY_SIZES.join(' or ')},`);
}

export function whisperTensors(sizes: WhisperSizes): WhisperTensor[] {
  const { width, feedForward } = sizes;
  const list: WhisperTensor[] = [];
  const within = (outer: Names, ...inner: Names): Names => [0, 1, 2].map((at) => outer[at] + inner[at]) as never;
  const add = ([gguf, transformers, openai]: Names, ...shape: number[]) =>
    list.push({ gguf, transformers, openai, shape });
  const weighted = (names: Names, ...shape: number[]) => {
    add(within(names, '.weight', '.weight', '.weight'), ...shape);
    if (!names[0].endsWith('_k')) add(within(names, '.bias', '.bias', '.bias'), shape[shape.length - 1]);
  };
  const attention = (names: Names) => {
    weighted(within(names, '_norm', '_layer_norm', '_ln'), width);
    weighted(within(names, '_q', '.q_proj', '.query'), width, width);
    weighted(within(names, '_k', '.k_proj', '.key'), width, width);
    weighted(within(names, '_v', '.v_proj', '.value'), width, width);
    weighted(within(names, '_output', '.out_proj', '.out'), width, width);
  };
  const half = (names: Names, blocks: number, positions: number, lastNorm: string) => {
    add(within(names, 'position_embd.weight', 'embed_positions.weight', 'positional_embedding'), width, positions);
    for (let index = 0; index < blocks; index++) {
      const block = within(names, `blk.${index}.`, `layers.${index}.`, `blocks.${index}.`);
      attention(within(block, 'attn', 'self_attn', 'attn'));
      if (names[0] === 'dec.') attention(within(block, 'cross_attn', 'encoder_attn', 'cross_attn'));
      weighted(within(block, 'ffn_norm', 'final_layer_norm', 'mlp_ln'), width);
      weighted(within(block, 'ffn_up', 'fc1', 'mlp.0'), width, feedForward);
      weighted(within(block, 'ffn_down', 'fc2', 'mlp.2'), feedForward, width);
    }
    weighted(within(names, 'output_norm', 'layer_norm', lastNorm), width);
  };
  weighted(['enc.conv1d', 'encoder.conv1', 'encoder.conv1'], TAPS * sizes.bands, width);
  weighted(['enc.downsample', 'encoder.conv2', 'encoder.conv2'], TAPS * width, width);
  half(['enc.', 'encoder.', 'encoder.'], sizes.encoderBlocks, AUDIO_ROWS, 'ln_post');
  add(['token_embd.weight', 'decoder.embed_tokens.weight', 'decoder.token_embedding.weight'], width, sizes.vocabSize);
  half(['dec.', 'decoder.', 'decoder.'], sizes.decoderBlocks, sizes.context, 'ln');
  return list;
}

/** Whisper's tokenizer joins the pair that makes the lowest id, so every way to make a token is a merge, in that order. */
async function mergesOf(text: readonly string[]): Promise<string[]> {
  const known = new Set(text);
  const merges: string[] = [];
  for (const [id, token] of text.entries()) {
    // The agent may be serving.
    if (id % 4096 === 0) await nextTurn();
    for (let cut = 1; cut < token.length; cut++) {
      const [left, right] = [token.slice(0, cut), token.slice(cut)];
      if (known.has(left) && known.has(right)) merges.push(`${left} ${right}`);
    }
  }
  return merges;
}

/** `text` has the text tokens, a character for each byte as GPT-2 spells them. */
export async function whisperKeys(
  sizes: WhisperSizes,
  tokens: WhisperTokens,
  text: readonly string[],
): Promise<Record<string, GgufValue>> {
  const { array, bool, string, strings, u32 } = ggufValue;
  const types = new Int32Array(sizes.vocabSize).fill(TOKEN_TYPE.normal).fill(TOKEN_TYPE.control, tokens.end);
  const ofSizes = Object.entries(SIZE_KEYS).map(([size, key]) => [`whisper.${key}`, u32(sizes[size as never])]);
  return {
    'general.architecture': string('whisper'),
    'general.type': string('model'),
    ...Object.fromEntries(ofSizes),
    'tokenizer.ggml.model': string('gpt2'),
    'tokenizer.ggml.pre': string('gpt-2'),
    'tokenizer.ggml.tokens': strings([...text, ...tokens.spellings]),
    'tokenizer.ggml.token_type': array('i32', types),
    'tokenizer.ggml.merges': strings(await mergesOf(text)),
    'tokenizer.ggml.add_bos_token': bool(false),
    'tokenizer.ggml.eos_token_id': u32(tokens.end),
  };
}
