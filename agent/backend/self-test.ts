/** Before a back end is trusted, it runs small layers and must agree with the CPU. */
import { mkdtemp, readFile, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { explainDiskError, isFolder, roomIn } from '../model/disk.js';
import { defineLayer, isStateful, weightsOf } from '../model/layer.js';
import { type Layer, RESIDUAL } from '../model/ops.js';
import { dequantize } from '../model/quant/dequantize.js';
import type { WeightType } from '../model/weight-types.js';
import { type Backend, type Capabilities, obstacleTo, type SessionOptions } from './backend.js';
import { CpuBackend } from './cpu/cpu-backend.js';
import { BackendFault } from './fault.js';
import type { Handshake } from './plugin/messages.js';
import { selfTestLayers, TABLE_ROWS, type Table, WIDTH, writeTable } from './self-test-layers.js';
import { choosesWrongly, contributions, distance, requestsFor } from './trial-runs.js';

/** A prefill chunk and two decode steps, as a device has kernels for each. */
const STEPS = [17, 1, 1];
const IN_MEMORY = '/dev/shm';

/** Fractions of what a layer adds to its input. Rounding activations to int8 takes about a third of each. */
const BOUNDS = { block: { median: 0.04, worst: 0.08 }, end: { median: 0.015, worst: 0.02 } };

function failure(backend: Backend, what: string): BackendFault {
  const remedy = 'update its driver and plugin, or place the layers elsewhere';
  return new BackendFault(backend.name, 'wrong_values', `failed its self-test: ${what}; ${remedy}`);
}

/** Returns the median row's error. */
function judge(backend: Backend, layer: Layer, got: Float32Array[], due: Float32Array[]): number {
  const errors = due.map((row, index) => distance(row, got[index]) / distance(row));
  const sorted = Float64Array.from(errors).sort();
  const [median, worst] = [sorted[sorted.length >> 1], sorted[sorted.length - 1]];
  const bounds = isStateful(layer) ? BOUNDS.block : BOUNDS.end;
  if (median <= bounds.median && worst <= bounds.worst) return median;
  const how = Number.isFinite(worst) ? `is off by up to ${(100 * worst).toFixed(1)}%` : 'is not a number';
  throw failure(backend, `the result of a ${weightsOf(layer)[0].type} ${layer.name} ${how}`);
}

async function withTables<T>(work: (tableOf: (type: WeightType) => Promise<Table>) => Promise<T>): Promise<T> {
  // A full disk must not cost a board its accelerators.
  const isFull = (await roomIn(tmpdir()).catch(() => 0)) <= 0;
  const parent = isFull && (await isFolder(IN_MEMORY)) ? IN_MEMORY : tmpdir();
  let folder: string | undefined;
  try {
    const made = await mkdtemp(join(parent, 'hexling-self-test-'));
    folder = made;
    return await work((type) => writeTable(join(made, type), type));
  } catch (error) {
    throw explainDiskError(error, parent);
  } finally {
    if (folder) await rm(folder, { recursive: true, force: true });
  }
}

export interface SelfTestResult {
  readonly layers: number;
  /** The largest of the layers' median errors, as a fraction of what the layer adds. */
  readonly error: number;
}

/** A back end that compiles takes seconds for each type, and converts most of them alike. */
function typesToTest({ weightTypes, facts }: Capabilities & Partial<Pick<Handshake, 'facts'>>): readonly WeightType[] {
  return facts?.compiles_splits === 1 ? ['Q4_0', 'Q4_K'] : weightTypes;
}

/**
 * Tests an open back end that has no layers loaded, and leaves it so. Only those `weightTypes` and kinds of layer that
 * it claims are tried. Rejects with a BackendFault.
 */
export async function selfTest(
  backend: Backend,
  capabilities: Capabilities,
  session: SessionOptions,
  weightTypes: readonly WeightType[] = typesToTest(capabilities),
): Promise<SelfTestResult> {
  const limits = { ...session, maxRows: Math.min(session.maxRows, capabilities.maxRows) };
  const cpu = new CpuBackend();
  const errors: number[] = [];
  try {
    await cpu.open({ ...session, context: 32, slots: 1, maxRows: 32, maxOutputs: 32, threads: 1 });
    await withTables(async (tableOf) => {
      for (const type of weightTypes.filter((each) => capabilities.weightTypes.includes(each))) {
        const layers = selfTestLayers(await tableOf(type)).filter((each) => !obstacleTo(each, capabilities));
        for (const layer of layers) {
          for (const each of [backend, cpu]) await each.load(layer);
          const requests = requestsFor(layer, STEPS, limits, capabilities.takesSpeculative);
          const got = await contributions(backend, layer, requests);
          errors.push(judge(backend, layer, got, await contributions(cpu, layer, requests)));
          if (await choosesWrongly(backend, capabilities, layer, requests[0])) {
            throw failure(backend, 'it does not choose the highest logits');
          }
        }
        // Together, as giving memory back is the slow part.
        for (const layer of layers) for (const each of [backend, cpu]) await each.drop(layer.id);
      }
    });
  } finally {
    await cpu.close();
  }
  return { layers: errors.length, error: Math.max(0, ...errors) };
}

/** The CPU is what others are compared with, so its own matrix products are compared with plain arithmetic. */
export function selfTestCpu(
  cpu: Backend,
  { weightTypes }: Capabilities,
  session: SessionOptions,
): Promise<SelfTestResult> {
  return withTables(async (tableOf) => {
    const errors: number[] = [];
    for (const type of weightTypes) {
      const weight = (await tableOf(type))(0, TABLE_ROWS);
      const matrix = new Float32Array(TABLE_ROWS * WIDTH);
      dequantize(type, await readFile(weight.ranges[0].path), matrix);
      const product = (input: Float32Array, start: number) =>
        new Float32Array(TABLE_ROWS).map((_, row) => {
          let sum = 0;
          for (let column = 0; column < WIDTH; column++) sum += matrix[row * WIDTH + column] * input[start + column];
          return sum;
        });
      const layer = defineLayer(0, 'matrix product', WIDTH, [{ op: 'matmul', input: RESIDUAL, output: 'y', weight }]);
      const requests = requestsFor(layer, STEPS, session);
      const due = requests.flatMap(({ input, outputs }) => [...outputs].map((row) => product(input, row * WIDTH)));
      await cpu.load(layer);
      errors.push(judge(cpu, layer, await contributions(cpu, layer, requests), due));
      await cpu.drop(layer.id);
    }
    return { layers: errors.length, error: Math.max(...errors) };
  });
}
