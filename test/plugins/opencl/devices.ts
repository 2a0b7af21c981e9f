// The devices that the OpenCL plugin is tested on: PoCL as it is, and PoCL or Oclgrind passed off as an Adreno.
import { execFileSync, spawnSync } from 'node:child_process';
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { onTestFinished } from 'vitest';
import type { SessionOptions } from '../../../agent/backend/backend.js';
import { PluginBackend, type PluginOptions } from '../../../agent/backend/plugin/plugin-backend.js';
import { packagePath } from '../../../agent/util/package-path.js';
import { scratchFolder } from '../../support/cli.js';
import { available, CACHE } from '../../support/requirements.js';

export const HERE = packagePath('test/plugins/opencl');
const POCL_ICD = '/etc/OpenCL/vendors/pocl.icd';

export const hasPocl = available(
  existsSync(POCL_ICD) && existsSync(packagePath('dist/plugins/hexling-opencl')),
  'PoCL and the built OpenCL plugin',
  'apt install pocl-opencl-icd gcc make, then npm run build',
);

export const hasHeaders = available(
  spawnSync('cc', ['-E', '-x', 'c', '-'], { input: '#include <CL/cl.h>', stdio: ['pipe', 'ignore', 'ignore'] })
    .status === 0,
  "a C compiler and Khronos's OpenCL headers",
  'apt install gcc opencl-headers',
);

/** PoCL alone, whatever else is installed. All tests share its cache, since compiling is most of their time. */
export const POCL = { OCL_ICD_VENDORS: POCL_ICD, POCL_CACHE_DIR: join(CACHE, 'pocl'), POCL_MAX_PTHREAD_COUNT: '1' };

const ALL_EXTENSIONS = [
  'cl_khr_integer_dot_product cl_qcom_dot_product8 cl_nv_compiler_options',
  'cl_khr_subgroups cl_qcom_reqd_sub_group_size cl_qcom_perf_hint',
].join(' ');

export const SESSION: SessionOptions = {
  context: 64,
  slots: 2,
  maxRows: 1,
  maxOutputs: 1,
  threads: 1,
  activations: 'int8',
};

export const onPocl = (env: NodeJS.ProcessEnv = {}, options: PluginOptions = {}) =>
  new PluginBackend('opencl', { ...options, env: { ...POCL, ...env } });

let mockLibrary: string | undefined;

/** The settings of mock-driver.c. It stands in front of whichever driver OCL_ICD_VENDORS names. */
export function mockAdreno(env: NodeJS.ProcessEnv = {}): NodeJS.ProcessEnv {
  if (!mockLibrary) {
    mockLibrary = join(scratchFolder(), 'libmock.so');
    const flags = '-std=c11 -D_GNU_SOURCE -Wall -Wextra -Werror -shared -fPIC -Wl,--no-as-needed'.split(' ');
    const builtIns = `-DBUILT_INS=${JSON.stringify(join(HERE, 'built-ins.cl'))}`;
    execFileSync('cc', [
      ...flags,
      builtIns,
      join(HERE, 'mock-driver.c'),
      '-o',
      mockLibrary,
      '-l:libOpenCL.so.1',
      '-ldl',
    ]);
  }
  return { HEXLING_OPENCL_LIBRARY: mockLibrary, MOCK_EXTENSIONS: ALL_EXTENSIONS, ...env };
}

/** What the driver saw, as opposed to what the plugin counts. `take` gives the numbers noted since the last `clear`. */
export function driverLog() {
  const path = join(scratchFolder(), 'calls');
  const clear = () => writeFileSync(path, '');
  const take = (call: string) =>
    readFileSync(path, 'utf8')
      .split('\n')
      .flatMap((line) => (line.startsWith(`${call} `) ? Number(line.split(' ')[1]) : []));
  clear();
  return { env: { MOCK_LOG: path }, clear, take };
}

/** Opens the back end for the rest of the running test. */
export async function opened(backend: PluginBackend, options: Partial<SessionOptions> = {}): Promise<PluginBackend> {
  onTestFinished(() => backend.close());
  await backend.open({ ...SESSION, ...options });
  return backend;
}

/** The first `rows` positions of slot 0, all returned. */
export function firstRows(first: number, last: number, rows: number, input: Float32Array = new Float32Array(0)) {
  const positions = Int32Array.from({ length: rows }, (_, row) => row);
  return { first, last, slots: new Int32Array(rows), positions, tokens: positions, input, outputs: positions };
}
