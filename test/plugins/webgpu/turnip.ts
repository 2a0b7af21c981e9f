// The plugin on Mesa's real driver for Adreno, under qemu. Mesa's shim stands in for a 660: shaders compile, and none runs.
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished } from 'vitest';
import { PluginBackend } from '../../../agent/backend/plugin/plugin-backend.js';
import { defineLayer, outputWidth } from '../../../agent/model/layer.js';
import { type Layer, LOGITS, RESIDUAL } from '../../../agent/model/ops.js';
import type { WeightType } from '../../../agent/model/weight-types.js';
import { CaseData } from '../../backend/op-data.js';
import { scratchFolder } from '../../support/cli.js';
import { available, tool } from '../../support/requirements.js';
import { TURNIP_ROOT } from './turnip-root.js';

const qemu = tool('qemu-aarch64', 'apt install qemu-user');
const howToGet = 'apt install mmdebstrap, then npx tsx test/plugins/webgpu/turnip-root.ts';
export const hasTurnip = qemu !== undefined && available(existsSync(TURNIP_ROOT), 'Turnip for arm64', howToGet);

export interface Shader {
  readonly dots: number;
  /** Loads and stores of registers that did not fit. */
  readonly spills: number;
}

function shadersIn(log: string): Shader[] {
  return log
    .split('Native code')
    .slice(1)
    .map((text) => {
      const count = (pattern: RegExp) => text.match(pattern)?.length ?? 0;
      return { dots: count(/\bdp4acc\./g), spills: count(/\b(ldp|stp)\./g) };
    });
}

export async function onTurnip(variant: string, activations: 'int8' | 'f32') {
  const [node, log] = ['node', 'log'].map((name) => join(scratchFolder(), name));
  const shim = 'LD_PRELOAD=/usr/lib/aarch64-linux-gnu/libfreedreno_noop_drm_shim.so';
  const command = `"${qemu}" -cpu cortex-a76 -L "${TURNIP_ROOT}" -E ${shim} "${TURNIP_ROOT}/usr/bin/node"`;
  writeFileSync(node, `#!/bin/sh\nexec ${command} "$@" > "${log}" 2>&1\n`, { mode: 0o755 });
  const env = {
    HEXLING_NODE: node,
    HEXLING_WEBGPU_VARIANT: variant,
    VK_DRIVER_FILES: join(TURNIP_ROOT, 'usr/share/vulkan/icd.d/freedreno_icd.json'),
    FD_GPU_ID: '660',
    IR3_SHADER_DEBUG: 'cs,nocache',
    MESA_SHADER_CACHE_DISABLE: 'true',
  };
  const backend = new PluginBackend('webgpu', { env, deadlineScale: 20 });
  onTestFinished(() => backend.close());
  const session = { context: 64, slots: 2, maxRows: 32, maxOutputs: 32, threads: 1, activations };
  const capabilities = await backend.open(session);
  let [programs, seen] = [0, shadersIn(readFileSync(log, 'utf8')).length];

  const newShaders = () => shadersIn(readFileSync(log, 'utf8')).slice(seen);
  function requestFor({ id, inputWidth }: Layer, rows: number) {
    const positions = Int32Array.from({ length: rows }, (_, row) => row);
    const inputs = { input: new Float32Array(rows * inputWidth), side: new Float32Array(rows * 4096) };
    return {
      first: id,
      last: id,
      slots: new Int32Array(rows),
      positions,
      tokens: positions,
      outputs: positions,
      ...inputs,
    };
  }

  /** Runs a layer on so many rows, and gives the shaders that the driver compiled for that. */
  async function compile(layer: Layer, rows: number): Promise<Shader[]> {
    const { counters, output } = await backend.run(requestFor(layer, rows));
    expect(output).toHaveLength(rows * outputWidth(layer));
    const shaders = newShaders();
    expect(shaders.length, 'the driver compiled each new kernel').toBe(counters.programs_compiled - programs);
    [programs, seen] = [counters.programs_compiled, seen + shaders.length];
    return shaders;
  }

  /** Call it last. The shim leaves any bytes in the results, and the agent ends a plugin for an id out of range. */
  async function compileTopK(): Promise<Shader[]> {
    const weight = new CaseData('top-k', scratchFolder()).randomWeight('Q4_0', 32, 2000);
    const head = defineLayer(9, 'head', 32, [{ op: 'matmul', input: RESIDUAL, output: LOGITS, weight }]);
    await backend.load(head);
    await compile(head, 1);
    await backend
      .run({ ...requestFor(head, 1), topK: 5 })
      .catch(({ message }) => expect(message).toMatch('chose value'));
    return newShaders();
  }
  return { backend, capabilities, compile, compileTopK, compiled: () => programs };
}

/**
 * Compiles a type's kernel for each size of step, and gives the number of spills. Under int8 a product of two cells
 * must be 8 dp4acc. Signed operands would leave none.
 */
export async function compileProducts(
  { backend, compile }: Awaited<ReturnType<typeof onTurnip>>,
  type: WeightType,
  activations: 'int8' | 'f32',
  sizes = [1, 4, 8, 32],
): Promise<number> {
  const weight = new CaseData(type, scratchFolder()).randomWeight(type, 256, 64);
  const layer = defineLayer(1, '0', 256, [{ op: 'matmul', input: RESIDUAL, output: 'y', weight }]);
  await backend.load(layer);
  let spills = 0;
  for (const rows of sizes) {
    const product = (await compile(layer, rows)).at(-1);
    // A lane of the smaller tile has 16 results.
    if (activations === 'int8')
      expect(product.dots, `${type}, ${rows} rows`).toBeGreaterThanOrEqual(8 * Math.min(rows, 16));
    spills += product.spills;
  }
  return spills;
}
