// The two comparisons that time whole commands: from a cold process to its first token, and the way through MQTT.
import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { HexlingClient } from '../../../agent/index.js';
import { startEmbeddedBroker } from '../../../agent/service/broker/embedded-broker.js';
import { benchTokens } from '../../../agent/tools/bench/trial.js';
import { packagePath } from '../../../agent/util/package-path.js';
import { type Setup, scriptOf } from './contender.js';
import { alternate, type Row, rowOf } from './rounds.js';

const CLI = packagePath('dist/agent/cli/main.js');
const PROMPT = 'Tell me a story.';

function engineFlags({ modelPath, threads }: Setup): string[] {
  return ['--model', modelPath, '--threads', `${threads}`, '--placement', 'cpu', '--speculation', 'off'];
}

async function secondsToOutput(args: string[]): Promise<number> {
  const start = performance.now();
  const child = spawn(process.execPath, args, { stdio: ['ignore', 'pipe', 'ignore'] });
  const output = once(child.stdout, 'data').then(() => (performance.now() - start) / 1000);
  const [status] = await once(child, 'close');
  if (status !== 0) throw new Error(`${args.join(' ')} ended with ${status}`);
  return output;
}

export async function firstToken(setup: Setup, rounds: number): Promise<Row[]> {
  const prompt = ['--prompt-tokens', benchTokens(setup.prefill, 100_000).join(','), '--max-tokens', '1', '--json'];
  const [ours, theirs] = await alternate(rounds, [
    () => secondsToOutput([CLI, 'generate', ...engineFlags(setup), ...prompt]),
    () => secondsToOutput([scriptOf('llama-cpp'), JSON.stringify(setup), 'first-token']),
  ]);
  return [rowOf({ work: 'Start to first token', unit: 's', target: 1, lowerIsBetter: true }, ours, theirs)];
}

/** Tokens over the whole time of an answer: as a client of the broker sees it, and as `generate` reports it. */
export async function throughMqtt(setup: Setup, rounds: number): Promise<Row[]> {
  const broker = await startEmbeddedBroker(0);
  const state = mkdtempSync(join(tmpdir(), 'hexling-bench-'));
  const serve = ['serve', '--broker', broker.url, '--device-id', 'bench', '--state-dir', state, ...engineFlags(setup)];
  const agent = spawn(process.execPath, [CLI, ...serve], { stdio: 'ignore' });
  const client = await HexlingClient.connect({ broker: broker.url });
  let asked = 0;
  // A new beginning each time, or the agent would reuse the last prompt's cache.
  const messages = () => [
    { role: 'system' as const, content: `${asked++}` },
    { role: 'user' as const, content: PROMPT },
  ];
  const overMqtt = async (tokens = setup.decode) => {
    const start = performance.now();
    const { usage } = await client.ask(
      { messages: messages(), max_tokens: tokens, temperature: 0 },
      { device: 'bench' },
    );
    return (1000 * usage.completion_tokens) / (performance.now() - start);
  };
  const direct = async () => {
    const prompt = [
      '--system',
      `${asked}`,
      '--prompt',
      PROMPT,
      '--max-tokens',
      `${setup.decode}`,
      '--temperature',
      '0',
    ];
    const { stdout } = await promisify(execFile)(process.execPath, [
      CLI,
      'generate',
      ...engineFlags(setup),
      ...prompt,
      '--json',
    ]);
    const { tokens, timings } = JSON.parse(stdout);
    return (1000 * tokens.length) / timings.total_ms;
  };
  try {
    await overMqtt(4);
    const [ours, theirs] = await alternate(rounds, [overMqtt, direct]);
    return [rowOf({ work: 'Through MQTT, against `generate`', unit: 'tokens/s', target: 0.97 }, ours, theirs)];
  } finally {
    await client.close();
    agent.kill();
    await once(agent, 'exit');
    await broker.close();
    rmSync(state, { recursive: true });
  }
}
