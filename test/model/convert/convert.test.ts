import { existsSync, readdirSync, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it } from 'vitest';
import { convertModel } from '../../../agent/model/convert/convert.js';
import { readGguf, readTensorBytes } from '../../../agent/model/gguf/reader.js';
import { openModel } from '../../../agent/model/model.js';
import type { WeightType } from '../../../agent/model/weight-types.js';
import {
  type CheckpointChanges,
  type CheckpointName,
  checkpointFiles,
  checkpointTensors,
  writeCheckpoint,
} from '../../support/checkpoints.js';
import { scratchFolder } from '../../support/cli.js';

async function convert(name: CheckpointName, changes?: CheckpointChanges, quant: WeightType = 'F32'): Promise<string> {
  const out = join(scratchFolder(), 'out.gguf');
  await convertModel(writeCheckpoint(scratchFolder(), name, changes), out, quant, { name: 'test' });
  return out;
}

const isSameFile = (a: string, b: string) => readFileSync(a).equals(readFileSync(b));
const configOf = (name: CheckpointName) => JSON.parse(checkpointFiles(name)['config.json'].toString());
const vector = (...values: number[]) => ({ shape: [values.length], values: Float32Array.from(values) });

it('makes the same file from shards, and from a config with a byte order mark and CRLF', async () => {
  const config = `\ufeff${JSON.stringify(configOf('qwen3'), null, 2).replaceAll('\n', '\r\n')}`;
  expect(
    isSameFile(await convert('qwen3', { shards: 3, files: { 'config.json': config } }), await convert('qwen3')),
  ).toBe(true);
});

it("lets DeepSeek's attn_factor cancel YaRN's magnitude", async () => {
  const scaling = {
    rope_type: 'yarn',
    factor: 4,
    original_max_position_embeddings: 64,
    attn_factor: 0.8782488562869419,
  };
  const { layers } = await openModel(await convert('qwen3', { config: { rope_scaling: scaling } }));
  expect(layers[1].ops.find((op) => op.op === 'rope')?.magnitude).toBeCloseTo(1, 6);
});

it('takes the language model out of a Qwen3.5 whose fine-tune dropped the vision tower', async () => {
  const entries = Object.entries(checkpointTensors('qwen35')).map(([key, tensor]) => [
    key.replace(/^model\./, 'model.language_model.'),
    tensor,
  ]);
  const tensors = Object.fromEntries(entries);
  const files = {
    'config.json': {
      model_type: 'qwen3_5',
      text_config: configOf('qwen35'),
      vision_config: { hidden_act: 'gelu_pytorch_tanh' },
    },
  };
  expect(isSameFile(await convert('qwen35', { tensors, files }), await convert('qwen35'))).toBe(true);
});

it('keeps the MTP block, with 1 added to its norms, and does without one that was dropped', async () => {
  const all = checkpointTensors('qwen35');
  const { gguf, mtp, layers } = await openModel(await convert('qwen35'));
  expect([layers.length, mtp !== undefined]).toEqual([6, true]);
  for (const [ours, theirs] of [
    ['enorm', 'pre_fc_norm_embedding'],
    ['hnorm', 'pre_fc_norm_hidden'],
    ['shared_head_norm', 'norm'],
  ]) {
    const bytes = await readTensorBytes(gguf.tensors.get(`blk.4.nextn.${ours}.weight`) as never);
    expect(new Float32Array(bytes.buffer)).toEqual(all[`mtp.${theirs}.weight`].values.map((value) => value + 1));
  }
  const tensors = Object.fromEntries(Object.entries(all).filter(([key]) => !key.startsWith('mtp.')));
  expect((await openModel(await convert('qwen35', { tensors }))).mtp).toBeUndefined();
});

it.each([
  ['gemma3', 'language_model.model.', ['vision_tower', 'multi_modal_projector'], ['the vision tower']],
  [
    'gemma4',
    'model.language_model.',
    ['model.embed_vision', 'model.audio_tower'],
    ['the vision tower', 'the audio tower'],
  ],
  ['lfm2', 'model.language_model.', ['model.vision_tower'], ['the vision tower']],
  ['mistral3', 'language_model.model.', ['vision_tower'], ['the vision tower']],
] as const)(
  'takes the text part of a multimodal %s, and says what it left out',
  async (name, prefix, towers, leftOut) => {
    const entries = Object.entries(checkpointTensors(name)).map(([key, tensor]) => [
      key.replace(/^model\./, prefix).replace(/^lm_head/, 'language_model.$&'),
      tensor,
    ]);
    const tensors = Object.fromEntries([...entries, ...towers.map((tower) => [`${tower}.proj.weight`, vector(1)])]);
    const files = { 'config.json': { model_type: `${name}_vl`, text_config: configOf(name), vision_config: {} } };
    const out = join(scratchFolder(), 'out.gguf');
    const result = await convertModel(writeCheckpoint(scratchFolder(), name, { tensors, files }), out, 'F32', {
      name: 'test',
    });
    expect([result.leftOut, isSameFile(out, await convert(name))]).toEqual([leftOut, true]);
  },
);

it('reads the configs of Gemma as transformers 5 saves them', async () => {
  const layerTypes = Array.from({ length: 7 }, (_, index) => (index === 5 ? 'full_attention' : 'sliding_attention'));
  const full_attention = { rope_type: 'linear', factor: 8, rope_theta: 1000 };
  const rope_parameters = { full_attention, sliding_attention: { rope_type: 'default', rope_theta: 100 } };
  const older = { rope_theta: null, rope_local_base_freq: null, rope_scaling: null };
  const gemma3 = await convert('gemma3', { config: { ...older, rope_parameters, layer_types: layerTypes } });
  const per_layer_config = { 1: { head_dim: 64, num_key_value_heads: 1 } };
  const config = { global_head_dim: null, num_global_key_value_heads: null, per_layer_config };
  expect(isSameFile(gemma3, await convert('gemma3'))).toBe(true);
  expect(isSameFile(await convert('gemma4-31b', { config }), await convert('gemma4-31b'))).toBe(true);
});

it.each([
  ['granite4', { layer_types: ['mamba', 'attention'] }, /Mamba layers.*granite-4.0-micro/],
  ['granite4', { num_local_experts: 64 }, /num_local_experts/],
  ['gemma3', { use_bidirectional_attention: true }, /use_bidirectional_attention/],
  ['gemma3', { attn_logit_softcapping: 50 }, /attn_logit_softcapping/],
  ['gemma4', { enable_moe_block: true }, /enable_moe_block/],
  ['lfm2', { conv_bias: true }, /conv_bias/],
  ['smollm3', { no_rope_layers: [1, 0, 1, 0, 1] }, /leaving RoPE out/],
] as const)('refuses a %s with %j', async (name, config, message) => {
  await expect(convert(name, { config })).rejects.toThrow(message);
});

it('limits the context to a sliding window', async () => {
  expect((await openModel(await convert('mistral'))).trainedContext).toBe(128);
});

it('keeps norms in F32 and the head in 8 bits, and falls back where rows do not fit', async () => {
  const { tensors } = await readGguf(await convert('qwen35', {}, 'Q4_K'));
  const names = ['blk.0.ssm_conv1d', 'blk.0.attn_norm', 'blk.0.ffn_up', 'output'];
  expect(names.map((name) => tensors.get(`${name}.weight`)?.type)).toEqual(['F32', 'F32', 'Q5_0', 'Q8_0']);
});

it('requantizes a GGUF to what its safetensors give, and never over itself', async () => {
  const [exact, out] = [await convert('phi3-long'), join(scratchFolder(), 'new/out.gguf')];
  expect((await convertModel(exact, out, 'Q4_1')).bytes).toBe(statSync(out).size);
  expect(isSameFile(out, await convert('phi3-long', {}, 'Q4_1'))).toBe(true);
  await expect(convertModel(exact, '', 'Q4_0')).rejects.toThrow(/not a regular file/);
  await expect(convertModel(exact, exact, 'Q4_0')).rejects.toThrow(/could replace the source/);
});

const llama = checkpointTensors('llama');
const withNorm = (value: number) => ({ ...llama, 'model.norm.weight': vector(...Array(64).fill(value)) });

it.each<[CheckpointChanges, RegExp]>([
  [{ config: { hidden_act: 'gelu' } }, /hidden_act = "gelu" is not implemented/],
  [{ config: { mlp_bias: true } }, /mlp_bias/],
  [{ config: { attention_bias: true } }, /attention_bias/],
  [{ config: { final_logit_softcapping: 30 } }, /final_logit_softcapping/],
  [{ config: { quantization_config: { bits: 4 } } }, /quantized safetensors/],
  [{ config: { layer_types: ['full_attention', 'sliding_attention'] } }, /sliding_attention/],
  [{ config: { partial_rotary_factor: 0.5 } }, /partial_rotary_factor/],
  [{ config: { rope_scaling: { type: 'dynamic', factor: 2 } } }, /"dynamic"/],
  [{ config: { rope_scaling: { type: 'yarn', factor: 2, alpha: 0.7 } } }, /"alpha"/],
  [{ config: { rope_scaling: { type: 'linear', factor: 2, attn_factor: 0.9 } } }, /"attn_factor" outside YaRN/],
  [{ config: { num_hidden_layers: 1e9 } }, /"num_hidden_layers" is missing or wrong/],
  [{ config: { num_hidden_layers: 3 } }, /layers.2.input_layernorm.weight is missing/],
  [{ config: { intermediate_size: 128 } }, /is 96 × 64, and config.json implies 128 × 64/],
  [{ config: { vocab_size: 258 } }, /vocab_size is 258, but the token/],
  [
    { tensors: { ...llama, 'model.layers.0.mlp.up_proj.bias': vector(1) } },
    /with the tensor "layers.0.mlp.up_proj.bias"/,
  ],
  [{ tensors: withNorm(Number.NaN) }, /holds the value NaN/],
  [{ shards: 2, files: { 'model-00002-of-00002.safetensors': null } }, /00002-of-00002.safetensors is missing/],
  [{ shards: 2, files: { 'model.safetensors.index.json': { weight_map: { a: '../x' } } } }, /not in its folder/],
  [{ files: { 'config.json': '{"model_type": ' } }, /config.json: it does not hold valid JSON/],
  [{ files: { 'tokenizer.json': null } }, /no tokenizer.json or tokenizer.model/],
])('refuses a model that it would get wrong (%#)', async (changes, message) => {
  const out = join(scratchFolder(), 'out.gguf');
  await expect(convertModel(writeCheckpoint(scratchFolder(), 'llama', changes), out, 'Q8_0')).rejects.toThrow(message);
  expect(existsSync(out)).toBe(false);
});

it('gives the event loop a turn for every chunk, so that an abort is seen and leaves nothing', async () => {
  const [folder, interrupt] = [scratchFolder(), new AbortController()];
  const options = { signal: interrupt.signal, onProgress: () => setImmediate(() => interrupt.abort()) };
  await expect(
    convertModel(writeCheckpoint(scratchFolder(), 'llama'), join(folder, 'out'), 'Q8_0', options),
  ).rejects.toThrow(/abort/);
  expect(readdirSync(folder)).toEqual([]);
});
