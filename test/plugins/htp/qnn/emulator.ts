// The qnn plugin on Qualcomm's emulator, and the smallest models that show anything on it.
import { join } from 'node:path';
import { onTestFinished } from 'vitest';
import type { Backend, RunRequest, SessionOptions } from '../../../../agent/backend/backend.js';
import { CpuBackend } from '../../../../agent/backend/cpu/cpu-backend.js';
import { PluginBackend, type PluginOptions } from '../../../../agent/backend/plugin/plugin-backend.js';
import { findRuntime, runtimeFolder } from '../../../../agent/backend/qnn-runtime/location.js';
import { openModel } from '../../../../agent/model/model.js';
import type { Layer } from '../../../../agent/model/ops.js';
import { OPTIONAL } from '../../../backend/op-cases.js';
import { generateModel, type ModelSpec } from '../../../support/generated-model.js';
import { available, CACHE } from '../../../support/requirements.js';

export const EMULATOR = { HEXLING_HTP_EMULATOR: '1', HEXLING_QNN_DIR: join(CACHE, 'runtimes') };

export const canEmulate = available(
  process.arch === 'x64' && (await findRuntime(runtimeFolder(CACHE)).then(Boolean, () => false)),
  "QNN's emulator",
  `on x86-64, npx hexling install qnn --state-dir ${CACHE}`,
);

/** The op suite's cases that `qnn` declines. */
export const QNN_SKIPS = [
  ...OPTIONAL,
  /^(embed|delta)/,
  /^int8 |cross attention/,
  /^layer: (a qwen35 delta|a gemma3 block|qwen35's MTP|from the embedding)/,
];

/** The emulator's time goes with the number of weights. */
export const SMALLEST = { blocks: 2, width: 64, feedForward: 64, heads: 2, kvHeads: 1, headSize: 32 };

export const SESSION: SessionOptions = {
  context: 512,
  slots: 1,
  maxRows: 128,
  maxOutputs: 128,
  threads: 1,
  activations: 'f32',
};

export function emulating(hexagon: number): PluginOptions {
  return { env: { ...EMULATOR, HEXLING_QNN_EMULATED_HEXAGON: String(hexagon) } };
}

export function emulatedQnn(options: PluginOptions = {}): PluginBackend {
  return new PluginBackend('qnn', { ...options, env: { ...EMULATOR, ...options.env } });
}

/** Open, with the layers loaded, until the test ends. */
export async function started<T extends Backend>(backend: T, layers: readonly Layer[], session = SESSION): Promise<T> {
  onTestFinished(() => backend.close());
  await backend.open(session);
  for (const layer of layers) await backend.load(layer);
  return backend;
}

export function startedCpu(layers: readonly Layer[], session = SESSION): Promise<CpuBackend> {
  return started(new CpuBackend(), layers, session);
}

/** The rows of `input` through `layers`, in slot 0 from `position` on, all returned. */
export function rowsThrough(layers: readonly Layer[], position: number, input: Float32Array): RunRequest {
  const rows = Int32Array.from({ length: input.length / layers[0].inputWidth }, (_, row) => row);
  return {
    first: layers[0].id,
    last: layers[layers.length - 1].id,
    slots: new Int32Array(rows.length),
    positions: rows.map((row) => position + row),
    tokens: new Int32Array(rows.length),
    input,
    outputs: rows,
  };
}

/** Every value is a 16-bit float, with 11 bits of precision and steps of 2^-24 near zero. */
export const HALF_PRECISION = { rounding: 2 ** -8, floor: 2 ** -22 };

export async function smallestBlocks(spec: Partial<ModelSpec> = {}): Promise<Layer[]> {
  const path = await generateModel({ family: 'llama', type: 'Q4_0', ...SMALLEST, ...spec });
  return (await openModel(path, { context: SESSION.context })).layers.slice(1, -1);
}
