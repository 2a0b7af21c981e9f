// The kernels under Oclgrind, the C under AddressSanitizer and UBSan, and a long run that must not grow.
import { execFileSync } from 'node:child_process';
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import type { PluginBackend } from '../../../agent/backend/plugin/plugin-backend.js';
import { defineLayer } from '../../../agent/model/layer.js';
import { openModel } from '../../../agent/model/model.js';
import { packagePath } from '../../../agent/util/package-path.js';
import { CaseData } from '../../backend/op-data.js';
import { scratchFolder } from '../../support/cli.js';
import { generateModel } from '../../support/generated-model.js';
import { available } from '../../support/requirements.js';
import { checkCases } from './cases.js';
import { firstRows, HERE, hasHeaders, hasPocl, mockAdreno, onPocl, opened } from './devices.js';

const OCLGRIND = '/usr/lib/oclgrind/liboclgrind-rt-icd.so';
const hasOclgrind = available(existsSync(OCLGRIND), 'Oclgrind', 'apt install oclgrind');

/** What the process printed, less the compiler's count of warnings, which are about its unrolling hints and pragmas. */
const complaints = ({ output }: PluginBackend) => output.replace(/^\d+ warnings? generated\.\n/gm, '');

describe.skipIf(!hasPocl || !hasHeaders || !hasOclgrind)('under Oclgrind', () => {
  /** What it reports while the cases run. */
  async function reports(only: RegExp, env: NodeJS.ProcessEnv, activations: 'int8' | 'f32' = 'int8'): Promise<string> {
    const checks = { OCLGRIND_DATA_RACES: '1', OCLGRIND_UNIFORM_WRITES: '1', OCLGRIND_CHECK_API: '1' };
    const settings = {
      ...checks,
      OCL_ICD_VENDORS: OCLGRIND,
      OCLGRIND_NUM_THREADS: '1',
      OCLGRIND_MAX_ERRORS: '3',
      ...env,
    };
    const backend = onPocl(mockAdreno(settings), { deadlineScale: 100 });
    const failure = await checkCases(backend, only, { activations }).then(() => '', String);
    return complaints(backend) + failure;
  }

  test.each([
    ['portable', 'int8', /^matmul \w+: extreme|^embed/],
    ['khronos,matvec128x4,tile64x64', 'int8', /^edge: Q5_K/],
    ['qualcomm,matvec256x2,tile-subgroups', 'int8', /^edge: (Q4_1|Q6_K)/],
    ['dp4a,matvec256x2-half,tile128x64', 'int8', /^edge: Q8_0/],
    ['portable', 'f32', /^edge: Q4_1/],
    ['matvec128x4,tile64x64', 'f32', /^edge: Q8_0/],
    ['matvec256x2,tile128x64', 'f32', /^edge: Q4_1/],
    ['khronos', 'int8', /^edge: (Q4_1|vector|state)|^own|^layer: a llama/],
    ['portable', 'int8', /^speculative|^top-k: (of 5 |of 2100|NaN)|^hidden|^chain/],
    ['qualcomm', 'int8', /^int8 (cross attention: over 37|attention: 4 heads of 20)/],
    ['portable', 'int8', /^f16 cross attention: over 37|^add|^side|^activation: gelu,|^norm: layer, 3|^rope: a patch/],
  ] as const)('%s with %s activations has no race and stays in bounds: %s', async (variant, activations, only) => {
    expect(await reports(only, { HEXLING_OPENCL_VARIANT: variant }, activations)).toBe('');
  });

  test('it does see a race once the barriers are gone', async () => {
    expect(await reports(/^edge: vector/, { HEXLING_OPENCL_VARIANT: 'portable', MOCK_RACE: 'QUANTIZE' })).toMatch(
      /data race/,
    );
  });
});

describe.skipIf(!hasPocl || !hasHeaders)('the C', () => {
  test('is clean under AddressSanitizer and UBSan', async () => {
    const folder = scratchFolder();
    const flags = '-O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all';
    execFileSync('make', ['-s', '-C', packagePath('plugins/opencl'), `OUT=${folder}`, `CFLAGS=${flags}`]);
    const executable = join(folder, 'hexling-opencl');
    const env = { LSAN_OPTIONS: `suppressions=${join(HERE, 'driver-leaks.txt')}:print_suppressions=0` };

    const plain = onPocl(env, { executable });
    await checkCases(
      plain,
      /^matmul \w+: extreme|^matmul Q4_0|^embed|^own|^f16 .* attention|^int8 (window attention: saves|attention: 4 heads of 20)|^add|^side|^calls|^(attention|conv): [a-z]|^layer: .*qwen3|^speculative|^top-k|^hidden|^chain/,
    );
    expect(complaints(plain)).toBe('');

    const weight = new CaseData('measured', folder).randomWeight('Q4_0', 512, 256);
    const device = mockAdreno({
      ...env,
      POCL_MAX_WORK_GROUP_SIZE: '128',
      MOCK_EXTENSIONS: '',
      MOCK_MAX_ALLOCATION: '40000',
    });
    for (const counter of ['variants_measured', 'programs_from_cache']) {
      const backend = await opened(onPocl(device, { executable, cacheFolder: folder }));
      await backend.diagnose();
      await backend.load(defineLayer(1, '0', 512, [{ op: 'matmul', input: 'x', output: 'y', weight }]));
      expect((await backend.run(firstRows(1, 1, 1, new Float32Array(512)))).counters[counter]).toBeGreaterThan(0);
      await backend.close();
      expect(backend.output).not.toMatch(/Sanitizer|runtime error/);
    }
  });

  const residentKilobytes = ({ pid }: PluginBackend) =>
    Number(/RssAnon:\s*(\d+)/.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))?.[1]);

  test('10,000 steps allocate no buffer and leak no memory', async () => {
    const delta = { keyHeads: 2, valueHeads: 4, headSize: 32, interval: 2 };
    const { layers } = await openModel(await generateModel({ family: 'qwen35', type: 'Q4_0', blocks: 2, delta }));
    const backend = await opened(onPocl());
    for (const layer of layers) await backend.load(layer);
    const steps = async (count: number) => {
      let counters: Readonly<Record<string, number>> = {};
      for (let step = 0; step < count; step++) {
        ({ counters } = await backend.run({
          ...firstRows(0, layers.length - 1, 1),
          positions: Int32Array.of(step % 16),
        }));
        if (step % 16 === 15) await backend.copy(0, 1, 16);
      }
      return { counters, kilobytes: residentKilobytes(backend) };
    };
    const [before, after] = [await steps(200), await steps(10_000)];
    const { allocations, buffers, buffer_bytes, waits, runs } = before.counters;
    expect(after.counters).toMatchObject({
      allocations,
      buffers,
      buffer_bytes,
      waits: waits + 10_000,
      runs: runs + 10_000,
    });
    // One leaked 32-byte block a step would be 320 KB.
    expect(after.kilobytes - before.kilobytes).toBeLessThan(256);
  });
});
