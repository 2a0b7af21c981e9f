import { mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { readFile, rename } from 'node:fs/promises';
import { join } from 'node:path';
import { describe, expect, it, vi } from 'vitest';
import { z } from 'zod';
import { DeviceRecord } from '../../agent/store/device-record.js';
import { ModelStore } from '../../agent/store/model-record.js';
import { setAsideIn } from '../../agent/store/set-aside.js';
import { scratchFolder } from '../support/cli.js';

vi.mock('node:fs/promises', async (original) => {
  const real = await original<typeof import('node:fs/promises')>();
  return { ...real, readFile: vi.fn(real.readFile), rename: vi.fn(real.rename) };
});

describe("a device's record", () => {
  function recordOf(text: string) {
    const folder = scratchFolder();
    const path = join(folder, 'n.json');
    writeFileSync(path, text);
    const copies = async () => (await setAsideIn(folder)).map((name) => readFileSync(join(folder, name), 'utf8'));
    return { path, copies, open: () => new DeviceRecord(path, 1, z.number()) };
  }

  it.each(['', '{"format":1,"da', 'null', '{"format":2,"data":7}', '{"format":1,"data":"7"}'])(
    'keeps %j, and counts as lost until it is written again',
    async (text) => {
      const { open, copies } = recordOf(text);
      expect((await open().load()).loss).toMatch(/^Cannot read .* kept as .*n\.json\.unreadable-\w+\.$/);
      const restarted = open();
      expect((await restarted.load()).loss).toContain('could not be read earlier');
      await restarted.write(1);
      expect(await open().load()).toEqual({ data: 1 });
      expect(await copies()).toEqual([text]);
    },
  );

  it('keeps and salvages a sound file after a passing I/O error', async () => {
    const record = recordOf('{"format":1,"data":7}').open();
    vi.mocked(readFile).mockRejectedValueOnce(new Error('EIO'));
    expect((await record.load()).loss).toContain('(EIO)');
    await record.write(1);
    expect(await record.salvage(z.number())).toEqual([7]);
  });

  it('writes nothing over a file that it could not set aside', async () => {
    const { open, path, copies } = recordOf('{');
    vi.mocked(rename).mockRejectedValueOnce(new Error('busy')).mockRejectedValueOnce(new Error('busy'));
    const record = open();
    expect((await record.load()).loss).toContain('until it can be set aside (busy)');
    await expect(record.write(1)).rejects.toMatchObject({ code: 'io_failed' });
    expect(readFileSync(path, 'utf8')).toBe('{');
    await record.write(1);
    expect(await copies()).toEqual(['{']);
  });
});

it('spares the model files that a lost record may name, and only those, while it is kept', async () => {
  const folder = scratchFolder();
  const models = join(folder, 'models');
  const [kept, adopted, later] = ['a', 'b', 'c'].map((digit) => digit.repeat(64));
  const add = (sha256: string) => writeFileSync(join(models, `${sha256}.gguf`), '');
  async function restartAndPrune(...changes: Parameters<ModelStore['commit']>[0][]) {
    const store = new ModelStore(folder);
    await store.load();
    add(later);
    for (const change of [...changes, {}]) {
      await store.commit(change);
      await store.prune();
    }
    return readdirSync(models).map((name) => name.slice(0, 64));
  }
  mkdirSync(models);
  for (const sha256 of [kept, adopted]) add(sha256);
  writeFileSync(join(folder, 'models.json'), '{');
  expect(await restartAndPrune()).toEqual([kept, adopted]);
  expect(await restartAndPrune()).toEqual([kept, adopted]);
  const active = { name: 'b', size: 0, sha256: adopted };
  expect(await restartAndPrune({ active }, { active: undefined })).toEqual([kept]);
  rmSync(join(folder, (await setAsideIn(folder))[0]));
  expect(await restartAndPrune()).toEqual([]);
});
