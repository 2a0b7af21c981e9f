// Hexling against node-llama-cpp: the same generated file, the same threads, alternating runs. Run nothing else meanwhile.
// The rival runs the library that it picks for this processor, and on x86 also its AVX2 one.
//
//     npm run bench                      the first three cases, on 2 threads
//     npm run bench -- all --threads 1,2 --chart docs/versus-llama-cpp.svg
//     npm run bench -- 4b depth --rounds 9
//
// Results collect in the test cache, and the chart is drawn from the latest of each case at this commit.
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { cpus } from 'node:os';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { printNote } from '../../agent/cli/output.js';
import { bytesPerStep } from '../../agent/model/layer.js';
import { openModel } from '../../agent/model/model.js';
import { buildInfo } from '../../agent/util/build-info.js';
import { generateModel, type Mix, REAL_SHAPES } from '../support/generated-model.js';
import { CACHE } from '../support/requirements.js';
import { barChart, writeChart } from './chart.js';
import { Contender, type Measurement, type Setup } from './versus/contender.js';
import { firstToken, throughMqtt } from './versus/latency.js';
import { installRival, RIVAL_VERSION } from './versus/rival.js';
import { alternate, printRows, type Row, rowOf } from './versus/rounds.js';

interface Case extends Partial<Pick<Setup, 'prefill' | 'depth'>> {
  shape: keyof typeof REAL_SHAPES;
  mix: Mix;
  decode: number;
  /** The target for decode against AVX2, where it is not 1. With it come targets for bandwidth and memory. */
  lead?: number;
  measure?: (setup: Setup, rounds: number) => Promise<Row[]>;
}

type Figure = Exclude<keyof Measurement, 'library'>;

/** The name of the rival's AVX2 library. */
const AVX2 = 'haswell';
const SMALL = { shape: 'Qwen3-0.6B', mix: 'Q4_0', decode: 64 } as const;
const CASES: Record<string, Case> = {
  q4_0: { ...SMALL, prefill: 512, lead: 1.15 },
  q4_k_m: { ...SMALL, mix: 'Q4_K_M' },
  q8_0: { ...SMALL, mix: 'Q8_0' },
  '4b': { shape: 'Qwen3-4B', mix: 'Q4_0', decode: 12, lead: 1.15 },
  qwen35: { ...SMALL, shape: 'Qwen3.5-0.8B', decode: 32 },
  gemma3: { ...SMALL, shape: 'Gemma-3-1B', decode: 32 },
  lfm2: { ...SMALL, shape: 'LFM2-1.2B', decode: 32 },
  depth: { ...SMALL, decode: 16, depth: 4096 },
  start: { ...SMALL, prefill: 16, measure: firstToken },
  mqtt: { ...SMALL, decode: 128, measure: throughMqtt },
};
const RESULTS = join(CACHE, `versus-llama-cpp-${buildInfo().commit}.json`);

async function race({ shape, mix, lead }: Case, setup: Setup, rounds: number): Promise<Row[]> {
  // Flash attention is not always the rival's best setting, so each library runs both ways and the better counts.
  const folders = process.arch === 'x64' ? [setup.rivalFolder, installRival()] : [setup.rivalFolder];
  const contenders = [await Contender.start('hexling', setup)];
  for (const rivalFolder of folders) {
    for (const flashAttention of [true, false]) {
      contenders.push(await Contender.start('llama-cpp', { ...setup, rivalFolder, flashAttention }));
    }
  }
  if (lead) contenders.push(await Contender.start('bandwidth', setup));
  const [ours, ...others] = await alternate(
    rounds,
    contenders.map((each) => () => each.measure()),
  );
  for (const each of contenders) await each.stop();

  const column = (results: Measurement[], key: Figure) => results.map((result) => result[key]);
  const rivals = others.slice(0, 2 * folders.length);
  const libraries = [...new Set(rivals.map(([{ library }]) => library))];
  /** A row for each library. */
  const compare = (heading, key: Figure) =>
    libraries.map(
      (library) =>
        rivals
          .filter(([first]) => first.library === library)
          .map((rival) =>
            rowOf({ ...heading, work: `${heading.work}, against ${library}` }, column(ours, key), column(rival, key)),
          )
          .sort((a, b) => (heading.lowerIsBetter ? a.theirs - b.theirs : b.theirs - a.theirs))[0],
    );
  const name = `${shape} ${mix}${setup.depth ? `, depth ${setup.depth}` : ''}`;
  const rows = compare({ work: `Decode, ${name}`, unit: 'tokens/s', target: 1 }, 'decode_tps');
  if (lead) {
    for (const row of rows) if (row.work.endsWith(AVX2)) row.target = lead;
    const bytes = (await openModel(setup.modelPath)).layers.reduce((sum, layer) => sum + bytesPerStep(layer), 0);
    const read = column(ours, 'decode_tps').map((tps) => (tps * bytes) / 1e9);
    for (const probe of ['plain_read', 'memcmp'] as const) {
      const limit = column(others[rivals.length], probe).map((rate) => rate / 1e9);
      rows.push(rowOf({ work: `Share of ${probe} bandwidth, ${name}`, unit: 'GB/s', target: 0.75 }, read, limit));
    }
    rows.push(
      ...compare({ work: `Peak memory, ${name}`, unit: 'MB', target: 0.75, lowerIsBetter: true }, 'peak_rss_mb'),
    );
  }
  if (setup.prefill)
    rows.push(...compare({ work: `Prefill ${setup.prefill}, ${name}`, unit: 'tokens/s', target: 1 }, 'prefill_tps'));
  return rows;
}

function drawChart(path: string, results: Record<string, Record<string, Row>>): void {
  const speeds = Object.keys(results).filter((work) => /^(Decode|Prefill)/.test(work));
  // The library that the rival picks comes first.
  const against = speeds[0].slice(speeds[0].lastIndexOf(', '));
  const works = speeds.filter((work) => work.endsWith(against));
  const threads = [...new Set(works.flatMap((work) => Object.keys(results[work])))].sort();
  const chart = barChart({
    title: `Speed relative to node-llama-cpp ${RIVAL_VERSION}${against}`,
    subtitle: `${cpus()[0].model.trim()}, Node ${process.versions.node}; generated weights; medians of alternating runs`,
    axis: { label: 'Hexling ÷ llama.cpp (above 1 is faster)' },
    series: threads.map((count) => `${count} thread${count === '1' ? '' : 's'}`),
    groups: works.map((label) => ({
      label: label.replace(against, ''),
      values: threads.map((count) => results[label][count] && Number(results[label][count].ratio.toFixed(2))),
    })),
  });
  writeChart(path, chart);
}

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    threads: { type: 'string', default: '2' },
    rounds: { type: 'string', default: '5' },
    chart: { type: 'string' },
  },
});
const usual = values.chart ? [] : Object.keys(CASES).slice(0, 3);
const names = positionals.includes('all') ? Object.keys(CASES) : positionals.length > 0 ? positionals : usual;
const unknown = names.find((name) => !(name in CASES));
if (unknown) {
  printNote(`There is no case ${unknown}; use all, or some of ${Object.keys(CASES).join(', ')}.`);
  process.exit(2);
}

const results = existsSync(RESULTS) ? JSON.parse(readFileSync(RESULTS, 'utf8')) : {};
for (const name of names) {
  const { shape, mix, decode, prefill = 0, depth = 0, measure } = CASES[name];
  const modelPath = await generateModel({ ...REAL_SHAPES[shape], mix });
  for (const threads of values.threads.split(',').map(Number)) {
    const setup = {
      modelPath,
      threads,
      prefill,
      decode,
      depth,
      context: depth > 0 ? depth + 256 : 4096,
      rivalFolder: installRival(process.arch, true),
    };
    const rows = await (measure ?? race.bind(undefined, CASES[name]))(setup, Number(values.rounds));
    printRows(rows, threads);
    for (const row of rows) results[row.work] = { ...results[row.work], [threads]: row };
    writeFileSync(RESULTS, JSON.stringify(results, null, 2));
  }
}
if (values.chart) drawChart(values.chart, results);
