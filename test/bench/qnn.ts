// qnn and real models, on the NPU or, with HEXLING_HTP_EMULATOR=1, on the emulator. Exits with 1 on a miss.
//
//     npx tsx test/bench/qnn.ts agree [Q] [MODEL]  prefills every block on qnn, decodes on the CPU, and compares with the CPU
//     npx tsx test/bench/qnn.ts start [Q]          times a first and a second start of blocks 10 to 13
import { ok } from 'node:assert';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { PluginBackend } from '../../agent/backend/plugin/plugin-backend.js';
import { noise } from '../../agent/backend/self-test-layers.js';
import { openModel } from '../../agent/model/model.js';
import { loadTokenizer } from '../../agent/model/tokenizer/tokenizer.js';
import type { WeightType } from '../../agent/model/weight-types.js';
import { batchOf } from '../../agent/runtime/batch.js';
import type { BackendStatus, EngineEvent } from '../../agent/runtime/status.js';
import { UNLIKE_CALIBRATION } from '../plugins/htp/qnn/texts.js';
import { assertModelAgrees, MIN_TOKENS, modelAgreement } from '../support/agreement.js';
import { realModel } from '../support/real-model.js';
import { openStepper, type Stepper } from '../support/stepper.js';

const [mode, type = 'Q8_0', modelName] = process.argv.slice(2);
const path = (await realModel(type as WeightType, modelName)) as string;
const cacheFolder = mkdtempSync(join(tmpdir(), 'hexling-qnn-bench-'));
const onEvent = ({ message }: EngineEvent) => console.log(new Date().toISOString(), message);

/** A miss does not stop the other comparisons, which take long to set up. */
function check(assertion: () => unknown): void {
  try {
    assertion();
  } catch (error) {
    console.error(String(error));
    process.exitCode = 1;
  }
}

async function agree() {
  const model = await openModel(path, { context: 2 * MIN_TOKENS });
  const tokenizer = loadTokenizer(model.gguf.metadata);
  const blocks = `qnn:0-${model.layers.length - 3}`;
  const options = { placement: 'cpu', threads: 1, maxOutputs: MIN_TOKENS, cacheFolder, onEvent };
  const [qnn, cpu] = [
    await openStepper(model, { ...options, prefillPlacement: blocks }),
    await openStepper(model, options),
  ];

  async function logitsOf(stepper: Stepper, tokens: number[]) {
    const prefill = await stepper.step(batchOf(tokens, 0, MIN_TOKENS, MIN_TOKENS));
    const decode = await stepper.step(batchOf(tokens, MIN_TOKENS, 2 * MIN_TOKENS, MIN_TOKENS));
    return { prefill, decode };
  }

  try {
    for (const [name, text] of Object.entries(UNLIKE_CALIBRATION)) {
      const tokens = tokenizer.encode(text);
      ok(tokens.length >= 2 * MIN_TOKENS, `${name} is too short`);
      const [actual, expected] = [await logitsOf(qnn, tokens), await logitsOf(cpu, tokens)];
      for (const phase of ['prefill', 'decode'] as const) {
        console.log(name, phase, modelAgreement(actual[phase], expected[phase], model.vocabSize));
        check(() => assertModelAgrees(actual[phase], expected[phase], model.vocabSize));
      }
    }
    const { device, counters } = qnn.backends().find(({ name }) => name === 'qnn') as BackendStatus;
    console.log(device, counters);
    ok(qnn.prefillPlacement?.includes(blocks) && counters.redone === 0, 'the prompts did not all run on qnn');
  } finally {
    await Promise.all([qnn.close(), cpu.close()]);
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
