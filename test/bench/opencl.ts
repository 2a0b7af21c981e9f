// Checks and times the OpenCL plugin on this machine's GPU. The method is in docs/opencl.md.
//
//     npm run build && npx tsx test/bench/opencl.ts [ops] [matvec] [decode] [prefill]
//         [--decode-shape Qwen3-8B] [--prefill-shape Phi-3.5-mini] [--kv-type int8]
import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import type { SessionOptions } from '../../agent/backend/backend.js';
import { findPlugin } from '../../agent/backend/plugin/discovery.js';
import { PluginBackend } from '../../agent/backend/plugin/plugin-backend.js';
import { DEFAULTS } from '../../agent/engine/request.js';
import { defineLayer, weightBytes } from '../../agent/model/layer.js';
import { type KvType, type Layer, type Op, RESIDUAL, type Weight } from '../../agent/model/ops.js';
import { runOpCases } from '../backend/op-cases.js';
import { modelAgreement } from '../support/agreement.js';
import { SeededRandom } from '../support/random-weights.js';
import { CACHE } from '../support/requirements.js';
import {
  CHUNK,
  DECODED_TOKENS,
  modelOf as generatedModel,
  medianSeconds,
  PROMPT_TOKENS,
  SESSION,
  step,
} from './gpu-steps.js';

const { values: flags, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    'decode-shape': { type: 'string', default: 'Qwen3-8B' },
    'prefill-shape': { type: 'string', default: 'Phi-3.5-mini' },
    'kv-type': { type: 'string', default: 'f16' },
  },
});

const plugin = (env: NodeJS.ProcessEnv = {}) => new PluginBackend('opencl', { cacheFolder: join(CACHE, 'bench'), env });

const modelOf = (shape: string) => generatedModel(shape, flags['kv-type'] as KvType);

async function withLayers<Result>(
  layers: readonly Layer[],
  options: Partial<SessionOptions>,
  use: (backend: PluginBackend) => Promise<Result>,
): Promise<Result> {
  const backend = plugin();
  try {
    await backend.open({ ...SESSION, ...options });
    for (const layer of layers) await backend.load(layer);
    return await use(backend);
  } finally {
    await backend.close();
  }
}

async function ops(variants: readonly string[]): Promise<void> {
  const fastestDot = variants.findLast((name) => !/^(matvec|tile)/.test(name));
  const [matvecs, tiles] = ['matvec', 'tile'].map((kind) => variants.filter((name) => name.startsWith(kind)));
  const settings = ['', ...matvecs.map((matvec, i) => `${fastestDot},${matvec},${tiles[i % tiles.length]}`)];
  const suites = settings.flatMap((variant) =>
    (['int8', 'f32'] as const).map(async (activations) => {
      const results = await runOpCases(() => plugin({ HEXLING_OPENCL_VARIANT: variant }), { activations });
      const missed = results.filter(({ outcome }) => outcome !== 'passed');
      console.log(
        `op suite, ${activations}, ${variant || 'default'}: ${results.length - missed.length} of ${results.length} passed`,
      );
      for (const { name, reason } of missed.slice(0, 3)) console.log(`  ${name}: ${reason}`);
      if (missed.length > 0) process.exitCode = 1;
    }),
  );
  await Promise.all(suites);
}

/** The plugin runs neighbouring products of one input, such as Q, K and V, as one taller matrix. */
function launchedWeights({ ops }: Layer): Weight[] {
  const weights: Weight[] = [];
  for (const [index, op] of ops.entries()) {
    if (op.op !== 'matmul') continue;
    const before = ops[index - 1];
    const above = before?.op === 'matmul' && before.input === op.input ? weights.pop() : undefined;
    const ranges = [...(above?.ranges ?? []), ...op.weight.ranges];
    weights.push({ ...op.weight, rows: op.weight.rows + (above?.rows ?? 0), ranges });
  }
  return weights;
}

/** Each pass reads all of the model's Q4_0 matrices of one shape, so that none is still in the cache at its next turn. */
async function matvec(): Promise<void> {
  const copyRate = Number(execFileSync(await findPlugin('opencl'), ['--copy-bandwidth'], { encoding: 'utf8' }));
  console.log(`copy, reads plus writes: ${(copyRate / 1e9).toFixed(0)} GB/s`);
  const weights = (await modelOf(flags['decode-shape'])).layers.slice(1, -1).flatMap(launchedWeights);
  const shapeOf = ({ type, rows, columns }: Weight) => `${type} ${rows} × ${columns}`;
  let [allBytes, allSeconds] = [0, 0];
  for (const shape of new Set(weights.map(shapeOf))) {
    const alike = weights.filter((weight) => shapeOf(weight) === shape).slice(0, 127);
    const { columns } = alike[0];
    const products = alike.map((weight): Op => ({ op: 'matmul', input: RESIDUAL, output: 'y', weight }));
    const gain = new Float32Array(columns).fill(1);
    const passOn: Op = {
      op: 'norm',
      kind: 'rms',
      size: gain.length,
      input: RESIDUAL,
      output: RESIDUAL,
      gain,
      epsilon: 1e-5,
    };
    const passes = Array.from({ length: 32 }, (_, i) => defineLayer(i + 1, `${i}`, columns, [...products, passOn]));
    const input = new SeededRandom(shape).floats(columns, -1, 1);
    const time = (backend: PluginBackend) => medianSeconds(9, () => step(backend, passes, 0, 1, 1, { input }));
    const seconds = (await withLayers(passes, { maxRows: 1 }, time)) / passes.length;
    const bytes = alike.length * weightBytes(alike[0]);
    const rate = `${(bytes / seconds / 1e9).toFixed(0)} GB/s, ${((100 * bytes) / seconds / copyRate).toFixed(0)}% of copy`;
    console.log(
      `matvec ${shape}: ${rate}; ${((1e6 * seconds) / alike.length).toFixed(1)} µs each, over ${(bytes / 1e9).toFixed(2)} GB`,
    );
    allBytes += bytes;
    allSeconds += seconds;
  }
  console.log(`matvec, all of them: ${((100 * allBytes) / allSeconds / copyRate).toFixed(0)}% of copy`);
}

async function decode(): Promise<void> {
  const { layers } = await modelOf(flags['decode-shape']);
  await withLayers(layers, { slots: 8 }, async (backend) => {
    const rate = async (depth: number, count: number, slots: number, topK: number = DEFAULTS.topK) => {
      const seconds = await medianSeconds(5, async () => {
        for (let i = 0; i < DECODED_TOKENS; i++) await step(backend, layers, depth + i, count, slots, { topK });
      });
      return `${((DECODED_TOKENS * count * slots) / seconds).toFixed(0)} tokens/s, ${((1000 * seconds) / DECODED_TOKENS).toFixed(2)} ms a step`;
    };
    const name = `decode ${flags['decode-shape']}`;
    for (const slots of [1, 4, 8]) console.log(`${name}, ${slots} at once: ${await rate(0, 1, slots)}`);
    console.log(`${name}, 1 with a whole row of logits: ${await rate(0, 1, 1, 0)}`);
    console.log(`${name}, 4 rows of one sequence: ${await rate(0, 4, 1)}`);
    for (let depth = 0; depth < 3584; depth += CHUNK) await step(backend, layers, depth, CHUNK);
    console.log(`${name}, at depth 3584: ${await rate(3584, 1, 1)}`);
  });
}

async function prefill(): Promise<void> {
  const { layers, vocabSize } = await modelOf(flags['prefill-shape']);
  const measure = (activations: 'int8' | 'f32') =>
    withLayers(layers, { activations }, async (backend) => {
      const prompt = () => step(backend, layers, 0, PROMPT_TOKENS);
      const seconds = await medianSeconds(7, prompt);
      console.log(
        `prefill ${flags['prefill-shape']}, ${activations}: ${(PROMPT_TOKENS / seconds).toFixed(0)} tokens/s`,
      );
      return { seconds, logits: await prompt() };
    });
  const [int8, float] = [await measure('int8'), await measure('f32')];
  const { klDivergence } = modelAgreement(int8.logits, float.logits, vocabSize);
  console.log(
    `prefill, int8 against f32: ${(float.seconds / int8.seconds).toFixed(2)}×, KL divergence ${klDivergence.toPrecision(2)}`,
  );
}

const probe = plugin();
const findings = await probe.diagnose().finally(() => probe.close());
for (const { subject, detail } of findings) console.log(`${subject}: ${detail}`);
const variants = findings.find(({ subject }) => subject === 'OpenCL variants')?.detail.split(' ') ?? [];

const parts: Record<string, () => Promise<void>> = { ops: () => ops(variants), matvec, decode, prefill };
for (const name of positionals.length > 0 ? positionals : Object.keys(parts)) {
  if (!(name in parts)) throw new Error(`choose from ${Object.keys(parts).join(', ')}`);
  await parts[name]();
}
