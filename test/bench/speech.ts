// Whisper against whisper.cpp and faster-whisper, in alternating rounds. It needs flite, and a Python (`PYTHON`) with
// `pip install pywhispercpp==1.5.1 faster-whisper transformers torch`; the last two only convert the model.
//
//     npm run bench -- speech [--model whisper-base] [--types Q8_0,F16] [--threads 2] [--rounds 3] [--only command]
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { parseArgs } from 'node:util';
import { printTable } from '../../agent/cli/output.js';
import { SAMPLE_RATE } from '../../agent/model/media/log-mel.js';
import type { WeightType } from '../../agent/model/weight-types.js';
import { packagePath } from '../../agent/util/package-path.js';
import { SPEECH, speak, wavOf, wordErrors } from '../support/audio.js';
import { FOLDER, forFasterWhisper, modelFiles, PYTHON } from './speech/models.js';
import { alternate, meetsTarget, type Row, rowOf } from './versus/rounds.js';

const { values } = parseArgs({
  args: process.argv.slice(3),
  options: {
    model: { type: 'string', default: 'whisper-base' },
    types: { type: 'string', default: 'Q8_0,F16' },
    threads: { type: 'string', default: '2' },
    rounds: { type: 'string', default: '3' },
    only: { type: 'string', default: '' },
  },
});

const prose = readFileSync(packagePath('test/fixtures/prose.txt'), 'utf8').split(/(?<=\.)\s+/);
const TEXTS = { command: SPEECH.english.text, talk: prose.slice(0, 6).join(' ') };

async function start(name: string, program: string, script: string, ...args: string[]) {
  const command = [packagePath(`test/bench/speech/${script}`), ...args, values.threads];
  const child = spawn(program, command, { stdio: ['pipe', 'pipe', 'inherit'] });
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  const reply = async (): Promise<string> => {
    const { done, value } = await lines.next();
    if (done) throw new Error(`${name} has ended`);
    return JSON.parse(value);
  };
  await reply();
  return {
    name,
    async transcribe(path: string) {
      const startedAt = performance.now();
      child.stdin.write(`${path}\n`);
      return { text: await reply(), seconds: (performance.now() - startedAt) / 1000 };
    },
    peakMb: () => 1.024e-3 * Number(/VmHWM:\s*(\d+)/.exec(readFileSync(`/proc/${child.pid}/status`, 'utf8'))?.[1]),
    stop: () => child.kill() && once(child, 'exit'),
  };
}

function cellsOf(row: Row, rival: string): string[] {
  const figures = `${row.ours.toPrecision(3)} against ${row.theirs.toPrecision(3)} ${row.unit}`;
  const ratio = `${row.ratio.toFixed(2)}× (${row.spread.map((each) => each.toFixed(2)).join(' to ')})`;
  return [
    row.work,
    rival,
    figures,
    ratio,
    row.target ? `target ${row.target}×: ${meetsTarget(row) ? 'met' : 'MISSED'}` : '',
  ];
}

for (const type of values.types.split(',') as WeightType[]) {
  const { gguf, bin } = await modelFiles(values.model, type);
  const sides = [await start('Hexling', process.execPath, 'hexling.mjs', gguf)];
  // Flash attention is not always whisper.cpp's best setting.
  const rivals = [
    ['whisper.cpp', bin],
    ['whisper.cpp, flash attention', bin],
  ];
  if (type === 'Q8_0') rivals.push(['faster-whisper', await forFasterWhisper(values.model)]);
  for (const [name, model] of rivals) sides.push(await start(name, PYTHON, 'rivals.py', name, model));

  const table: string[][] = [];
  const compare = (heading: Parameters<typeof rowOf>[0], [ours, ...theirs]: number[][]) => {
    for (const [index, [rival]] of rivals.entries()) {
      const target = rival.startsWith('whisper.cpp') ? heading.target : undefined;
      table.push(cellsOf(rowOf({ ...heading, target }, ours, theirs[index]), rival));
    }
  };
  for (const [work, text] of Object.entries(TEXTS).filter(([name]) => name.includes(values.only))) {
    const [samples, path] = [await speak('flite', text), join(FOLDER, `${work}.wav`)];
    writeFileSync(path, wavOf(samples));
    const length = samples.length / SAMPLE_RATE;
    if (table.length === 0) for (const side of sides) await side.transcribe(path);
    const results = await alternate(
      Number(values.rounds),
      sides.map((side) => () => side.transcribe(path)),
    );
    const speeds = results.map((runs) => runs.map(({ seconds }) => length / seconds));
    compare({ work: `Speed, a ${work} of ${length.toFixed(0)} s`, unit: '× real time', target: 0.9 }, speeds);
    const errors = results.map(([run], index) => `${sides[index].name} ${wordErrors(run.text, text)}`);
    console.log(`Wrong words in the ${work}: ${errors.join('; ')}`);
  }
  compare(
    { work: 'Peak memory', unit: 'MB', target: 1, lowerIsBetter: true },
    sides.map((side) => [side.peakMb()]),
  );
  for (const side of sides) await side.stop();
  console.log(`${values.model} ${type}, --threads ${values.threads}`);
  printTable(table);
}
