// What one sender costs another, on the default model. Build first. docs/mqtt.md has the results.
//
//     npx tsx test/bench/neighbours.ts MODEL
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { HexlingClient } from '../../agent/index.js';
import { loadConfig } from '../../agent/service/config/load.js';
import { startAgent } from '../../agent/service/start.js';
import { median } from '../../agent/util/median.js';
import { Mosquitto } from '../support/mosquitto.js';

const ROUNDS = 5;
const STORY = { prompt: 'Tell a long story about a lighthouse.', max_tokens: 48, temperature: 0 };
const PATTERN = { type: 'object', properties: { story: { type: 'string', pattern: '.{1,200}' } }, required: ['story'] };

const state_dir = mkdtempSync(join(tmpdir(), 'hexling-neighbours-'));
const broker = await Mosquitto.start();
const flags = { broker: broker.url, state_dir, model: process.argv[2], placement: 'cpu', log: { level: 'silent' } };
const { agent, loadModels } = await startAgent(await loadConfig({ flags, env: {} }));
await loadModels();
const [quiet, greedy] = await Promise.all([0, 1].map(() => HexlingClient.connect({ broker: broker.url })));

/** Measures while `count` copies of `prompt` are kept in flight by the other client. */
async function beside<T>(count: number, prompt, measure: (answerMs: number[]) => Promise<T>): Promise<T> {
  const stop = new AbortController();
  const answerMs: number[] = [];
  const keepAsking = async () => {
    while (!stop.signal.aborted) {
      const { timings } = await greedy.ask(prompt, { signal: stop.signal });
      if (!stop.signal.aborted) answerMs.push(timings.total_ms - timings.queue_ms);
    }
  };
  const loops = Array.from({ length: count }, keepAsking);
  await sleep(200);
  return measure(answerMs).finally(() => {
    stop.abort();
    return Promise.all(loops);
  });
}

const speed = async () => (await quiet.ask(STORY)).timings.decode_tps;
const withPattern = { ...STORY, response_format: { type: 'json_schema', json_schema: { name: 's', schema: PATTERN } } };
await speed();
const ratios: number[] = [];
for (let round = 0; round < ROUNDS; round++)
  ratios.push((await beside(1, withPattern, speed)) / (await beside(1, STORY, speed)));

const turns = await beside(17, STORY, async (answerMs) => {
  const waits: number[] = [];
  for (let round = 0; round < ROUNDS; round++)
    waits.push((await quiet.ask({ prompt: 'Hi', max_tokens: 4 })).timings.queue_ms);
  return { longest_wait_ms: Math.max(...waits), median_wait_ms: median(waits), running_answer_ms: median(answerMs) };
});
console.log({ speed_beside_a_pattern_over_beside_plain: median(ratios), ratios, ...turns });

await Promise.all([quiet.close(), greedy.close()]);
await agent.stop({ drainMs: 0 });
await broker.stop();
rmSync(state_dir, { recursive: true });
