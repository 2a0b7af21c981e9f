// Checks and times the WebGPU plugin on this machine's GPU. The method is in docs/webgpu.md. Exits with 1 on a miss.
//
//     npm run build && npx tsx test/bench/webgpu.ts [ops] [prefill] [opencl]
//         [--prefill-shape Phi-3.5-mini] [--opencl-shape Qwen3-8B]
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import type { SessionOptions } from '../../agent/backend/backend.js';
import { PluginBackend } from '../../agent/backend/plugin/plugin-backend.js';
import { DEFAULTS } from '../../agent/engine/request.js';
import type { Layer } from '../../agent/model/ops.js';
import { median } from '../../agent/util/median.js';
import { runOpCases } from '../backend/op-cases.js';
import { WEBGPU_SKIPS } from '../plugins/webgpu/cases.js';
import { modelAgreement } from '../support/agreement.js';
import { CACHE } from '../support/requirements.js';
import { CHUNK, DECODED_TOKENS, modelOf, PROMPT_TOKENS, SESSION, step } from './gpu-steps.js';

const ROUNDS = 7;
const INT8_GAIN = 2.1;
const SHARE_OF_OPENCL = 0.7;

const { values: flags, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    'prefill-shape': { type: 'string', default: 'Phi-3.5-mini' },
    'opencl-shape': { type: 'string', default: 'Qwen3-8B' },
  },
});

const plugin = (kind: string, variant = '') =>
  new PluginBackend(kind, { cacheFolder: join(CACHE, 'bench'), env: { HEXLING_WEBGPU_VARIANT: variant } });

async function loaded(backend: PluginBackend, layers: readonly Layer[], options: Partial<SessionOptions> = {}) {
  console.log(`${backend.name}: ${(await backend.open({ ...SESSION, ...options })).device}`);
  for (const layer of layers) await backend.load(layer);
  return backend;
}

/** Each back end's median of tokens a second. They take turns, and the first two rounds warm up. */
async function rates(backends: PluginBackend[], tokens: number, work: (backend: PluginBackend) => Promise<unknown>) {
  const seconds = backends.map((): number[] => []);
  for (let round = 0; round < 2 + ROUNDS; round++) {
    for (const [index, backend] of backends.entries()) {
      const start = performance.now();
      await work(backend);
      seconds[index].push((performance.now() - start) / 1000);
    }
  }
  return seconds.map((times) => tokens / median(times.slice(2)));
}

function report(what: string, rate: number, base: number, target = 0): void {
  const verdict = target === 0 ? '' : `; the target of ${target} is ${rate / base >= target ? 'met' : 'MISSED'}`;
  console.log(
    `${what}: ${rate.toFixed(0)} against ${base.toFixed(0)} tokens/s, ${(rate / base).toFixed(2)}×${verdict}`,
  );
  if (rate / base < target) process.exitCode = 1;
}

async function ops(): Promise<void> {
  const [matvecs, tiles] = ['matvec', 'tile'].map((kind) => variants.filter((name) => name.startsWith(kind)));
  const shapes = tiles.map((tile, i) => `${tile},${matvecs[i % matvecs.length]}`);
  const settings = [
    ...shapes.flatMap((shape) => [[shape, 'int8'] as const, [shape, 'f32'] as const]),
    ...(variants.includes('subgroups') ? tiles.map((tile) => [`${tile},subgroups`, 'int8'] as const) : []),
  ];
  const suites = settings.map(async ([variant, activations]) => {
    const results = await runOpCases(() => plugin('webgpu', variant), { activations, skips: WEBGPU_SKIPS });
    const [passed, failed] = ['passed', 'failed'].map((kind) => results.filter(({ outcome }) => outcome === kind));
    console.log(`op suite, ${activations}, ${variant}: ${passed.length} passed, ${failed.length} failed`);
    for (const { name, reason } of failed.slice(0, 3)) console.log(`  ${name}: ${reason}`);
    if (failed.length > 0) process.exitCode = 1;
  });
  await Promise.all(suites);
}

async function prefill(): Promise<void> {
  const { layers, vocabSize } = await modelOf(flags['prefill-shape']);
  const session = { context: CHUNK };
  const tiles = variants.filter((name) => name.startsWith('tile'));
  const backends = await Promise.all([
    loaded(plugin('webgpu'), layers, session),
    loaded(plugin('webgpu', variants.includes('subgroups') ? 'subgroups' : ''), layers, session),
    ...tiles.map((tile) => loaded(plugin('webgpu', tile), layers, { ...session, activations: 'f32' })),
  ]);
  const prompt = (backend: PluginBackend) => step(backend, layers, 0, PROMPT_TOKENS);
  const [int8, subgroups, ...floats] = await rates(backends, PROMPT_TOKENS, prompt);
  const name = `prefill ${flags['prefill-shape']}`;
  report(`${name}, int8 against f32 on its fastest tile`, int8, Math.max(...floats), INT8_GAIN);
  for (const [index, tile] of tiles.entries()) report(`${name}, int8 against f32 on ${tile}`, int8, floats[index]);
  if (variants.includes('subgroups')) report(`${name}, with subgroups against without`, subgroups, int8);
  const { klDivergence } = modelAgreement(await prompt(backends[0]), await prompt(backends[2]), vocabSize);
  console.log(`${name}, KL divergence of int8 from f32: ${klDivergence.toPrecision(2)}`);
  await Promise.all(backends.map((backend) => backend.close()));
}

async function opencl(): Promise<void> {
  const { layers } = await modelOf(flags['opencl-shape']);
  // One after the other, as OpenCL times its kernels while it loads.
  const backends: PluginBackend[] = [];
  for (const kind of ['webgpu', 'opencl']) backends.push(await loaded(plugin(kind), layers, { slots: 4 }));
  const compare = async (what: string, tokens: number, work: Parameters<typeof rates>[2], target?: number) => {
    const [ours, theirs] = await rates(backends, tokens, work);
    report(`${flags['opencl-shape']} against opencl, ${what}`, ours, theirs, target);
  };
  const decode = (depth: number, slots: number) => async (backend: PluginBackend) => {
    for (let i = 0; i < DECODED_TOKENS; i++) await step(backend, layers, depth + i, 1, slots, { topK: DEFAULTS.topK });
  };
  await compare('decode', DECODED_TOKENS, decode(0, 1), SHARE_OF_OPENCL);
  await compare('decode of 4 sequences', 4 * DECODED_TOKENS, decode(0, 4));
  await compare('prefill', PROMPT_TOKENS, (backend) => step(backend, layers, 0, PROMPT_TOKENS), SHARE_OF_OPENCL);
  for (const backend of backends) for (let at = 0; at < 3584; at += CHUNK) await step(backend, layers, at, CHUNK);
  await compare('decode from position 3,584', DECODED_TOKENS, decode(3584, 1));
  await Promise.all(backends.map((backend) => backend.close()));
}

const probe = plugin('webgpu');
const findings = await probe.diagnose().finally(() => probe.close());
for (const { subject, detail } of findings) console.log(`${subject}: ${detail}`);
const variants = findings.find(({ subject }) => subject === 'WebGPU variants')?.detail.split(' ') ?? [];

const parts: Record<string, () => Promise<void>> = { ops, prefill, opencl };
for (const name of positionals.length > 0 ? positionals : Object.keys(parts)) {
  if (!(name in parts)) throw new Error(`choose from ${Object.keys(parts).join(', ')}`);
  await parts[name]();
}
