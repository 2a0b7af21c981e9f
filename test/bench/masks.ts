// What masks cost the default model's decoding: `npx tsx test/bench/masks.ts [THREADS] [ROUNDS]`. Each round answers
// under a schema, and writes as many tokens freely after the same prompt.
import { cpus } from 'node:os';
import { join } from 'node:path';
import { monitorEventLoopDelay } from 'node:perf_hooks';
import { openEngine } from '../../agent/engine/engine.js';
import { DEFAULT_MODEL, resolveModel } from '../../agent/model/resolve.js';
import { CACHE } from '../support/requirements.js';
import { objectOf } from '../support/schemas.js';
import { alternate, printRows, rowOf } from './versus/rounds.js';

const [threads = 2, rounds = 7] = process.argv.slice(2).map(Number);
const modelPath = await resolveModel(DEFAULT_MODEL, { folder: join(CACHE, 'models') });
const engine = await openEngine({ modelPath, context: 512, threads, speculation: 'off' });

const text = { type: 'string', maxLength: 200 };
const celsius = { type: 'number', minimum: -40, maximum: 125 };
const formatted = (format: string) => ({ type: 'string', format });
const fields = Array.from({ length: 300 }, (_, n) => [
  `reading_${n}`,
  { type: 'integer', minimum: 0, maximum: 99 + n },
]);
const SCHEMAS = {
  'any object': { type: 'object' },
  'three fields': objectOf({ summary: text, severity: { enum: ['low', 'high'] }, celsius }),
  'formats and a pattern': objectOf({
    at: formatted('date-time'),
    id: formatted('uuid'),
    summary: { ...text, pattern: '^[A-Z].*$' },
  }),
  '300 fields': { type: 'object', properties: Object.fromEntries(fields), required: fields.map(([name]) => name) },
};

const content = 'The fan in cabinet 2 has stopped and the board is at 91 °C. Write a detailed report in JSON.';
const request = { prompt: { messages: [{ role: 'user', content }] }, seed: 1, maxTokens: 64 };
const stalls = monitorEventLoopDelay({ resolution: 1 });
const rows = [];
stalls.enable();
for (const [name, schema] of Object.entries(SCHEMAS)) {
  const { tokens } = await engine.generate({ ...request, schema });
  const speedOf = (options: object) => async () =>
    (await engine.generate({ ...request, ...options })).timings.decodeTps;
  const [held, free] = await alternate(rounds, [speedOf({ schema }), speedOf({ maxTokens: tokens.length })]);
  rows.push(rowOf({ work: `${name}, ${tokens.length} tokens`, unit: 'tokens/s', target: 0.9 }, held, free));
}
await engine.close();
console.log(`${cpus()[0].model}; with a schema against without`);
printRows(rows, threads);
console.log(`Longest stall of the event loop: ${Math.round(stalls.max / 1e6)} ms`);
