// What the event loop spends on text: loading a vocabulary, tokenizing, and sampling. Run: npx tsx test/bench/text.ts
import { readFileSync } from 'node:fs';
import { printTable } from '../../agent/cli/output.js';
import { Sampler } from '../../agent/engine/sampling.js';
import { loadTokenizer } from '../../agent/model/tokenizer/tokenizer.js';
import { packagePath } from '../../agent/util/package-path.js';
import { packagedMetadata } from '../support/vocabularies.js';

function medianMs(repeats: number, work: () => unknown): string {
  const times = Array.from({ length: repeats }, () => {
    const start = performance.now();
    work();
    return performance.now() - start;
  });
  return `${times.sort((a, b) => a - b)[repeats >> 1].toFixed(2)} ms`;
}

const metadata = packagedMetadata('qwen2');
const before = process.memoryUsage().arrayBuffers;
const rows = [['load Qwen3 vocabulary, first time', medianMs(1, () => loadTokenizer(metadata))]];
rows.push(['buffers that this allocates', `${((process.memoryUsage().arrayBuffers - before) / 1e6).toFixed(1)} MB`]);
const tokenizer = loadTokenizer(metadata);

const prose = readFileSync(packagePath('test/fixtures/prose.txt'), 'utf8');
for (const [name, unit] of Object.entries({ prose, 'one word': 'ab', spaces: ' ' })) {
  const text = ''.padEnd(65536, unit);
  rows.push([`tokenize 64 KB of ${name}`, medianMs(5, () => tokenizer.encode(text))]);
}

// Roughly normal, with a deviation of 2.
const logits = Float32Array.from({ length: 248_320 }, () => 4 * (Math.random() + Math.random() + Math.random()));
const settings = { greedy: { temperature: 0 }, defaults: {}, 'top-p alone': { topK: 0, minP: 0 } };
for (const [name, options] of Object.entries(settings)) {
  const sampler = new Sampler(options, []);
  rows.push([`sample ${logits.length} logits, ${name}`, medianMs(101, () => sampler.next(logits))]);
}
printTable(rows, [1]);
