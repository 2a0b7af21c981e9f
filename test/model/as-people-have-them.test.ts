// Model files as fine-tunes and other tools leave them.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { CpuBackend } from '../../agent/backend/cpu/cpu-backend.js';
import { convertModel } from '../../agent/model/convert/convert.js';
import { ggufValue } from '../../agent/model/gguf/metadata.js';
import { readGgufMetadata } from '../../agent/model/gguf/reader.js';
import { writeGguf } from '../../agent/model/gguf/writer.js';
import { openModel } from '../../agent/model/model.js';
import { resolveModel } from '../../agent/model/resolve.js';
import { loadTokenizer } from '../../agent/model/tokenizer/tokenizer.js';
import { modelLogits, randomTokens } from '../support/agreement.js';
import { checkpointTensors, tokenizerJson, writeCheckpoint, writeFiles } from '../support/checkpoints.js';
import { scratchFolder } from '../support/cli.js';
import { generateModel, modelContents } from '../support/generated-model.js';
import { startHub } from '../support/mock-hub.js';

const { array, bool, f32, string, strings, u32 } = ggufValue;
const newFile = () => join(scratchFolder(), 'out.gguf');
const logitsOf = async (path) => modelLogits(new CpuBackend(), await openModel(path), randomTokens(12, 256));

async function convert(name, changes?) {
  const out = newFile();
  await convertModel(writeCheckpoint(scratchFolder(), name, changes), out, 'F32', { name: 'test' });
  return out;
}

async function rewritten(spec, change) {
  const { metadata, tensors } = modelContents(spec);
  const [contents, path] = [{ metadata: new Map(metadata), tensors: [...tensors] }, newFile()];
  change(contents);
  await writeGguf(path, contents);
  return path;
}

describe('a folder whose config.json ties the head', () => {
  const { 'model.embed_tokens.weight': table, ...rest } = checkpointTensors('llama');
  const head = { ...table, values: table.values.toReversed() };
  const bytesOf = async (tensors, config = {}) => readFileSync(await convert('llama', { tensors, config }));

  it('keeps a stored head that differs', async () => {
    const tensors = { ...rest, 'model.embed_tokens.weight': table, 'lm_head.weight': head };
    expect((await bytesOf(tensors)).equals(await bytesOf(tensors, { tie_word_embeddings: false }))).toBe(true);
  });

  it.each([
    ['both names', { 'model.embed_tokens.weight': table, 'lm_head.weight': table }],
    ["the head's name", { 'lm_head.weight': table }],
  ])('gives one matrix if it is stored under %s', async (_, tied) => {
    expect((await bytesOf({ ...rest, ...tied })).equals(await bytesOf(undefined))).toBe(true);
  });
});

it('ends an answer at each id of eos_token_id', async () => {
  const path = await convert('llama', {
    files: { 'generation_config.json': { eos_token_id: [258, 260, 261, 262, 263] } },
  });
  const tokenizer = loadTokenizer(await readGgufMetadata(path));
  expect([258, 259, 260, 261, 262, 263].filter((id) => tokenizer.endsTurn(id))).toEqual([258, 260, 261, 262, 263]);
});

describe("a token beyond the embedding's rows", () => {
  const files = (settings) => {
    const json = tokenizerJson();
    json.added_tokens.push({ id: 272, content: '[PAD]', special: true });
    return { 'tokenizer.json': json, 'tokenizer_config.json': { eos_token: '<|im_end|>', ...settings } };
  };

  it('is left out of a converted folder, unless the model needs it', async () => {
    const { gguf, vocabSize } = await openModel(await convert('llama', { files: files({ pad_token: '[PAD]' }) }));
    expect(loadTokenizer(gguf.metadata, vocabSize).encode('[PAD]')).toHaveLength(5);
    for (const settings of [{ eos_token: '[PAD]' }, { chat_template: '[PAD]{{ messages[0].content }}' }]) {
      await expect(convert('llama', { files: files(settings) })).rejects.toThrow(/"\[PAD\]".*resize_token_embeddings/);
    }
  });

  it('is plain text in a GGUF', async () => {
    const path = await rewritten({ family: 'llama', blocks: 1 }, ({ metadata }) => {
      const { 'tokenizer.ggml.tokens': tokens, 'tokenizer.ggml.token_type': types } = Object.fromEntries(metadata);
      metadata.set('tokenizer.ggml.tokens', strings([...tokens.value, '[PAD]']));
      metadata.set('tokenizer.ggml.token_type', array('i32', [...types.value, 4]));
    });
    const { gguf, vocabSize } = await openModel(path);
    const tokenizer = loadTokenizer(gguf.metadata, vocabSize);
    expect(Math.max(...tokenizer.encode('[PAD]'))).toBeLessThan(vocabSize);
    expect(tokenizer.decode(tokenizer.encode('[PAD]'))).toBe('[PAD]');
  });
});

describe('a LoRA adapter', () => {
  const adapter = { 'adapter_config.json': Buffer.from('{}'), 'adapter_model.safetensors': Buffer.from('x') };

  it('is named, with how to merge it, in a folder and on the hub', async () => {
    const remedy = /holds a LoRA adapter.*merge_and_unload/;
    await expect(convertModel(writeFiles(scratchFolder(), adapter), newFile(), 'F32')).rejects.toThrow(remedy);
    const { env } = await startHub({ ...adapter, 'config.json': Buffer.from('{}') });
    await expect(resolveModel('hf:o/r', { folder: scratchFolder(), env })).rejects.toThrow(remedy);
  });

  it('is not passed over beside its base model', async () => {
    await expect(convert('llama', { files: adapter })).rejects.toThrow(/both a model and a LoRA adapter/);
  });
});

it('refuses rotated weights by name', async () => {
  const path = await generateModel({ family: 'qwen3', blocks: 1, metadata: { 'prism.hadamard.version': u32(1) } });
  await expect(openModel(path)).rejects.toThrow(/Hadamard rotation \("prism.hadamard.version"\)/);
});

describe("Ollama's form", () => {
  const spec = { family: 'qwen35', type: 'Q8_0' };
  const asOllama = (more = {}) =>
    rewritten(spec, ({ metadata, tensors }) => {
      const heads = metadata.get('qwen35.attention.head_count_kv').value;
      const blocks = Array.from({ length: metadata.get('qwen35.block_count').value }, (_, index) => index);
      const has = (name) => tensors.some((tensor) => tensor.name === name);
      const keys = {
        'attention.head_count_kv': array(
          'u32',
          blocks.map((index) => (has(`blk.${index}.attn_k.weight`) ? heads : 0)),
        ),
        mrope_sections: array('i32', [3, 3, 2]),
        'rope.mrope_section': array('i32', [3, 3, 2]),
        'rope.mrope_interleaved': bool(true),
        'ssm.v_head_reordered': bool(true),
        image_token_id: u32(5),
        vision_start_token_id: u32(6),
        'vision.block_count': u32(1),
        ...more,
      };
      for (const [key, value] of Object.entries(keys)) metadata.set(`qwen35.${key}`, value);
      for (const [at, tensor] of tensors.entries())
        tensors[at] = { ...tensor, name: tensor.name.replace('ssm_dt.bias', 'ssm_dt') };
      tensors.push({ ...tensors[0], name: 'v.blk.0.attn_q.weight' }, { ...tensors[0], name: 'mtp.fc.weight' });
    });

  it('of Qwen3.5 gives the same logits, and says what it runs without', async () => {
    const path = await asOllama();
    expect(await logitsOf(path)).toEqual(await logitsOf(await generateModel(spec)));
    expect((await openModel(path)).warnings.join('\n')).toMatch(/without the image or audio encoder.*\n.*MTP block/);
  });

  it('is refused where its value heads are in another order', async () => {
    await expect(openModel(await asOllama({ 'ssm.v_head_reordered': bool(false) }))).rejects.toThrow(
      'v_head_reordered',
    );
  });
});

describe("Ollama's form gives the same logits", () => {
  /** `undefined` takes a key away. */
  const withKeys = (spec, keys, rename = (name) => name) =>
    rewritten(spec, ({ metadata, tensors }) => {
      for (const [key, value] of Object.entries(keys)) {
        if (value) metadata.set(`${spec.family}.${key}`, value);
        else metadata.delete(`${spec.family}.${key}`);
      }
      for (const [at, tensor] of tensors.entries()) tensors[at] = { ...tensor, name: rename(tensor.name) };
    });
  const without = (...keys) => Object.fromEntries(keys.map((key) => [key, undefined]));
  const scaling = (keys) =>
    Object.fromEntries(Object.entries(keys).map(([key, value]) => [`rope.scaling.${key}`, value]));
  const noYarn = {
    ...scaling(without('yarn_beta_fast', 'yarn_beta_slow', 'yarn_log_multiplier')),
    ...without('attention.temperature_scale'),
  };
  const tower = { 'vision.block_count': u32(1), 'mm.tokens_per_image': u32(256) };
  const long = { context_length: u32(131_072) };
  const gemma = {
    'attention.layer_norm_rms_epsilon': f32(1e-6),
    ...scaling({ type: string('linear'), factor: f32(8) }),
  };

  // biome-ignore format: a table
  it.each([
    ['Ministral', 'mistral3', {}, {
      ...noYarn, ...tower, image_token_index: u32(10), spatial_merge_size: u32(2), 'rope.scaling_beta': f32(0.3),
      ...scaling({ beta_fast: f32(32), beta_slow: f32(1), mscale: f32(1), mscale_all_dim: f32(1) }),
    }],
    ['Mistral Small', 'mistral3', { ...noYarn, ...scaling(without('type', 'factor')) }, {
      ...noYarn, ...scaling({ type: string(''), factor: f32(0), beta_fast: f32(0), beta_slow: f32(0) }),
    }],
    ['Gemma 3 1B', 'gemma3', {}, {
      ...without('rope.freq_base', 'rope.freq_base_swa'), 'rope.global.freq_base': f32(1e6), 'rope.local.freq_base': f32(1e4),
    }],
    ['Gemma 3 4B', 'gemma3', gemma, { ...tower, ...without('attention.layer_norm_rms_epsilon', 'rope.freq_base', 'rope.freq_base_swa') }],
    ['Gemma 3 4B without its tower', 'gemma3', { ...gemma, ...long }, {
      ...long, 'attention.layer_norm_rms_epsilon': f32(1e-6), ...without('rope.freq_base_swa'), 'rope.local.freq_base': f32(1e4),
    }],
  ])('in %s', async (_, family, usual, theirs) => {
    const [expected, path] = [await withKeys({ family }, usual), await withKeys({ family }, theirs)];
    expect(await logitsOf(path)).toEqual(await logitsOf(expected));
  });

  it('in LFM2', async () => {
    const spec = { family: 'lfm2' };
    const rename = (name) => name.replace('token_embd_norm', 'output_norm');
    const path = await withKeys(spec, { feed_forward_length: u32(12_288) }, rename);
    expect(await logitsOf(path)).toEqual(await logitsOf(await generateModel(spec)));
  });
});

it("takes MLX's Qwen3.5, whose gains have their 1 added already", async () => {
  const usual = Object.entries(checkpointTensors('qwen35')).filter(([name]) => !name.startsWith('mtp.'));
  const asMlx = usual.map(([name, { shape, values }]) => [
    `language_model.${name}`,
    {
      shape: name.includes('conv1d') ? [shape[0], shape[2], 1] : shape,
      values: /(layernorm|[qk]_norm|model\.norm)\./.test(name) ? values.map((value) => value + 1) : values,
    },
  ]);
  const bytesOf = async (entries) => readFileSync(await convert('qwen35', { tensors: Object.fromEntries(entries) }));
  expect((await bytesOf(asMlx)).equals(await bytesOf(usual))).toBe(true);
});

it.each(['model.vision_model.post_layernorm.weight', 'model.visual.merger.norm.weight', 'vision_tower.ln_pre.weight'])(
  'says that it left out a tower which it cannot convert, as of %s',
  async (name) => {
    const tensors = { ...checkpointTensors('llama'), [name]: { shape: [2], values: new Float32Array(2) } };
    const folder = writeCheckpoint(scratchFolder(), 'llama', { tensors });
    expect(await convertModel(folder, newFile(), 'F32')).toMatchObject({ leftOut: ['the vision tower'] });
  },
);
