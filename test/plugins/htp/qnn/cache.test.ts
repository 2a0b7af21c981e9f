// The graph cache, through the plugin on the emulator.
import { copyFileSync, readdirSync, readFileSync, rmSync, statSync, utimesSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { noise } from '../../../../agent/backend/self-test-layers.js';
import { weightBytes, weightsOf } from '../../../../agent/model/layer.js';
import { openModel } from '../../../../agent/model/model.js';
import type { Layer } from '../../../../agent/model/ops.js';
import { scratchFolder } from '../../../support/cli.js';
import { canEmulate, emulatedQnn, rowsThrough, SESSION, smallestBlocks, started } from './emulator.js';

const oneRow = (layers: readonly Layer[]) => rowsThrough(layers, 0, noise(layers[0].inputWidth, 1));

describe.skipIf(!canEmulate)('the graph cache of the emulated qnn', () => {
  function newCache() {
    const cacheFolder = scratchFolder();
    const folder = join(cacheFolder, 'qnn');
    const start = (layers: readonly Layer[], env = {}) => started(emulatedQnn({ cacheFolder, env }), layers);
    /** One row in a new process. */
    async function runOnce(layers: readonly Layer[], env = {}) {
      const qnn = await start(layers, env);
      const { output, counters } = await qnn.run(oneRow(layers));
      await qnn.close();
      return { output, compiles: counters.compiles };
    }
    const entries = () => readdirSync(folder).map((name) => join(folder, name));
    const bytesOf = (entry: string) =>
      readdirSync(entry).reduce((sum, name) => sum + statSync(join(entry, name)).size, 0);
    return { start, runOnce, entries, bytesOf };
  }

  test('after prepare, a second start compiles nothing for any shape', async () => {
    const [{ start, entries }, layers] = [newCache(), await smallestBlocks()];
    await (await start([])).prepare(layers);
    expect(entries()).toHaveLength(4);
    const qnn = await start(layers);
    await qnn.prepare(layers);
    for (const position of [0, 256, 257, SESSION.context - 2]) {
      for (const rows of [1, 2]) {
        const { counters } = await qnn.run(rowsThrough(layers, position, noise(rows * layers[0].inputWidth, 1)));
        expect(counters.compiles).toBe(0);
      }
    }
  });

  test('one changed weight misses, under the same name, size and date; so do a gain and another SoC', async () => {
    const { runOnce } = newCache();
    const path = join(scratchFolder(), 'model.gguf');
    copyFileSync(weightsOf((await smallestBlocks())[0])[0].ranges[0].path, path);
    utimesSync(path, 1000, 1000);
    const layers = (await openModel(path)).layers.slice(1, 2);
    const before = await runOnce(layers);
    expect(await runOnce(layers)).toEqual({ ...before, compiles: 0 });
    expect((await runOnce(layers, { HEXLING_QNN_EMULATED_HEXAGON: '81' })).compiles).toBe(1);
    const ops = layers[0].ops.map((op) => (op.op === 'norm' ? { ...op, gain: op.gain.with(5, 3) } : op));
    expect((await runOnce([{ ...layers[0], ops }])).compiles).toBe(1);

    const [bytes, weight] = [readFileSync(path), weightsOf(layers[0]).at(-1)];
    bytes[weight.ranges[0].offset + weightBytes(weight) - 1] ^= 0x88;
    writeFileSync(path, bytes);
    utimesSync(path, 1000, 1000);
    const after = await runOnce(layers);
    expect(after.compiles).toBe(1);
    expect(after.output).not.toEqual(before.output);
  });

  test('a boundary that moves back and forth compiles nothing twice, and leaks no buffers', async () => {
    const layers = await smallestBlocks();
    const qnn = await newCache().start(layers.slice(0, 1));
    const seen = [];
    for (let round = 0; round < 3; round++) {
      await qnn.run(oneRow(layers.slice(0, 1)));
      await qnn.load(layers[1]);
      const { compiles, buffers, graphs } = (await qnn.run(oneRow(layers))).counters;
      seen.push({ compiles, buffers, graphs });
      await qnn.drop(layers[1].id);
    }
    expect(seen).toEqual(new Array(3).fill({ compiles: 2, buffers: seen[0].buffers, graphs: 1 }));
  });

  test('an entry that is flipped, cut, incomplete or of another format is rebuilt', async () => {
    const [{ runOnce, entries }, layers] = [newCache(), (await smallestBlocks()).slice(0, 1)];
    const first = await runOnce(layers);
    const edit = (ending: string, change: (bytes: Buffer) => Uint8Array | string | undefined) => () => {
      const path = join(
        entries()[0],
        readdirSync(entries()[0]).find((name) => name.endsWith(ending)),
      );
      const changed = change(readFileSync(path));
      if (changed === undefined) rmSync(path);
      else writeFileSync(path, changed);
    };
    for (const damage of [
      edit('.bin', (bytes) => bytes.map((byte, at) => (at === bytes.length >> 1 ? ~byte : byte))),
      edit('.onnx', (bytes) => bytes.subarray(0, 40)),
      edit('.bin', () => undefined),
      edit('.json', (bytes) => bytes.toString().replace('"format":1', '"format":0')),
    ]) {
      damage();
      expect(await runOnce(layers)).toEqual(first);
      expect(entries()).toHaveLength(1);
    }
  });

  test('the least recently used entry goes at the limit, and a split that cannot fit is refused', async () => {
    const [{ start, runOnce, entries, bytesOf }, layers] = [newCache(), await smallestBlocks({ blocks: 3 })];
    const [a, b, c] = layers.map((layer) => [layer]);
    await runOnce(a);
    const limit = 2.5 * bytesOf(entries()[0]);
    const env = { HEXLING_QNN_CACHE_MB: String(limit / 1e6) };
    const compiles = [];
    for (const split of [b, a, c, a, b]) compiles.push((await runOnce(split, env)).compiles);
    expect(compiles).toEqual([1, 0, 1, 0, 1]);
    await expect((await start([], env)).prepare(layers)).rejects.toThrow(/may hold .*raise HEXLING_QNN_CACHE_MB/);
    expect(entries().reduce((sum, entry) => sum + bytesOf(entry), 0)).toBeLessThanOrEqual(limit);
  });

  test('two sessions that want the same graph compile it once', async () => {
    const [{ runOnce }, layers] = [newCache(), await smallestBlocks()];
    const results = await Promise.all([runOnce(layers), runOnce(layers)]);
    expect(results.map(({ compiles }) => compiles).sort()).toEqual([0, 1]);
  });
});
