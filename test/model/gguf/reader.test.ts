import { appendFileSync, mkdirSync, readdirSync, readFileSync, truncateSync } from 'node:fs';
import { describe, expect, it } from 'vitest';
import { type GgufValue, ggufValue } from '../../../agent/model/gguf/metadata.js';
import { readAppendedGguf, readGguf, readGgufMetadata, readTensorBytes } from '../../../agent/model/gguf/reader.js';
import { ggufBytes, type TensorSource, writeGguf } from '../../../agent/model/gguf/writer.js';
import { tokenizerMetadata } from '../../support/generated-metadata.js';
import { scratchFiles } from './scratch.js';

const file = scratchFiles();
const tensor = (name: string, fill: number): TensorSource => ({
  name,
  type: 'Q8_0',
  shape: [32, 2],
  data: () => [new Uint8Array(60).fill(fill), new Uint8Array(8).fill(fill)],
});
const tensors = [tensor('first', 1), tensor('second', 2)];

async function written(metadata: Record<string, GgufValue> = {}, name = 'model.gguf', list = tensors) {
  await writeGguf(file(name), { metadata: Object.entries(metadata), tensors: list });
  return file(name);
}

describe('a second GGUF in the same file', () => {
  it.each([
    ['padding', 0],
    ['no padding', 28],
  ])('is found after %s', async (_, cut) => {
    const path = await written();
    const last = (await readGguf(path)).tensors.get('second');
    expect(await readAppendedGguf(await readGguf(path))).toBeUndefined();
    truncateSync(path, last.offset + last.bytes + 28 - cut);
    appendFileSync(path, readFileSync(await written({ own: ggufValue.u32(7) }, 'more.gguf', [tensor('third', 3)])));
    const appended = await readAppendedGguf(await readGguf(path));
    expect(appended.metadata.integer('own')).toBe(7);
    expect(await readTensorBytes(appended.tensors.get('third'))).toEqual(new Uint8Array(68).fill(3));
    truncateSync(path, appended.tensors.get('third').offset + 1);
    await expect(readAppendedGguf(await readGguf(path))).rejects.toThrow(/truncated/);
  });
});

describe('a written file', () => {
  it('gives back every kind of value, and can be written again byte for byte', async () => {
    const path = await written({
      small: { type: 'i8', value: -3 },
      large: { type: 'u64', value: 2n ** 64n - 1n },
      half: ggufValue.f32(0.5),
      yes: ggufValue.bool(true),
      text: ggufValue.string('\ufeffé'),
      list: { type: 'array', element: 'i64', value: [-1n, 2n] },
      words: ggufValue.strings(['\ufeff', '', '日本']),
    });
    const { metadata } = await readGguf(path);
    expect([
      metadata.integer('small'),
      metadata.number('half'),
      metadata.boolean('yes'),
      metadata.string('text'),
    ]).toEqual([-3, 0.5, true, '\ufeffé']);
    expect(Array.from(metadata.numbers('list'))).toEqual([-1, 2]);
    expect([...metadata.strings('words')]).toEqual(['\ufeff', '', '日本']);
    expect(metadata.integer('absent', 7)).toBe(7);
    expect(() => metadata.integer('absent')).toThrow('absent is missing');
    expect(() => metadata.integer('half', 1)).toThrow('half is not a whole number');
    expect(() => metadata.strings('list')).toThrow('list is not an array of strings');
    await writeGguf(file('again.gguf'), { metadata, tensors });
    expect(readFileSync(file('again.gguf'))).toEqual(readFileSync(path));
    expect(ggufBytes({ metadata, tensors })).toBe(readFileSync(path).length);
  });

  it.each([1, 8, 24, 32, 4096])('holds its tensors at an alignment of %i', async (alignment) => {
    const [, second] = (
      await readGguf(await written({ 'general.alignment': ggufValue.u32(alignment) }))
    ).tensors.values();
    expect(second.offset % alignment).toBe(0);
    expect(await readTensorBytes(second)).toEqual(new Uint8Array(68).fill(2));
  });

  it('may hold only a large vocabulary', async () => {
    const keys = tokenizerMetadata(150_000);
    const { metadata, tensors } = await readGguf(await written(keys, 'vocabulary.gguf', []));
    expect(tensors.size).toBe(0);
    expect(metadata.strings('tokenizer.ggml.tokens').at(257)).toBe('<|im_start|>');
    expect(metadata.strings('tokenizer.ggml.merges').length).toBe(150_000 - 259);
    expect(metadata.get('tokenizer.chat_template')).toEqual(keys['tokenizer.chat_template']);
  });

  it('leaves the old file, and nothing else, after a failure or an abort', async () => {
    mkdirSync(file('atomic'));
    const path = file('atomic/model.gguf', 'old');
    const short = { ...tensors[0], data: () => [new Uint8Array(3)] };
    await expect(writeGguf(path, { metadata: [], tensors: [short] })).rejects.toThrow('first gave 3 bytes');
    await expect(writeGguf(path, { metadata: [], tensors }, AbortSignal.abort())).rejects.toThrow(/abort/);
    await expect(writeGguf(`${path}/inside`, { metadata: [], tensors })).rejects.toMatchObject({ code: 'io_failed' });
    expect([readdirSync(file('atomic')), readFileSync(path, 'utf8')]).toEqual([['model.gguf'], 'old']);
  });
});

describe('a bad file', () => {
  it.each([
    ['', 'is empty'],
    ['\ufeff\r\n<!DOCTYPE html><html>', 'is a web page'],
    ['version https://git-lfs.github.com/spec/v1\noid sha256:', 'Git LFS pointer'],
    ['\x20\0\0\0\0\0\0\0{"a":', 'safetensors'],
    ['PK\x03\x04', 'archive'],
    ['Entry not found', 'is not a GGUF'],
    ['GGUF\0\0\0\x03', 'big-endian'],
    ['GGUF\x01\0\0\0', 'GGUF version 1'],
  ])('%j %s', async (contents, message) => {
    await expect(readGguf(file('bad.gguf', contents))).rejects.toThrow(message);
  });

  it('may be no file at all', async () => {
    await expect(readGguf(file(''))).rejects.toThrow('is a folder');
    await expect(readGguf(file('absent.gguf'))).rejects.toMatchObject({ code: 'model_not_found' });
  });

  it('is called truncated wherever it is cut', async () => {
    const path = await written({ words: ggufValue.strings(['a', 'b']) });
    const [, last] = (await readGguf(path)).tensors.values();
    for (let length = last.offset + last.bytes - 1; length >= 4; length--) {
      truncateSync(path, length);
      await expect(readGguf(path)).rejects.toThrow('truncated');
    }
  });

  // After the name of the second tensor: 4 bytes of dimensions, 16 of shape, 4 of type, 8 of offset.
  it.each([
    ['', 12, 1, 'tensors, and the limit is'],
    ['', 16, 2 ** 31, 'metadata keys, and the limit is'],
    ['second', 0, 5, '5 dimensions'],
    ['second', 4, 33, 'cannot be stored as Q8_0'],
    ['second', 16, 2 ** 31, 'truncated'],
    ['second', 20, 11, 'unsupported weight type Q3_K'],
    ['second', 20, 999, 'unknown weight type 999'],
    ['second', 24, 32, 'overlap'],
    ['second', 24, 97, 'not aligned'],
  ])('with %j + %i set to %i says %j', async (after, offset, value, message) => {
    const bytes = readFileSync(await written());
    bytes.writeUInt32LE(value, bytes.indexOf(after) + after.length + offset);
    await expect(readGguf(file('bad.gguf', bytes))).rejects.toThrow(message);
    if (message.includes('weight type')) expect([...(await readGgufMetadata(file('bad.gguf')))]).toEqual([]);
  });

  it('cannot claim a huge header, however large it is', async () => {
    const bytes = readFileSync(await written({ key: ggufValue.string('') }));
    bytes.writeUInt32LE(2 ** 28, bytes.indexOf('key') + 7);
    truncateSync(file('sparse.gguf', bytes), 2 ** 29);
    await expect(readGguf(file('sparse.gguf'))).rejects.toThrow('limit of 128 MiB');
  });
});

describe('a split model', () => {
  const part = (name: string, index: number) =>
    written({ 'split.no': ggufValue.u32(index), 'split.count': ggufValue.u32(2) }, name, [tensors[index]]);

  it('opens by any part, and names one that is missing, misplaced or renamed', async () => {
    const second = await part('m-00002-of-00002.gguf', 1);
    await expect(readGguf(second)).rejects.toThrow('m-00001-of-00002.gguf is missing');
    await part('m-00001-of-00002.gguf', 1);
    await expect(readGguf(second)).rejects.toThrow('does not say that it is part 1 of 2');
    const first = await part('m-00001-of-00002.gguf', 0);
    const gguf = await readGguf(second);
    expect([gguf.path, ...[...gguf.tensors.values()].map(({ path }) => path)]).toEqual([first, first, second]);
    await expect(readGguf(await part('renamed.gguf', 0))).rejects.toThrow('is one of 2 parts');
  });
});
