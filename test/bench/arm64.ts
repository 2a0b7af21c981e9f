// Our arm64 code beside llama.cpp's, counted under qemu and modelled by llvm-mca. A busy machine changes no figure.
//
//     npm run bench -- arm64                  kernels, then tokens, on every core and on two Nodes: half an hour
//     npm run bench -- arm64 kernels --only 'Q4_0|Q8_0' --core cortex-a76 --node 20 [--traces FOLDER]
//     npm run bench -- arm64 tokens --mix Q8_0                the whole process, on the Qwen3-0.6B shape
//     npm run bench -- arm64 depth --depth 4096 --kv-type int8
//     npm run bench -- arm64 embed                            a passage and a query, on all-MiniLM-L6-v2 in Q8_0
//     npm run bench -- arm64 speech                           a window and a token of Whisper, beside whisper.cpp
//     npm run bench -- arm64 baseline                         rewrites the counts that CI holds us to
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { printNote, printTable } from '../../agent/cli/output.js';
import { resolveModel } from '../../agent/model/resolve.js';
import { makeArm64Root } from '../../scripts/packaging/arm64-root.js';
import { generateModel, type Mix, REAL_SHAPES } from '../support/generated-model.js';
import { CACHE } from '../support/requirements.js';
import { disassemble, modelCycles } from './arm64/cycles.js';
import { countWindows, sourcePath, type Window } from './arm64/emulator.js';
import { BASELINE, CORES, type Core, ourKernels, rivalKernels } from './arm64/kernels.js';
import { arm64NodePath } from './arm64/runtimes.js';
import { makeSpeechModel, ourSpeech, rivalSpeech } from './arm64/speech.js';
import { installRival } from './versus/rival.js';

const { values, positionals } = parseArgs({
  args: process.argv.slice(3),
  allowPositionals: true,
  options: {
    core: { type: 'string', default: Object.keys(CORES).join() },
    node: { type: 'string', default: '20,22' },
    only: { type: 'string', default: '' },
    traces: { type: 'string' },
    mix: { type: 'string', default: 'Q4_0' },
    'no-rival': { type: 'boolean' },
    depth: { type: 'string', default: '4096' },
    'kv-type': { type: 'string' },
  },
});
const cores = values.core.split(',') as Core[];
const nodes = values.node.split(',').map(Number);

/** Ours, then theirs and the ratio if the rival has such a figure. */
function compared(ours: number, theirs: number | undefined): string {
  return theirs ? `${ours.toFixed(2)} / ${theirs.toFixed(2)} = ${(ours / theirs).toFixed(2)}` : ours.toFixed(2);
}

/** Q6_K's share of the multiply-adds in a Q4_K_M file of Qwen3-0.6B. Prefill leaves out the output head. */
const Q6_K_SHARE = { decode: 0.36, prefill: 0.133 };

/** By kernel: its instructions, then its cycles on each of the `models`. */
function figuresOf(windows: readonly Window[], models: readonly string[]): Map<string, number[]> {
  const figures = new Map(
    windows.map((window) => [window.name, [window.instructions, ...models.map((model) => modelCycles(window, model))]]),
  );
  for (const [phase, share] of Object.entries(Q6_K_SHARE)) {
    const [four, six] = ['Q4_K', 'Q6_K'].map((type) => figures.get(`${type} ${phase}`));
    const mixed = six && four?.map((figure, at) => (1 - share) * figure + share * six[at]);
    if (mixed) figures.set(`Q4_K_M ${phase}`, mixed);
  }
  return figures;
}

function kernels(): void {
  for (const core of cores) {
    const { models } = CORES[core];
    const theirs = figuresOf(values['no-rival'] ? [] : rivalKernels(core, values.only), models);
    for (const node of nodes) {
      const ours = ourKernels(core, node, values.only);
      console.log(`\n${core}, Node ${node}: ours / llama.cpp's, per 16 multiply-adds or 16 values`);
      printTable([
        ['Kernel', 'Instructions', ...models.map((model) => `Cycles, ${model}`)],
        ...[...figuresOf(ours, models)].map(([name, figures]) => [
          name,
          ...figures.map((figure, at) => compared(figure, theirs.get(name)?.[at])),
        ]),
      ]);
      for (const { name, words } of values.traces ? ours : []) {
        writeFileSync(join(values.traces, `${core} ${node} ${name}.s`), disassemble(words).join('\n'));
      }
    }
  }
}

interface Counted {
  script: string;
  model: string;
  modelPath: string;
  unit: string;
}

async function generated(script: string): Promise<Counted> {
  const modelPath = await generateModel({ ...REAL_SHAPES['Qwen3-0.6B'], mix: values.mix as Mix });
  return { script, model: `Qwen3-0.6B ${values.mix}`, modelPath, unit: 'token' };
}

/** Millions of instructions a unit, in all threads. */
function countProcess(core: Core, node: number, { script, modelPath }: Counted, setup: object): Map<string, number> {
  const command = [arm64NodePath(node), sourcePath(script), JSON.stringify({ ...setup, modelPath })];
  // The race between the variants would time qemu, and not the core.
  process.env.HEXLING_CPU_KERNELS = CORES[core].variant;
  const windows = countWindows(core, command, { trace: false });
  return new Map(windows.map(({ name, instructions }) => [name, instructions / 1e6]));
}

function compareProcesses(counted: Counted, setup: object, rivalSetup?: object): void {
  for (const core of cores) {
    const theirs = rivalSetup && countProcess(core, nodes[0], counted, rivalSetup);
    for (const node of nodes) {
      const ours = countProcess(core, node, counted, setup);
      console.log(`\n${core}, Node ${node}, ${counted.model}: millions of instructions a ${counted.unit}`);
      printTable([...ours].map(([name, count]) => [name, compared(count, theirs?.get(name))]));
    }
  }
}

function compareSides(counted: Counted, setup: object): void {
  const rival = values['no-rival'] ? undefined : { ...setup, side: 'llama-cpp', rivalFolder: installRival('arm64') };
  compareProcesses(counted, { ...setup, side: 'hexling' }, rival);
}

async function tokens(): Promise<void> {
  compareSides(await generated('tokens.mjs'), { threads: 1, context: 256, prefill: 32, decode: 8, depth: 0 });
}

async function depth(): Promise<void> {
  compareProcesses(await generated('depth.mjs'), { depth: Number(values.depth), kvType: values['kv-type'] });
}

async function embed(): Promise<void> {
  const model = 'all-minilm-l6-v2:Q8_0';
  const modelPath = await resolveModel(model, { folder: join(CACHE, 'models') });
  compareSides({ script: 'embed.mjs', model, modelPath, unit: 'text' }, { threads: 1 });
}

async function speech(): Promise<void> {
  await makeSpeechModel();
  for (const core of cores) {
    const theirs = values['no-rival'] ? [] : rivalSpeech(core);
    for (const node of nodes) {
      const ours = ourSpeech(core, node);
      console.log(`\n${core}, Node ${node}, one block of whisper-base in Q8_0: millions of instructions`);
      printTable(
        ours.map(({ name, instructions }, at) => [name, compared(instructions / 1e6, theirs[at]?.instructions / 1e6)]),
      );
    }
  }
}

function baseline(): void {
  const counts = (core: Core) => ourKernels(core, 20).map(({ name, instructions }) => [name, +instructions.toFixed(3)]);
  const all = (Object.keys(CORES) as Core[]).map((core) => [core, Object.fromEntries(counts(core))]);
  writeFileSync(BASELINE, `${JSON.stringify(Object.fromEntries(all), null, 2)}\n`);
}

const PARTS = { kernels, tokens, depth, embed, speech, baseline };
const parts = positionals.length > 0 ? positionals : ['kernels', 'tokens'];
if (!parts.every((part) => part in PARTS) || !cores.every((core) => core in CORES)) {
  printNote(`The parts are ${Object.keys(PARTS).join(', ')}, and the cores ${Object.keys(CORES).join(', ')}.`);
  process.exit(2);
}
makeArm64Root();
for (const part of parts) await PARTS[part]();
