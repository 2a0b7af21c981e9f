import { readFileSync } from 'node:fs';
import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { HexlingError } from '../../agent/errors.js';
import { FAMILY_NAMES } from '../../agent/model/families/index.js';
import { selectRows } from '../../agent/model/families/tensors.js';
import { ggufValue } from '../../agent/model/gguf/metadata.js';
import { writeGguf } from '../../agent/model/gguf/writer.js';
import { weightsOf } from '../../agent/model/layer.js';
import { openModel } from '../../agent/model/model.js';
import { storedBytes } from '../../agent/model/weight-types.js';
import { generateModel, type ModelSpec, modelContents } from '../support/generated-model.js';
import { scratchFiles } from './gguf/scratch.js';

const { u32, f32, string, bool, array } = ggufValue;
const file = scratchFiles();
const open = async (spec: Partial<ModelSpec>, context?: number) =>
  openModel(await generateModel({ family: 'llama', type: 'Q4_0', blocks: 1, ...spec }), { context });

describe('openModel', () => {
  it('gives the layers in order, with a tied head', async () => {
    const model = await open({ blocks: 2, tied: true });
    expect(model).toMatchObject({ family: 'llama', width: 128, vocabSize: 387, warnings: [] });
    expect(model.layers.map(({ id, name }) => `${id} ${name}`)).toEqual(['0 embed', '1 0', '2 1', '3 head']);
    expect(weightsOf(model.layers[3])).toEqual(weightsOf(model.layers[0]));
  });

  it('keeps the context within what the model can do', async () => {
    expect((await open({ trainedContext: 32_768 })).context).toBe(4096);
    expect((await open({ trainedContext: 512 })).context).toBe(512);
    await expect(open({ trainedContext: 512 }, 513)).rejects.toThrow('use a context of 512 or less');
    await expect(open({}, 0)).rejects.toMatchObject({ code: 'usage' });
    const windowed = { family: 'phi3', metadata: { 'phi3.attention.sliding_window': u32(2047) } } as const;
    expect((await open(windowed)).context).toBe(2047);
    await expect(open(windowed, 4096)).rejects.toThrow('attention window of 2047');
    expect((await open({ ropeScaling: 'yarn', metadata: { 'llama.context_length': u32(1024) } })).trainedContext).toBe(
      4096,
    );
  });

  it('applies a yarn_attn_factor whose meaning is clear, and refuses any other', async () => {
    const metadata = (value: number) => ({ 'llama.rope.scaling.yarn_attn_factor': f32(value) });
    const magnitudeUnder = async (value: number) => {
      const { layers } = await open({ ropeScaling: 'yarn', metadata: metadata(value) });
      return layers[1].ops.find((op) => op.op === 'rope')?.magnitude;
    };
    // The first is DeepSeek-R1-0528-Qwen3-8B's, at its factor of 4.
    expect(await magnitudeUnder(0.8782488562869419)).toBe(1);
    expect(await magnitudeUnder(1.1386)).toBeCloseTo(1 + 0.1 * Math.log(4), 6);
    await expect(magnitudeUnder(1.3)).rejects.toThrow(/yarn_attn_factor \(1.3\).*hexling convert/);
    await expect(open({ metadata: metadata(0.878) })).rejects.toThrow('yarn_attn_factor');
  });

  it('merges row ranges that touch', async () => {
    const [table] = weightsOf((await open({})).layers[0]);
    expect(
      selectRows(table, 'some', [
        [0, 2],
        [2, 3],
        [9, 1],
      ]).ranges.map(({ rows }) => rows),
    ).toEqual([5, 1]);
  });

  it("keeps qwen35's MTP block apart, or names what it lacks", async () => {
    const { layers, mtp } = await open({ family: 'qwen35', mtp: true });
    expect([layers.length, mtp?.block.id, mtp?.head.id]).toEqual([3, 3, 4]);
    const [, embedding, hidden] = mtp ? weightsOf(mtp.block).map(({ ranges }) => ranges[0]) : [];
    expect([hidden.offset - embedding.offset, hidden.stride]).toEqual([
      storedBytes('Q4_0', 96),
      storedBytes('Q4_0', 192),
    ]);
    const without = await open({ family: 'qwen35', mtp: true, omit: ['blk.1.nextn.eh_proj.weight'] });
    expect(without.mtp).toBeUndefined();
    expect(without.warnings).toEqual([expect.stringContaining('blk.1.nextn.eh_proj.weight is missing')]);
  });

  it("follows qwen35's per-layer flags over its interval", async () => {
    const metadata = {
      'qwen35.full_attention_interval': u32(1),
      'qwen35.attention.recurrent_layers': array('bool', [1]),
    };
    expect((await open({ family: 'qwen35', metadata })).layers[1].ops.map(({ op }) => op)).toContain('delta');
  });

  it('opens a qwen35 that has only attention blocks', async () => {
    const delta = { keyHeads: 2, valueHeads: 4, headSize: 32, interval: 1 };
    expect((await open({ family: 'qwen35', delta })).layers[1].ops.map(({ op }) => op)).toContain('attention');
  });

  it('accepts the keys of published files that change nothing', async () => {
    const metadata = {
      'qwen2.vocab_size': u32(387),
      'qwen2.expert_count': u32(0),
      'qwen2.use_parallel_residual': bool(true),
      'qwen2.attention.causal': bool(true),
      'qwen2.attention.sliding_window': u32(0),
      'qwen2.rope.scaling.type': string('none'),
      'qwen2.rope.scaling.factor': f32(4),
    };
    const rotation = async (spec: Partial<ModelSpec>) =>
      (await open({ family: 'qwen2', ...spec })).layers[1].ops.find(({ op }) => op === 'rope');
    expect(await rotation({ metadata })).toEqual(await rotation({}));
  });

  it.each([
    ['general.architecture', string('gemma2\n\x1b[2J'), 'unknown model family "gemma2??[2J"'],
    ['general.type', string('adapter'), 'adapter file'],
    ['llama.expert_count', u32(8), 'llama.expert_count'],
    ['llama.attention.causal', bool(false), 'llama.attention.causal'],
    ['llama.final_logit_softcapping', f32(30), 'llama.final_logit_softcapping'],
    ['llama.invented_tomorrow', u32(1), 'llama.invented_tomorrow'],
    ['llama.rope.scaling.type', string('dynamic'), 'RoPE scaling of the type "dynamic"'],
    ['llama.attention.value_length', u32(16), 'value_length differs'],
    ['llama.attention.head_count', array('i32', [4]), 'layer by layer'],
    ['llama.attention.head_count_kv', u32(3), 'does not divide'],
    ['llama.feed_forward_length', u32(192), 'ffn_gate.weight is 128 × 160'],
    ['llama.block_count', u32(2), 'blk.1.attn_norm.weight is missing'],
    ['llama.embedding_length', null, 'llama.embedding_length is missing'],
  ])('refuses a bad %s', async (key, value, message) => {
    await expect(open({ metadata: { [key]: value } })).rejects.toThrow(message);
  });

  it('refuses a tensor that it would not use, and a file without any', async () => {
    const { metadata, tensors } = modelContents({ family: 'llama', blocks: 1, type: 'Q4_0' });
    await writeGguf(file('extra.gguf'), {
      metadata,
      tensors: [...tensors, { ...tensors[1], name: 'blk.0.attn_sinks.weight' }],
    });
    await expect(openModel(file('extra.gguf'))).rejects.toThrow('blk.0.attn_sinks.weight');
    await writeGguf(file('bare.gguf'), { metadata, tensors: [] });
    await expect(openModel(file('bare.gguf'))).rejects.toThrow('only a vocabulary');
  });
});

it.each(FAMILY_NAMES)('a mutated %s header loads, or gives one clear line', async (family) => {
  const extra = { qwen35: { mtp: true }, qwen2: { ropeScaling: 'yarn' as const } }[family as string];
  const { gguf } = await open({ family, sharing: 0, ...extra });
  const valid = readFileSync(gguf.path);
  const headerBytes = gguf.tensors.get('token_embd.weight')?.offset ?? 0;
  // Most of a header is vocabulary, so aim as often at the model's own values and at the list of tensors.
  const values = [...gguf.metadata].map(([key]) => valid.indexOf(key) + key.length + 4);
  const place = fc.oneof(
    fc.nat(headerBytes),
    fc.constantFrom(...values),
    fc.integer({ min: valid.indexOf('token_embd'), max: headerBytes }),
  );
  const word = fc.oneof(
    fc.nat(40),
    fc.nat(2 ** 32 - 1),
    fc.constantFrom(2 ** 20, 2 ** 31, 2 ** 32 - 1, 0x7fc00000, 0x7f800000),
  );
  const outcomes = new Set<string>();
  const property = fc.asyncProperty(fc.array(fc.tuple(place, word), { minLength: 1, maxLength: 2 }), async (edits) => {
    const bytes = Buffer.from(valid);
    for (const [at, value] of edits) bytes.writeUInt32LE(value, at);
    try {
      const { layers, fileBytes } = await openModel(file('mutated.gguf', bytes));
      for (const { type, columns, ranges } of layers.flatMap(weightsOf)) {
        for (const { offset, rows, stride } of ranges) {
          expect(offset + (rows - 1) * stride + storedBytes(type, columns)).toBeLessThanOrEqual(fileBytes);
        }
      }
      outcomes.add('loaded');
    } catch (error) {
      if (!(error instanceof HexlingError)) throw error;
      expect(error.message).toMatch(/^\P{C}{20,500}$/u);
      outcomes.add(error.code);
    }
  });
  await fc.assert(property, { seed: 4, numRuns: 250 });
  expect([...outcomes].sort()).toEqual(['invalid_model', 'loaded', 'unsupported_model']);
});
