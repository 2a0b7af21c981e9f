// One picture through SmolVLM-256M, against llama.cpp's AVX2 build on the same two files, in alternating rounds. It
// needs x86-64, and a Python (`PYTHON`) with `pip install xllamacpp==2026.10.11549`, which is llama.cpp's server.
//
//     npm run bench -- image [--types Q8_0,F16] [--threads 2] [--rounds 3]
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { cpus, tmpdir } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { parseArgs } from 'node:util';
import { ggufSource } from '../../agent/model/convert/source.js';
import { writeModel } from '../../agent/model/convert/write-model.js';
import { ggufValue } from '../../agent/model/gguf/metadata.js';
import { projectorPathOf } from '../../agent/model/vision/projector.js';
import type { WeightType } from '../../agent/model/weight-types.js';
import { packagePath } from '../../agent/util/package-path.js';
import { waves } from '../support/pictures.js';
import { realModel } from '../support/real-model.js';
import { REAL_VISION_MODEL } from '../support/vision-models.js';
import { alternate, printRows, type Row, rowOf } from './versus/rounds.js';

const { values } = parseArgs({
  args: process.argv.slice(3),
  options: {
    types: { type: 'string', default: 'Q8_0,F16' },
    threads: { type: 'string', default: '2' },
    rounds: { type: 'string', default: '3' },
  },
});

// Two tiles and the overview. llama.cpp cannot be made to take the overview alone.
const [WIDTH, HEIGHT] = [1024, 512];
// The two sides may frame the tiles a little differently.
const MOST_TOKENS_APART = 8;
// Flash attention is not always llama.cpp's best setting.
const RIVALS = { 'llama.cpp': '0', 'llama.cpp with flash attention': '1' };

const scratch = mkdtempSync(join(tmpdir(), 'hexling-bench-'));
let pictures = 0;

async function start(program: string, script: string, ...args: string[]) {
  const command = [packagePath('test/bench/image', script), ...args, values.threads];
  const child = spawn(program, command, { stdio: ['pipe', 'pipe', 'inherit'] });
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  const reply = async (): Promise<{ tokens: number; imageMs: number }> => {
    const { done, value } = await lines.next();
    if (done) throw new Error(`${script} has ended`);
    return JSON.parse(value);
  };
  await reply();
  return {
    /** A new picture each time, as both sides remember the last. */
    async ask() {
      const path = join(scratch, 'picture.png');
      writeFileSync(path, waves(WIDTH, HEIGHT, pictures++));
      const startedAt = performance.now();
      child.stdin.write(`${path}\n`);
      return { ...(await reply()), totalMs: performance.now() - startedAt };
    },
    peakMb: () => 1.024e-3 * Number(/VmHWM:\s*(\d+)/.exec(readFileSync(`/proc/${child.pid}/status`, 'utf8'))?.[1]),
    stop: () => child.kill() && once(child, 'exit'),
  };
}

/** llama.cpp would enlarge the picture to the size in the file. */
async function unenlarged(projector: string): Promise<string> {
  const { metadata, tensors } = await ggufSource(projector);
  const path = join(scratch, 'mmproj.gguf');
  const changed = new Map(metadata).set('clip.vision.preproc_image_size', ggufValue.u32(WIDTH));
  await writeModel({ metadata: changed, tensors }, new Map(), path);
  return path;
}

console.log(cpus()[0].model);
for (const type of values.types.split(',') as WeightType[]) {
  const model = (await realModel(type, REAL_VISION_MODEL)) as string;
  const projector = await unenlarged(projectorPathOf(model));
  const sides = [await start(process.execPath, 'hexling.mjs', model)];
  for (const flash of Object.values(RIVALS))
    sides.push(await start(process.env.PYTHON ?? 'python3', 'rival.py', model, projector, flash));
  const warm = await alternate(
    1,
    sides.map(({ ask }) => ask),
  );
  const tokens = warm.map(([run]) => run.tokens);
  if (Math.max(...tokens) > Math.min(...tokens) + MOST_TOKENS_APART)
    throw new Error(`the prompts differ: ${tokens.join(', ')} tokens`);

  const [ours, ...theirs] = await alternate(
    Number(values.rounds),
    sides.map(({ ask }) => ask),
  );
  const rows = Object.keys(RIVALS).flatMap((rival, index): Row[] => {
    const perMinute = (work: string, key: 'imageMs' | 'totalMs'): Row => {
      const [a, b] = [ours, theirs[index]].map((runs) => runs.map((run) => 60_000 / run[key]));
      return rowOf({ work: `${type}, ${work}, against ${rival}`, unit: 'a minute', target: 0.9 }, a, b);
    };
    return [perMinute('images encoded', 'imageMs'), perMinute('first tokens', 'totalMs')];
  });
  printRows(rows, Number(values.threads));
  console.log(`Peak memory, in the same order: ${sides.map((side) => side.peakMb().toFixed(0)).join(', ')} MB`);
  for (const side of sides) await side.stop();
}
rmSync(scratch, { recursive: true });
