// The peak memory of `hexling serve` on Gemma 4 E2B's shape in Q4_0, with default settings, after four requests at once
// whose prompts pass the window. It writes a 2.7 GB file to the test cache. Run: npx tsx test/bench/gemma4-memory.ts
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, readFileSync, rmSync, statSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { printTable } from '../../agent/cli/output.js';
import { HexlingClient } from '../../agent/operator/client/client.js';
import { startEmbeddedBroker } from '../../agent/service/broker/embedded-broker.js';
import { packagePath } from '../../agent/util/package-path.js';
import { generateModel, REAL_SHAPES } from '../support/generated-model.js';
import { randomText } from '../support/llama-cpp.js';

const TARGET_MB = 2200;

const path = await generateModel({ ...REAL_SHAPES['Gemma-4-E2B'], mix: 'Q4_0' });
const broker = await startEmbeddedBroker(0);
const state = mkdtempSync(join(tmpdir(), 'hexling-bench-'));
const flags = [
  '--broker',
  broker.url,
  '--device-id',
  'bench',
  '--state-dir',
  state,
  '--model',
  path,
  '--placement',
  'cpu',
];
const agent = spawn(process.execPath, [packagePath('dist/agent/cli/main.js'), 'serve', ...flags], { stdio: 'ignore' });
const client = await HexlingClient.connect({ broker: broker.url });
try {
  const answers = await Promise.all(
    ['a', 'b', 'c', 'd'].map((first) =>
      client.ask(
        { messages: [{ role: 'user', content: first + randomText(350) }], max_tokens: 16 },
        { device: 'bench' },
      ),
    ),
  );
  const [, peak] = /VmHWM:\s+(\d+)/.exec(readFileSync(`/proc/${agent.pid}/status`, 'utf8'));
  printTable([
    ['file', `${Math.round(statSync(path).size / 1e6)} MB`],
    [
      'tokens of each request',
      answers.map(({ usage }) => `${usage.prompt_tokens} + ${usage.completion_tokens}`).join(', '),
    ],
    ['peak resident memory', `${Math.round((1024 * Number(peak)) / 1e6)} MB`],
    ['target', `under ${TARGET_MB} MB`],
  ]);
} finally {
  await client.close();
  agent.kill();
  await once(agent, 'exit');
  await broker.close();
  rmSync(state, { recursive: true });
}
