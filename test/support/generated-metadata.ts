// A generated model's metadata: its family's keys, and a small byte-level BPE tokenizer with a ChatML template.
import { type GgufValue, ggufValue } from '../../agent/model/gguf/metadata.js';
import { blockShape, type ModelShape } from './model-shapes.js';

const { u32, f32, string, strings, array, bool } = ggufValue;

/** Tokens 0 to 255 are the bytes, these follow, and the rest are lower-case words. */
export const CONTROL_TOKENS = { '<|endoftext|>': 256, '<|im_start|>': 257, '<|im_end|>': 258 } as const;

const CHAT_TEMPLATE =
  "{% for message in messages %}{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}" +
  "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}";

const NORMAL = 1;
const CONTROL = 3;

export function tokenizerMetadata(vocabSize: number): Record<string, GgufValue> {
  // GPT-2 spells each byte that is not printable as a character from U+0100 on.
  let spare = 256;
  const isPrintable = (byte: number) => (byte > 32 && byte < 127) || (byte > 160 && byte !== 173);
  const tokens = Array.from({ length: 256 }, (_, byte) => String.fromCharCode(isPrintable(byte) ? byte : spare++));
  tokens.push(...Object.keys(CONTROL_TOKENS));

  const letters = [...'etaoinshrdlcumwfgypbvkjxqz'];
  const stems = [tokens[32], ...letters];
  const merges: string[] = [];
  while (tokens.length < vocabSize) {
    const [stem, letter] = [stems[Math.floor(merges.length / 26)], letters[merges.length % 26]];
    merges.push(`${stem} ${letter}`);
    tokens.push(stem + letter);
    stems.push(stem + letter);
  }
  const types = new Int32Array(vocabSize).fill(NORMAL);
  for (const id of Object.values(CONTROL_TOKENS)) types[id] = CONTROL;
  return {
    'tokenizer.ggml.model': string('gpt2'),
    'tokenizer.ggml.pre': string('gpt-2'),
    'tokenizer.ggml.tokens': strings(tokens),
    'tokenizer.ggml.token_type': array('i32', types),
    'tokenizer.ggml.merges': strings(merges),
    'tokenizer.ggml.bos_token_id': u32(CONTROL_TOKENS['<|endoftext|>']),
    'tokenizer.ggml.eos_token_id': u32(CONTROL_TOKENS['<|im_end|>']),
    'tokenizer.ggml.add_bos_token': bool(false),
    'tokenizer.chat_template': string(CHAT_TEMPLATE),
  };
}

function scalingKeys({ ropeScaling, trainedContext, originalContext = trainedContext / 4 }: ModelShape) {
  const factor = trainedContext / originalContext;
  const original = { 'rope.scaling.original_context_length': u32(originalContext) };
  const stretched = { 'rope.scaling.type': string(ropeScaling ?? ''), 'rope.scaling.factor': f32(factor) };
  if (ropeScaling === 'linear') return stretched;
  if (ropeScaling === 'yarn') return { ...stretched, ...original };
  if (ropeScaling !== 'longrope') return {};
  return { ...original, 'rope.scaling.attn_factor': f32(Math.sqrt(1 + Math.log(factor) / Math.log(originalContext))) };
}

function deltaKeys({ family, delta, headSize, rotated = headSize, mtp }: ModelShape) {
  if (family !== 'qwen35' || !delta) return {};
  const sections = [0, 1, 2].map((axis) => Math.ceil((rotated / 2 - axis) / 3));
  return {
    'rope.dimension_sections': array('i32', [...sections, 0]),
    'ssm.conv_kernel': u32(4),
    'ssm.state_size': u32(delta.headSize),
    'ssm.group_count': u32(delta.keyHeads),
    'ssm.time_step_rank': u32(delta.valueHeads),
    'ssm.inner_size': u32(delta.valueHeads * delta.headSize),
    full_attention_interval: u32(delta.interval),
    ...(mtp && { nextn_predict_layers: u32(1) }),
  };
}

/** The keys that published files of each family have, in their types. */
function ownKeys(shape: ModelShape): Record<string, GgufValue> {
  const { family, window, sharing = 0, sideWidth = 0, headSize } = shape;
  const blocks = Array.from({ length: shape.blocks }, (_, index) => blockShape(shape, index));
  const each = (size: 'kvHeads' | 'feedForward') =>
    array(
      'i32',
      blocks.map((block) => block[size]),
    );
  const windows = window && { 'attention.sliding_window': u32(window.size), 'rope.freq_base_swa': f32(10_000) };
  switch (family) {
    case 'gemma3':
      return {
        ...windows,
        ...(window?.interval !== 6 && { 'attention.sliding_window_pattern': u32(window?.interval ?? 1) }),
      };
    case 'gemma4':
      return {
        ...windows,
        feed_forward_length: each('feedForward'),
        final_logit_softcapping: f32(30),
        embedding_length_per_layer_input: u32(sideWidth),
        'attention.shared_kv_layers': u32(sharing),
        'attention.sliding_window_pattern': array(
          'bool',
          blocks.map(({ slides }) => Number(slides)),
        ),
        'attention.key_length_swa': u32(window?.headSize ?? headSize),
        'attention.value_length_swa': u32(window?.headSize ?? headSize),
        'rope.dimension_count_swa': u32(window?.headSize ?? headSize),
      };
    case 'granite':
      return {
        'attention.head_count_kv': each('kvHeads'),
        'attention.scale': f32(0.12),
        embedding_scale: f32(0.6),
        residual_scale: f32(0.4),
        logit_scale: f32(1.25),
        expert_count: u32(0),
        expert_used_count: u32(0),
        expert_shared_feed_forward_length: u32(shape.feedForward),
        'rope.scaling.finetuned': bool(true),
        ...Object.fromEntries(
          ['conv_kernel', 'state_size', 'group_count', 'inner_size', 'time_step_rank'].map((key) => [
            `ssm.${key}`,
            u32(4),
          ]),
        ),
      };
    case 'lfm2':
      return { 'attention.head_count_kv': each('kvHeads'), 'shortconv.l_cache': u32(3) };
    case 'mistral3':
      return {
        'attention.temperature_scale': f32(0.3),
        'rope.scaling.yarn_beta_fast': f32(32),
        'rope.scaling.yarn_beta_slow': f32(1),
        'rope.scaling.yarn_log_multiplier': f32(1),
      };
    default:
      return {};
  }
}

export function familyMetadata(shape: ModelShape): Record<string, GgufValue> {
  const keys = {
    block_count: u32(shape.blocks + (shape.mtp ? 1 : 0)),
    context_length: u32(shape.trainedContext),
    embedding_length: u32(shape.width),
    feed_forward_length: u32(shape.feedForward),
    'attention.head_count': u32(shape.heads),
    'attention.head_count_kv': u32(shape.kvHeads),
    'attention.key_length': u32(shape.headSize),
    'attention.value_length': u32(shape.headSize),
    'attention.layer_norm_rms_epsilon': f32(1e-6),
    'rope.dimension_count': u32(shape.rotated ?? shape.headSize),
    'rope.freq_base': f32(shape.ropeBase),
    ...(shape.family === 'phi3' && { 'attention.sliding_window': u32(262_144) }),
    ...scalingKeys(shape),
    ...deltaKeys(shape),
    ...ownKeys(shape),
  };
  return Object.fromEntries(Object.entries(keys).map(([key, value]) => [`${shape.family}.${key}`, value]));
}
