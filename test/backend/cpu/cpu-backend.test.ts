import { copyFileSync, rmSync, utimesSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { afterEach, describe, expect, it, vi } from 'vitest';
import { CpuBackend } from '../../../agent/backend/cpu/cpu-backend.js';
import { openModel } from '../../../agent/model/model.js';
import { batchOf } from '../../../agent/runtime/batch.js';
import { scratchFolder } from '../../support/cli.js';
import { generateModel } from '../../support/generated-model.js';

const SESSION = { context: 64, slots: 1, maxRows: 8, maxOutputs: 1, threads: 2, activations: 'int8' } as const;
const TINY = { family: 'qwen35', type: 'Q4_0' } as const;
const opened: CpuBackend[] = [];

afterEach(async () => {
  for (const backend of opened.splice(0)) await backend.close();
  vi.unstubAllEnvs();
});

async function load(path, options = {}, session = {}) {
  const { layers } = await openModel(path);
  const backend = new CpuBackend(options);
  opened.push(backend);
  const { device } = await backend.open({ ...SESSION, ...session });
  for (const layer of layers) await backend.load(layer);
  const request = {
    ...batchOf([5, 6, 7, 8, 9], 0, 5, 1),
    first: 0,
    last: layers.length - 1,
    input: new Float32Array(),
  };
  return { backend, layers, device, run: (changes = {}) => backend.run({ ...request, ...changes }) };
}

async function ownCopy() {
  const path = join(scratchFolder(), 'model.gguf');
  copyFileSync(await generateModel(TINY), path);
  return path;
}

describe('the CPU back end', () => {
  it('gives the same bits from one memory or many', async () => {
    const path = await generateModel(TINY);
    const one = await (await load(path, {})).run();
    const many = await (await load(path, { arenaBytes: 1 })).run();
    expect([one.counters.memories, many.counters.memories > 3]).toEqual([1, true]);
    expect(many.output).toEqual(one.output);
  });

  it('gives the same bits over a long cache, whatever the chunk and the thread count', async () => {
    const path = await generateModel({ family: 'qwen3', type: 'Q4_0' });
    const tokens = Array.from({ length: 300 }, (_, at) => (at * 7) % 200);
    const lastRow = async (chunk, threads) => {
      const { run } = await load(path, {}, { context: tokens.length, maxRows: chunk, threads });
      let row: Float32Array | undefined;
      for (let start = 0; start < tokens.length; start += chunk) {
        row = (await run(batchOf(tokens, start, start + chunk, 1))).output;
      }
      return row;
    };
    const whole = await lastRow(300, 1);
    expect(await lastRow(1, 1)).toEqual(whole);
    expect(await lastRow(3, 3)).toEqual(whole);
  });

  it.each(['drop', 'close'])('gives memory back on %s', async (how) => {
    const path = await generateModel({ family: 'llama', type: 'Q8_0', width: 1024, feedForward: 8192, blocks: 6 });
    const { backend, layers, run } = await load(path);
    // Choosing the best gives the calling thread kernels of its own on the memory.
    await run({ topK: 4 });
    const loaded = process.memoryUsage.rss();
    if (how === 'close') await backend.close();
    else for (const { id } of layers) await backend.drop(id);
    // The weights are 160 MB.
    await expect.poll(() => loaded - process.memoryUsage.rss(), { timeout: 20_000 }).toBeGreaterThan(130e6);
  });

  it('lets idle threads sleep', async () => {
    await (await load(await generateModel(TINY))).run();
    const idleShare = async () => {
      const before = process.cpuUsage();
      await sleep(200);
      const { user, system } = process.cpuUsage(before);
      return (user + system) / 200_000;
    };
    await expect.poll(idleShare, { timeout: 20_000 }).toBeLessThan(0.05);
  });

  it('goes on answering after its file was touched and removed', async () => {
    const path = await ownCopy();
    const { run } = await load(path);
    const before = await run();
    utimesSync(path, 1, 1);
    rmSync(path);
    expect((await run()).output).toEqual(before.output);
  });

  it('refuses to mix in a model that was copied over the one in use', async () => {
    const path = await ownCopy();
    const { backend, layers, run } = await load(path);
    copyFileSync(await generateModel({ ...TINY, seed: 1 }), path);
    await expect(run()).rejects.toThrow(/was changed while in use/);
    await expect(backend.load(layers[1])).rejects.toThrow(/was changed while in use/);
  });

  it.each([
    [{ tokens: Int32Array.of(5, 6, 7, 8, 9999) }, /token 9999 is outside/],
    [{ positions: Int32Array.of(60, 61, 62, 63, 64) }, /position 60 is outside/],
    [{ positions: Int32Array.of(0, 1, 3, 4, 5) }, /consecutive/],
    [{ slots: Int32Array.of(1, 1, 1, 1, 1) }, /slot 1 is outside/],
    [{ outputs: Int32Array.of(3, 4) }, /row count 2 is outside 0 to 1/],
    [{ last: 99 }, /is not loaded/],
  ])('refuses rows that would overwrite other memory: %#', async (changes, complaint) => {
    const { run } = await load(await generateModel(TINY));
    await expect(run(changes)).rejects.toThrow(complaint);
    expect((await run()).output.every(Number.isFinite)).toBe(true);
  });

  it('ends a paced run when it is closed', async () => {
    const { backend, run } = await load(await generateModel(TINY));
    const refused = expect(run({ bytesPerSecond: 1 })).rejects.toThrow(/closed/);
    await backend.close();
    await refused;
  });

  it('takes the variant from HEXLING_CPU_KERNELS', async () => {
    const path = await generateModel(TINY);
    vi.stubEnv('HEXLING_CPU_KERNELS', 'PLAIN');
    expect((await load(path)).device).toContain('(plain)');
    vi.stubEnv('HEXLING_CPU_KERNELS', 'avx');
    await expect(load(path)).rejects.toThrow(/use .*plain or unset it/);
  });
});
