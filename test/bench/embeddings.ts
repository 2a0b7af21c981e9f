// Embeddings against node-llama-cpp: the same real models' files, the same threads, alternating runs.
//
//     npm run bench -- embed [--threads 1,2] [--rounds 5] [--type Q8_0,F16] [--model all-minilm-l6-v2] [--widest]
//
// With --widest the rival is not held to AVX2.

import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { resolveModel } from '../../agent/model/resolve.js';
import { CACHE } from '../support/requirements.js';
import { Contender } from './versus/contender.js';
import { installRival } from './versus/rival.js';
import { alternate, printRows, rowOf } from './versus/rounds.js';

interface Figures {
  passages_per_second: number;
  queries_per_second: number;
  peak_rss_mb: number;
  vector: number[];
}

const { values } = parseArgs({
  args: process.argv.slice(3),
  options: {
    threads: { type: 'string', default: '2' },
    rounds: { type: 'string', default: '5' },
    type: { type: 'string', default: 'Q8_0' },
    widest: { type: 'boolean' },
    model: { type: 'string', default: 'all-minilm-l6-v2,e5-small-v2' },
  },
});

const dot = (a: number[], b: number[]) => a.reduce((sum, value, at) => sum + value * b[at], 0);

for (const name of values.model
  .split(',')
  .flatMap((model) => values.type.split(',').map((type) => `${model}:${type}`))) {
  const modelPath = await resolveModel(name, { folder: join(CACHE, 'models') });
  for (const threads of values.threads.split(',').map(Number)) {
    const setup = {
      modelPath,
      threads,
      passages: 12,
      queries: 48,
      rivalFolder: installRival(process.arch, values.widest),
    };
    const sides = [await Contender.start('hexling-embed', setup)];
    // Flash attention is not always the rival's best setting, so it runs both ways and the better counts.
    for (const flashAttention of [true, false])
      sides.push(await Contender.start('llama-cpp-embed', { ...setup, flashAttention }));
    const [ours, ...rivals] = await alternate(
      Number(values.rounds),
      sides.map((side) => () => side.measure<Figures>()),
    );
    for (const side of sides) await side.stop();

    const [a, b] = [ours[0].vector, rivals[0][0].vector];
    const cosine = dot(a, b) / Math.sqrt(dot(a, a) * dot(b, b));
    if (!(cosine > 0.99)) throw new Error(`the two sides compute different vectors, with a cosine of ${cosine}`);
    const compare = (heading, key: Exclude<keyof Figures, 'vector'>) =>
      rivals
        .map((theirs) =>
          rowOf(
            heading,
            ours.map((figures) => figures[key]),
            theirs.map((figures) => figures[key]),
          ),
        )
        .sort((one, other) => (heading.lowerIsBetter ? one.theirs - other.theirs : other.theirs - one.theirs))[0];
    printRows(
      [
        compare({ work: `Passages, ${name}`, unit: 'texts/s', target: 1 }, 'passages_per_second'),
        compare({ work: `Queries, ${name}`, unit: 'texts/s', target: 1 }, 'queries_per_second'),
        compare({ work: `Peak memory, ${name}`, unit: 'MB', target: 1, lowerIsBetter: true }, 'peak_rss_mb'),
      ],
      threads,
    );
  }
}
