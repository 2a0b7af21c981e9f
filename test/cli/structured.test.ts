import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { ggufValue } from '../../agent/model/gguf/metadata.js';
import { testAgent } from '../support/agent.js';
import { runCli, runCliJson, scratchFolder } from '../support/cli.js';
import { generateModel } from '../support/generated-model.js';
import { encoderFor, RecitingEngine, TEMPLATES } from '../support/reciting-engine.js';
import { faultOf, SCHEMAS } from '../support/schemas.js';

const metadata = { 'tokenizer.chat_template': ggufValue.string(TEMPLATES.qwen35) };
const model = await generateModel({ family: 'llama', blocks: 1, metadata });
const generate = [
  'generate',
  '--model',
  model,
  '--placement',
  'cpu',
  '--threads',
  '1',
  '--prompt',
  'Go',
  '--seed',
  '1',
];

function saved(value: unknown): string {
  const path = join(scratchFolder(), 'input.json');
  writeFileSync(path, `\ufeff// As an editor saves it\r\n${JSON.stringify(value)}\r\n`);
  return path;
}

it('prints JSON that fits a schema file', async () => {
  const { stdout } = await runCli([...generate, '--no-think', '--schema-file', saved(SCHEMAS.person)]);
  expect(faultOf(SCHEMAS.person, stdout)).toBeUndefined();
});

it('fails on JSON that is cut short, unless --json tells so', async () => {
  const cut = [...generate, '--no-think', '--schema-file', saved(SCHEMAS.person), '--max-tokens', '2'];
  expect(await runCli(cut)).toMatchObject({ status: 1, stderr: expect.stringContaining('cut short') });
  expect(await runCliJson(cut)).toMatchObject({ finish_reason: 'length' });
});

it('gives parsed calls', async () => {
  const tools = saved([{ type: 'function', function: { name: 'greet', parameters: SCHEMAS.person } }]);
  const answer = await runCliJson([...generate, '--no-think', '--tools-file', tools, '--call-tool', 'greet', '--json']);
  expect(answer).toMatchObject({
    text: '',
    finish_reason: 'tool_calls',
    tool_calls: [{ function: { name: 'greet' } }],
  });
  expect(faultOf(SCHEMAS.person, answer.tool_calls[0].function.arguments)).toBeUndefined();
});

it('keeps thinking off stdout', async () => {
  const { stdout, stderr } = await runCli([...generate, '--max-tokens', '8']);
  expect([stdout, stderr]).toEqual(['\n', expect.stringMatching(/\S\n\n\d+ prompt tokens/)]);
});

it('refuses a wrong list of tools before it looks for the model', async () => {
  const { stderr } = await runCli([
    'generate',
    '--model',
    './none.gguf',
    '--prompt',
    'a',
    '--tools-file',
    saved([{ name: 'f' }]),
  ]);
  expect(stderr).toMatch(/tools\[0\] has the unknown key "name"/);
});

describe('ask', () => {
  /** Asks an agent whose model wants to say `wanted`, and gives the request that reached its engine too. */
  async function ask(wanted: string, ...flags: string[]) {
    const engine = new RecitingEngine(encoderFor(TEMPLATES.qwen3), wanted);
    const { agent } = await testAgent({ engine, config: { mqtt: { embedded_port: 0 } } });
    const result = await runCli(['ask', 'Go', '--broker', agent.link.settings.url, '--wait', '100', ...flags]);
    return { ...result, request: engine.requests[0] };
  }

  it('sends a schema file, and keeps the thinking on stderr', async () => {
    const json = '{"name": "Ada", "age": 36, "member": true}';
    expect(await ask(`<think>Hm</think>${json}`, '--schema-file', saved(SCHEMAS.person))).toMatchObject({
      status: 0,
      stdout: `${json}\n`,
      stderr: expect.stringMatching(/^Hm\n\n\d+ tokens/),
      request: { schema: SCHEMAS.person, thinking: undefined },
    });
  });

  it('asks for any object, with no thinking', async () => {
    const { stdout, request } = await ask('{}', '--json-object', '--no-think', '--json');
    expect([JSON.parse(stdout), request]).toMatchObject([
      { text: '{}' },
      { schema: { type: 'object' }, thinking: false },
    ]);
  });

  it('fails on JSON that is cut short', async () => {
    const result = await ask('{"a": 1234567}', '--json-object', '--no-think', '--max-tokens', '2');
    expect(result).toMatchObject({ status: 1, stderr: expect.stringContaining('cut short') });
  });

  it('prints each call as a line of JSON', async () => {
    const tools = saved(['start', 'stop'].map((name) => ({ type: 'function', function: { name } })));
    const wanted = ['start', 'stop'].map((name) => `<tool_call>\n{"name": "${name}", "arguments": {}}\n</tool_call>`);
    const { stdout, request } = await ask(wanted.join('\n'), '--tools-file', tools, '--call-tool', 'required');
    const calls = stdout
      .trimEnd()
      .split('\n')
      .map((line) => JSON.parse(line).function);
    expect(calls).toEqual([
      { name: 'start', arguments: '{}' },
      { name: 'stop', arguments: '{}' },
    ]);
    expect(request.toolChoice).toBe('required');
  });

  it("gives the device's refusal of a keyword as one line", async () => {
    expect(await ask('', '--schema-file', saved({ multipleOf: 0 }))).toMatchObject({
      status: 1,
      stdout: '',
      stderr: expect.stringMatching(/^hexling: .*"multipleOf".*\n$/),
    });
  });

  it.each([
    [['--json-object', '--schema-file', 'any.json'], 'cannot be used with'],
    [['--temperature', '500'], 'from 0 to 100'],
  ])('takes %j for wrong usage', async (flags, cause) => {
    const wrong = { status: 2, stderr: expect.stringContaining(cause), request: undefined };
    expect(await ask('', ...flags)).toMatchObject(wrong);
  });
});
