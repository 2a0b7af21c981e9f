// How the plugin treats a driver, seen from the driver's side where that is possible.
import { spawnSync } from 'node:child_process';
import { readdirSync, readFileSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { POWER_MODES } from '../../../agent/backend/backend.js';
import { bytesPerStep, defineLayer, weightBytes } from '../../../agent/model/layer.js';
import { openModel } from '../../../agent/model/model.js';
import type { Weight } from '../../../agent/model/ops.js';
import { WEIGHT_TYPE_NAMES } from '../../../agent/model/weight-types.js';
import { packagePath } from '../../../agent/util/package-path.js';
import { CaseData } from '../../backend/op-data.js';
import { assertIdentical } from '../../support/agreement.js';
import { scratchFolder } from '../../support/cli.js';
import { generateModel } from '../../support/generated-model.js';
import { driverLog, firstRows, HERE, hasHeaders, hasPocl, mockAdreno, onPocl, opened, SESSION } from './devices.js';

const PLUGIN = packagePath('plugins/opencl');
const data = new CaseData('device', scratchFolder());
const embedding = (weight: Weight) => defineLayer(0, 'embed', 0, [{ op: 'embed', output: 'x', weight }]);
const head = (weight: Weight) =>
  defineLayer(1, 'head', weight.columns, [{ op: 'matmul', input: 'x', output: 'logits', weight }]);
const UNMEASURED = { HEXLING_OPENCL_VARIANT: 'portable' };

test.skipIf(!hasHeaders)("our declarations are Khronos's", () => {
  const { status, stderr } = spawnSync('cc', [
    '-std=c11',
    '-Werror',
    '-fsyntax-only',
    `-I${PLUGIN}`,
    join(HERE, 'declarations.c'),
  ]);
  expect(`${stderr}`).toBe('');
  expect(status).toBe(0);
});

test("the kernels avoid what Adreno's compilers get wrong", () => {
  for (const name of readdirSync(join(PLUGIN, 'kernels'))) {
    const text = readFileSync(join(PLUGIN, 'kernels', name), 'utf8');
    expect(text, name).toMatch(/^[\n -~]*$/);
    const code = text.replace(/\/\*.*?\*\//gs, '');
    expect(code, name).not.toMatch(
      /get_local_size|\bu?long\b|size_t|vload4|sub_group_(reduce|shuffle)|INFINITY|native_/,
    );
    expect(code.match(/KERNEL void/g)?.length ?? 0, name).toBeLessThanOrEqual(1);
  }
});

describe.skipIf(!hasPocl || !hasHeaders)('on a device', { timeout: 600_000 }, () => {
  async function findings(env: NodeJS.ProcessEnv) {
    const backend = onPocl(env);
    onTestFinished(() => backend.close());
    return (await backend.diagnose())
      .map(({ severity, detail, remedy }) => `${severity}: ${detail} (${remedy})`)
      .join('\n');
  }

  test.each([
    [{ HEXLING_OPENCL_LIBRARY: 'libabsent.so' }, /libabsent.so.*unset HEXLING_OPENCL_LIBRARY/],
    [{ HEXLING_OPENCL_LIBRARY: 'libm.so.6' }, /libm.so.6 has no clGetPlatformIDs/],
    [{ OCL_ICD_VENDORS: scratchFolder() }, /finds no device.*install the GPU's OpenCL driver.*RUSTICL_ENABLE/],
    [{ HEXLING_OPENCL_DEVICE: 'mali' }, /no OpenCL device's name contains "mali"/],
  ])('with %j, doctor and open say why there is none', async (env, reason) => {
    expect(await findings(env)).toMatch(new RegExp(`^problem: .*${reason.source}`));
    await expect(opened(onPocl(env))).rejects.toThrow(reason);
  });

  test("Mesa's Adreno is found unasked, and its 9,999 compute units size no buffer", async () => {
    const log = driverLog();
    const backend = await opened(onPocl(mockAdreno({ ...log.env, ...UNMEASURED, MOCK_MESA: '1' })));
    await backend.load((await openModel(await generateModel({ family: 'llama', type: 'Q8_0' }))).layers[1]);
    expect(Math.max(...log.take('allocate'))).toBeLessThan(1e6);
    expect(await findings(mockAdreno({ MOCK_MESA: '1', RUSTICL_ENABLE: 'llvmpipe' }))).toContain('must list freedreno');
  });

  test('a CPU is called one', async () => {
    expect(await findings({})).toMatch(/warning: .*\(a CPU\)/);
  });

  test.each([
    ['E031.37.12.07', false],
    ['E031.38.01.05', false],
    ['E031.38.11.00', true],
    ['E031.41.03.36', true],
  ])('with compiler %s, subgroups are offered: %s', async (compiler, offered) => {
    const found = await findings(
      mockAdreno({ MOCK_DRIVER: `OpenCL 2.0 QUALCOMM build: commit #1 Compiler ${compiler}` }),
    );
    expect([found.includes('tile-subgroups'), found.includes('older than E031.38.11')]).toEqual([offered, !offered]);
  });

  test('the compiler is read and reported from the end of a long driver version', async () => {
    const env = mockAdreno({ MOCK_DRIVER: `OpenCL 2.0 QUALCOMM ${'refs/tags/AU '.repeat(25)}Compiler E031.37.12.07` });
    expect(await findings(env)).toContain('older than E031.38.11');
    const backend = onPocl(env);
    onTestFinished(() => backend.close());
    expect((await backend.open(SESSION)).device).toMatch(/Compiler E031.37.12.07$/);
  });

  test("Adreno's driver is found when the loader knows only a CPU", async () => {
    const folder = scratchFolder();
    symlinkSync(`${mockAdreno().HEXLING_OPENCL_LIBRARY}`, join(folder, 'libOpenCL_adreno.so.1'));
    expect(await findings({ LD_LIBRARY_PATH: folder })).toContain('through libOpenCL_adreno.so.1');
  });

  test("a wide norm runs where a kernel's registers allow only 128 lanes", async () => {
    const backend = await opened(onPocl(mockAdreno({ MOCK_KERNEL_LANES: '128' })));
    const gain = new Float32Array(1024).fill(3);
    await backend.load(
      defineLayer(1, 'head', 1024, [
        { op: 'norm', kind: 'rms', size: gain.length, input: 'x', output: 'logits', gain, epsilon: 0 },
      ]),
    );
    const { output } = await backend.run(firstRows(1, 1, 1, new Float32Array(1024).fill(-2)));
    expect(output).toHaveLength(1024);
    for (const value of output) expect(value).toBeCloseTo(-3, 5);
  });

  test('power modes become high, normal and low performance hints', async () => {
    const log = driverLog();
    const backend = await opened(onPocl(mockAdreno(log.env)));
    for (const mode of POWER_MODES) await backend.setPower(mode);
    expect(log.take('hint')).toEqual([0x40c3, 0x40c3, 0x40c3, 0x40c4, 0x40c4, 0x40c5, 0x40c5, 0x40c5]);
    expect(await findings(mockAdreno({ MOCK_EXTENSIONS: '' }))).toMatch(/no performance hints/);
  });

  test('no weight type is expanded, and a tied head shares its embedding', async () => {
    const log = driverLog();
    const backend = await opened(onPocl(mockAdreno({ ...log.env, ...UNMEASURED })));
    for (const type of WEIGHT_TYPE_NAMES) {
      const weight = data.randomWeight(type, 512, 256);
      log.clear();
      for (const layer of [embedding(weight), head(weight)]) await backend.load(layer);
      const large = log.take('allocate').filter((bytes) => bytes > 10_000);
      expect(large, type).toHaveLength(1);
      expect(large[0] / weightBytes(weight), type).toBeLessThan(1.03);
      for (const id of [0, 1]) await backend.drop(id);
      expect(log.take('release'), type).toHaveLength(log.take('allocate').length);
    }
  });

  test('a head and an embedding above the largest allocation are split, to the same result', async () => {
    const weight = data.randomWeight('Q4_0', 256, 1001);
    const logits = async (env: NodeJS.ProcessEnv) => {
      const backend = await opened(onPocl(mockAdreno({ ...env, ...UNMEASURED })));
      for (const layer of [embedding(weight), head(weight)]) await backend.load(layer);
      return backend.run({ ...firstRows(0, 1, 1), tokens: Int32Array.of(1000) });
    };
    const [whole, split] = [await logits({}), await logits({ MOCK_MAX_ALLOCATION: '40000' })];
    assertIdentical(split.output, whole.output);
    expect([whole.counters.portable, split.counters.portable]).toEqual([1, 4]);
  });

  test('a layer that does not fit is refused with the figures, and gives back what it took', async () => {
    const backend = await opened(onPocl(mockAdreno({ MOCK_MEMORY: `${1 << 20}`, ...UNMEASURED })));
    await backend.load(embedding(data.randomWeight('Q4_0', 256, 16)));
    const before = await backend.run(firstRows(0, 0, 1));
    const product = (output: string, type: 'F32' | 'F16') =>
      ({ op: 'matmul', input: 'x', output, weight: data.randomWeight(type, 256, 800) }) as const;
    const large = defineLayer(1, '0', 256, [product('a', 'F32'), product('b', 'F16')]);
    await expect(backend.load(large)).rejects.toThrow(/needs 0.4 MB, and the GPU has 0.2 MB left/);
    const after = await backend.run(firstRows(0, 0, 1));
    assertIdentical(after.output, before.output);
    expect(after.counters.buffer_bytes).toBeLessThan(before.counters.buffer_bytes + 20_000);
  });

  test('rounding to int8 does not hide a NaN', async () => {
    const backend = await opened(onPocl());
    await backend.load(head(data.randomWeight('Q4_0', 64, 5)));
    const { output } = await backend.run(firstRows(1, 1, 1, data.grid(1, 64).with(40, Number.NaN)));
    expect([...output]).toEqual(new Array(5).fill(Number.NaN));
  });

  test('a step over a whole model is one wait and one read, allocates nothing, and keeps a byte rate', async () => {
    const { layers, vocabSize } = await openModel(await generateModel({ family: 'qwen3', type: 'Q4_0' }));
    const log = driverLog();
    const backend = await opened(onPocl(mockAdreno({ ...log.env, ...UNMEASURED })));
    for (const layer of layers) await backend.load(layer);
    const request = firstRows(0, layers.length - 1, 1);
    log.clear();
    const { output, counters } = await backend.run(request);
    const ops = layers.flatMap((layer) => layer.ops.map(({ op }) => op));
    for (const name of new Set(ops)) expect(counters[`ops_${name}`], name).toBe(ops.filter((op) => op === name).length);
    expect(counters.kernels).toBe(1 + 4 * 10 + 2);

    const bytes = layers.reduce((sum, layer) => sum + bytesPerStep(layer), 0);
    const start = performance.now();
    const paced = await backend.run({ ...request, bytesPerSecond: 4 * bytes });
    expect(performance.now() - start).toBeGreaterThanOrEqual(249);
    assertIdentical(paced.output, output);
    expect([log.take('wait'), log.take('read'), log.take('allocate')]).toEqual([
      [1, 1],
      [4 * vocabSize, 4 * vocabSize],
      [],
    ]);
  });
});
