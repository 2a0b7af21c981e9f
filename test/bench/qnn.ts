// qnn and the default model, on the NPU or, with HEXLING_HTP_EMULATOR=1, on the emulator. Exits with 1 on a miss.
//
//     npx tsx test/bench/qnn.ts agree [Q]    prefills every block on qnn, decodes on the CPU, and compares with the CPU
//     npx tsx test/bench/qnn.ts start [Q]    times a first and a second start of blocks 10 to 13
import { ok } from 'node:assert';
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { PluginBackend } from '../../agent/backend/plugin/plugin-backend.js';
import { noise } from '../../agent/backend/self-test-layers.js';
import { openModel } from '../../agent/model/model.js';
import { loadTokenizer } from '../../agent/model/tokenizer/tokenizer.js';
import type { WeightType } from '../../agent/model/weight-types.js';
import { batchOf } from '../../agent/runtime/batch.js';
import { packagePath } from '../../agent/util/package-path.js';
import { assertModelAgrees, MIN_TOKENS } from '../support/agreement.js';
import { realModel } from '../support/real-model.js';
import { openStepper } from '../support/stepper.js';

const [mode, type = 'Q8_0'] = process.argv.slice(2);
const path = (await realModel(type as WeightType)) as string;
const cacheFolder = mkdtempSync(join(tmpdir(), 'hexling-qnn-bench-'));

async function agree() {
  const model = await openModel(path, { context: 2 * MIN_TOKENS });
  const text = readFileSync(packagePath('test/fixtures/prose.txt'), 'utf8');
  const tokens = loadTokenizer(model.gguf.metadata).encode(text);

  async function logitsWith(prefillPlacement: string) {
    const options = { placement: 'cpu', prefillPlacement, threads: 1, maxOutputs: MIN_TOKENS, cacheFolder };
    const stepper = await openStepper(model, options);
    try {
      const prefill = await stepper.step(batchOf(tokens, 0, MIN_TOKENS, MIN_TOKENS));
      const decode = new Float32Array(prefill.length);
      for (let at = MIN_TOKENS; at < 2 * MIN_TOKENS; at++) {
        decode.set(await stepper.step(batchOf(tokens, at, at + 1, 1)), (at - MIN_TOKENS) * model.vocabSize);
      }
      return { prefill, decode, ran: stepper.prefillPlacement, backends: stepper.backends() };
    } finally {
      await stepper.close();
    }
  }

  const [actual, expected] = [await logitsWith('qnn:0-29'), await logitsWith('cpu')];
  console.log(
    actual.ran,
    actual.backends.find(({ name }) => name === 'qnn'),
  );
  ok(actual.ran?.includes('qnn:0-29'), 'the prompt did not run on qnn');
  for (const phase of ['decode', 'prefill'] as const) {
    console.log(phase, assertModelAgrees(actual[phase], expected[phase], model.vocabSize));
  }
}

/** From starting the process until the chunk's graph is in memory, with every graph of the split in the cache. */
async function timeStart() {
  const model = await openModel(path, { context: 4096 });
  const layers = model.layers.slice(11, 15);
  const startedAt = performance.now();
  const qnn = new PluginBackend('qnn', { cacheFolder });
  try {
    const { device } = await qnn.open({
      context: 4096,
      slots: 1,
      maxRows: 128,
      maxOutputs: 1,
      threads: 1,
      activations: 'f32',
    });
    await qnn.prepare(layers);
    for (const layer of layers) await qnn.load(layer);
    const readyMs = performance.now() - startedAt;
    const { counters } = await qnn.run({
      ...batchOf([0, 0], 0, 2, 1),
      first: 11,
      last: 14,
      input: noise(2 * model.width, 1),
    });
    return { device, compiles: counters.compiles, ms: Math.round(readyMs + counters.graph_load_ms) };
  } finally {
    await qnn.close();
  }
}

async function start() {
  const [first, second] = [await timeStart(), await timeStart()];
  console.log({ first, second, ratio: first.ms / second.ms });
  ok(second.compiles === 0 && first.ms >= 10 * second.ms, 'a second start must compile nothing and be 10 times faster');
}

try {
  ok(mode === 'agree' || mode === 'start', 'give agree or start');
  await (mode === 'agree' ? agree() : start());
} finally {
  rmSync(cacheFolder, { recursive: true, force: true });
}
