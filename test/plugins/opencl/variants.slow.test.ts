// Each dot product and shape is executed, with built-ins emulated, then measuring and caching are put to the test.
import { readdirSync, readFileSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { defineLayer } from '../../../agent/model/layer.js';
import { CaseData } from '../../backend/op-data.js';
import { ReferenceBackend } from '../../reference/reference-backend.js';
import { layerError } from '../../support/agreement.js';
import { scratchFolder } from '../../support/cli.js';
import { checkCases } from './cases.js';
import { driverLog, firstRows, hasHeaders, hasPocl, mockAdreno, onPocl, opened, SESSION } from './devices.js';

describe.skipIf(!hasPocl || !hasHeaders)('variants', { timeout: 600_000 }, () => {
  test.each([
    ['khronos,matvec128x4,tile64x64', 'Q4_0'],
    ['qualcomm,matvec256x2,tile-subgroups', 'Q6_K'],
    ['dp4a,matvec256x2-half,tile128x64', 'Q8_0'],
  ])('%s multiplies %s', async (variant, type) => {
    const backend = onPocl(mockAdreno({ HEXLING_OPENCL_VARIANT: variant }));
    const counters = await checkCases(backend, new RegExp(`^matmul ${type}`));
    for (const name of variant.split(',')) expect(counters[name], name).toBeGreaterThan(0);
  });

  test.each(['khronos', 'qualcomm', 'dp4a'])('%s scores an int8 cache', async (variant) => {
    await checkCases(onPocl(mockAdreno({ HEXLING_OPENCL_VARIANT: variant })), /^int8 attention: 4 heads of 128/);
  });

  test('float activations take the float kernels', async () => {
    const counters = await checkCases(onPocl(), /^matmul Q4_0/, { activations: 'f32' });
    expect(counters.float).toBeGreaterThan(0);
    expect(counters.portable).toBeUndefined();
  });

  test.each(['fastest', 'qualcomm', 'portable,tile-subgroups'])(
    '%s is refused where it cannot be had',
    async (variant) => {
      await expect(opened(onPocl({ HEXLING_OPENCL_VARIANT: variant }))).rejects.toThrow(
        /choose from: portable matvec64x1/,
      );
    },
  );
});

describe.skipIf(!hasPocl || !hasHeaders)('measuring and caching', { timeout: 600_000 }, () => {
  const data = new CaseData('tuning', scratchFolder());
  const layer = defineLayer(1, '0', 512, [
    { op: 'matmul', input: 'x', output: 'y', weight: data.randomWeight('Q4_0', 512, 256) },
  ]);
  const request = firstRows(1, 1, 1, data.grid(1, 512));
  // Work-groups of 128 leave two shapes, and so few programs to compile.
  const DEVICE = { POCL_MAX_WORK_GROUP_SIZE: '128', MOCK_EXTENSIONS: 'cl_qcom_dot_product8' };

  test('a slow GPU gets no launch that Linux would take for a hang, when measured or when run', async () => {
    const weight = data.randomWeight('Q4_0', 4096, 16_384);
    const head = defineLayer(1, 'head', 4096, [{ op: 'matmul', input: 'x', output: 'y', weight }]);
    const outputs = [];
    const log = driverLog();
    // The whole matrix takes a second.
    for (const env of [{ MOCK_GROUP_US: '1000' }, { HEXLING_OPENCL_VARIANT: 'portable' }]) {
      const backend = await opened(onPocl(mockAdreno({ ...DEVICE, MOCK_EXTENSIONS: '', ...log.env, ...env })));
      await backend.load(head);
      outputs.push(await backend.run(firstRows(1, 1, 1, new Float32Array(4096).fill(1))));
    }
    expect(log.take('reset')).toEqual([]);
    expect(outputs[0].counters.portable).toBeGreaterThan(outputs[1].counters.portable);
    expect(layerError(outputs[0].output, outputs[1].output, 16_384)).toBeLessThan(1e-5);
  });

  test("a slow GPU gets a prompt's attention in several launches, to the same result", async () => {
    const product = (output: string, rows: number) =>
      ({ op: 'matmul', input: 'x', output, weight: data.randomWeight('Q4_0', 64, rows) }) as const;
    const shape = { cache: 'own', kvType: 'f16', heads: 8, kvHeads: 1, headSize: 256, scale: 0.01 } as const;
    const attention = { op: 'attention', query: 'q', key: 'k', value: 'k', output: 'y', ...shape } as const;
    const block = defineLayer(1, '0', 64, [product('q', 2048), product('k', 256), attention]);
    const prompt = firstRows(1, 1, 32, data.grid(32, 64));
    async function run(env: object) {
      const backend = await opened(onPocl(mockAdreno({ ...DEVICE, MOCK_EXTENSIONS: '', ...env })), { maxRows: 32 });
      await backend.load(block);
      const before = (await backend.run(prompt)).counters;
      const { output, counters } = await backend.run(prompt);
      return { output, others: counters.kernels - before.kernels - (counters.portable - before.portable) };
    }
    const [cut, whole] = [await run({ MOCK_GROUP_US: '2000' }), await run({ HEXLING_OPENCL_VARIANT: 'portable' })];
    expect(cut.others).toBeGreaterThan(whole.others);
    expect(layerError(cut.output, whole.output, 2048)).toBeLessThan(1e-3);
    expect(layerError(cut.output.slice(-2048), whole.output.slice(-2048), 2048)).toBeLessThan(1e-3);
  });

  /** One start of the plugin, whose result must be right. */
  async function start(cacheFolder: string | undefined, env = {}) {
    const backend = await opened(onPocl(mockAdreno({ ...DEVICE, ...env }), { cacheFolder }));
    const reference = new ReferenceBackend();
    await reference.open(SESSION);
    for (const each of [backend, reference]) await each.load(layer);
    const { output, counters } = await backend.run(request);
    expect(layerError(output, (await reference.run(request)).output, 256)).toBeLessThan(1e-5);
    await backend.close();
    return counters;
  }

  const chosen = (counters: object) => Object.keys(counters).filter((name) => /^(matvec|portable|qualcomm)/.test(name));

  test('a second start neither measures nor compiles, until the cache is damaged or the driver changes', async () => {
    const folder = scratchFolder();
    const first = await start(folder);
    expect(first).toMatchObject({ variants_measured: 2, programs_compiled: 4 });

    const second = await start(folder);
    expect(chosen(second)).toEqual(chosen(first));
    expect(second.programs_from_cache).toBe(2);
    expect([second.variants_measured, second.programs_compiled]).toEqual([undefined, undefined]);

    const files = readdirSync(join(folder, 'opencl')).map((name) => join(folder, 'opencl', name));
    for (const [index, file] of files.entries()) {
      const bytes = readFileSync(file);
      if (index % 3 === 0) truncateSync(file, bytes.length >> 1);
      else writeFileSync(file, bytes.with(index % 3 === 1 ? 4 : -1, ~bytes.at(index % 3 === 1 ? 4 : -1)));
    }
    const stale = join(folder, 'opencl/cl-000000000000-0123456789abcdef');
    writeFileSync(stale, 'from another build');
    expect(await start(folder)).toMatchObject({ cache_entries_damaged: 5, variants_measured: 2, programs_compiled: 4 });
    expect(readdirSync(join(folder, 'opencl'))).toHaveLength(5);

    expect(await start(folder, { MOCK_DRIVER: 'Compiler E031.49.01' })).toMatchObject({
      variants_measured: 2,
      programs_compiled: 4,
    });
  });

  test.each(['MOCK_REFUSE', 'MOCK_MISCOMPILE'])('under %s the faulty dot product is passed over', async (fault) => {
    const counters = await start(undefined, { [fault]: 'DOT_QUALCOMM' });
    expect(counters).toMatchObject({ variants_rejected: 1, portable: 1 });
  });

  test('a variant that crashes the compiler costs one start', async () => {
    const folder = scratchFolder();
    await expect(start(folder, { MOCK_CRASH: 'DOT_QUALCOMM' })).rejects.toThrow(/crashed in load/);
    expect(await start(folder, { MOCK_CRASH: 'DOT_QUALCOMM' })).toMatchObject({ variants_rejected: 1, portable: 1 });
  });

  test('a compiler that refuses every variant is quoted', async () => {
    await expect(start(undefined, { MOCK_REFUSE: 'GROUP' })).rejects.toThrow(
      /refused the quantize kernel \(.*internal compiler fault/,
    );
  });
});
