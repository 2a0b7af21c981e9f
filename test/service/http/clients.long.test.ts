// Other projects' clients, at pinned versions, against an agent whose model recites. They install into the test cache.
import { execFile } from 'node:child_process';
import { createHash } from 'node:crypto';
import { existsSync, mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { expect, it } from 'vitest';
import { packagePath } from '../../../agent/util/package-path.js';
import { serveHttp } from '../../support/http.js';
import { encoderFor, RecitingEngine, TEMPLATES } from '../../support/reciting-engine.js';
import { available, CACHE } from '../../support/requirements.js';

const NODE_CLIENTS = [
  'openai@6.49.0',
  'ai@6.0.347',
  '@ai-sdk/openai@3.0.141',
  'zod@4.6.7',
  '@langchain/openai@1.5.8',
  '@langchain/core@1.5.1',
];
/** With no proxy and no key of the user's, a client can reach only the test's server. */
const QUIET = {
  LANGSMITH_TRACING: 'false',
  LANGCHAIN_TRACING_V2: 'false',
  OTEL_SDK_DISABLED: 'true',
  DO_NOT_TRACK: '1',
};

const run = promisify(execFile);
const fileOf = (name: string) => packagePath('test/service/http/clients', name);

/** The folder that has these versions, or undefined when the test must skip. */
async function installed(what: string, versions: string, commands: string[][], howToGet: string) {
  const folder = join(CACHE, 'clients', createHash('sha256').update(versions).digest('hex').slice(0, 12));
  const mark = join(folder, 'installed');
  if (existsSync(mark)) return folder;
  rmSync(folder, { recursive: true, force: true });
  mkdirSync(folder, { recursive: true });
  try {
    for (const [command, ...args] of commands) await run(command, args, { cwd: folder });
  } catch (error) {
    return void available(false, what, `${howToGet} (${error.message.trim().split('\n').at(-1)})`);
  }
  writeFileSync(mark, '');
  return folder;
}

const call = (zone: number) => `<tool_call>\n{"name": "read", "arguments": {"zone": ${zone}}}\n</tool_call>`;
const TURNS = [
  `<think>Two zones</think>Let me look.\n${call(1)}\n${call(2)}`,
  '<think>Hot</think>Both are warm.',
  'Open a vent.',
];

class Thermostat extends RecitingEngine {
  /** The last conversation that began with each question. */
  readonly conversations = new Map<string, object[]>();

  override generate(request) {
    const { messages } = request.prompt;
    this.conversations.set(messages[0].content, messages);
    this.wanted = TURNS[messages.filter(({ role }) => role === 'assistant').length];
    return super.generate(request);
  }
}

/** `start` runs the clients against a server, and resolves with what they print. */
async function expectRoundTrips(names: string[], start: (url: string) => Promise<{ stdout: string }>) {
  const { engine, baseURL } = await serveHttp({ engine: new Thermostat(encoderFor(TEMPLATES.qwen3)) });
  const streamed = JSON.parse((await start(baseURL)).stdout);
  expect(Object.keys(streamed)).toEqual(names);
  for (const name of names) {
    expect(streamed[name].join(''), name).toBe('Let me look.Both are warm.Open a vent.');
    expect(streamed[name].filter(Boolean).length, name).toBeGreaterThan(9);
    const messages = engine.conversations.get(`${name}?`);
    const zone = (n: number) => ({ name: 'read', arguments: expect.stringMatching(`^{"zone": ?${n}}$`) });
    expect(messages, name).toMatchObject([
      { role: 'user' },
      { role: 'assistant', content: 'Let me look.', toolCalls: [zone(1), zone(2)] },
      { role: 'tool', content: 'zone 1 has 41', toolCallId: messages[1].toolCalls[0].id },
      { role: 'tool', content: 'zone 2 has 42', toolCallId: messages[1].toolCalls[1].id },
      { role: 'assistant', content: 'Both are warm.' },
      { role: 'user', content: 'And so?' },
    ]);
  }
}

it("OpenAI's client and LangChain for Python each stream a round trip with two calls", async ({ skip }) => {
  const requirements = fileOf('requirements.txt');
  const commands = [
    ['python3', '-m', 'venv', '.'],
    ['bin/pip', 'install', '--quiet', '--no-compile', '--requirement', requirements],
  ];
  const howToGet = 'install python3-venv, with Python 3.11 or later, and let pip reach its index';
  const folder = await installed('Python clients', readFileSync(requirements, 'utf8'), commands, howToGet);
  skip(!folder);
  await expectRoundTrips(['openai, chat', 'openai, responses', 'langchain', 'langchain, responses'], (url) =>
    run(join(folder, 'bin/python'), [fileOf('round_trips.py'), url], { env: QUIET }),
  );
});

it("OpenAI's client, LangChain and Vercel's SDK for Node each stream a round trip with two calls", async ({ skip }) => {
  const commands = [
    ['npm', 'install', '--prefix', '.', '--ignore-scripts', '--no-audit', '--no-fund', ...NODE_CLIENTS],
  ];
  const folder = await installed('Node clients', NODE_CLIENTS.join(), commands, 'let npm reach its registry');
  skip(!folder);
  // As an argument, so that its imports are looked for in the working folder.
  const script = ['--input-type=module', '--eval', readFileSync(fileOf('round-trips.mjs'), 'utf8')];
  await expectRoundTrips(['openai, chat', 'openai, responses', 'langchain', 'vercel', 'vercel, chat'], (SERVER) =>
    run(process.execPath, script, { cwd: folder, env: { ...QUIET, SERVER } }),
  );
});
