import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it } from 'vitest';
import { parseExactly } from '../../agent/protocol/payload.js';
import { stringifyExactly } from '../../agent/util/exact-numbers.js';
import { runCli, scratchFolder } from '../support/cli.js';
import { compile } from '../support/grammars.js';
import { serveHttp } from '../support/http.js';
import { encoderFor, RecitingEngine, TEMPLATES } from '../support/reciting-engine.js';

const ID = '1767000000123456789';
const ROUNDED = '1767000000123456800';

it('keeps numbers under the given keys alone, through a copy as JSON', () => {
  const inside = `{"a":[${ID},21.0,1e3,-0.0,0.5],"b":{"c":"} \\" 1.0"},"d":2.0}`;
  const read = parseExactly(`{"x":1.0,"schema":${inside},"y":{"z":1.0}}`, 'It', ['schema']);
  expect(stringifyExactly(JSON.parse(JSON.stringify(read)))).toBe(`{"x":1,"schema":${inside},"y":{"z":1}}`);
});

it.each([
  [`{"const": ${ID}}`, ID, ROUNDED],
  [`{"enum": [[${ID}], 2.0]}`, `[${ID}]`, `[${ROUNDED}]`],
  [`{"type": "integer", "minimum": ${ID}}`, ID, '1767000000123456788'],
  [`{"type": "integer", "minimum": 1e18, "exclusiveMaximum": ${ID}}`, '1767000000123456788', ID],
  [`{"type": "integer", "maximum": ${ID}, "multipleOf": ${ID}}`, ID, ROUNDED],
  ['{"type": "number", "minimum": 0.0, "maximum": 1.0, "multipleOf": 1.0}', '1', '2'],
  ['{"type": "array", "maxItems": 1.0}', '[1]', '[1,2]'],
])('holds an answer to %s', (schema, valid, invalid) => {
  const { matches, passes } = compile(parseExactly(schema, 'It'));
  expect([matches(valid), passes(valid), matches(invalid), passes(invalid)]).toEqual([true, true, false, false]);
});

it('shows the model a tool and an earlier call as they were sent, and lets it name a long id', async () => {
  const values = `{"id": ${ID}, "level": 21.0}`;
  const parameters = `{"properties": {"id": {"const": ${ID}}, "level": {"maximum": 100.0}}}`;
  const wanted = `<tool_call>\n{"name": "dim", "arguments": ${values}}\n</tool_call>`;
  const engine = new RecitingEngine(encoderFor(TEMPLATES.qwen3), wanted);
  const { baseURL, agent } = await serveHttp({ engine });
  const post = async (route: string, body: string) =>
    (
      await fetch(`${baseURL}/${route}`, { method: 'POST', headers: { 'content-type': 'application/json' }, body })
    ).json();
  const tool = `"name": "dim", "parameters": ${parameters}`;
  const tools = `[{"type": "function", "function": {${tool}}}]`;
  const made = `{"id":${ID},"level":21.0}`;

  const earlier = `{"role": "assistant", "tool_calls": [{"function": {"name": "dim", "arguments": ${values}}}]}`;
  const completion = await post(
    'chat/completions',
    `{"temperature": 1.0, "tools": ${tools}, "messages": [${earlier}]}`,
  );
  expect(completion.choices[0].message.tool_calls[0].function.arguments).toBe(made);
  expect(engine.prompt).toContain(parameters);
  expect(engine.prompt).toContain(values);

  const response = await post('responses', `{"input": "Go", "tools": [{"type": "function", ${tool}}]}`);
  expect(response).toMatchObject({ output: [{ arguments: made }], tools: [{ parameters: JSON.parse(parameters) }] });

  const file = join(scratchFolder(), 'tools.json');
  writeFileSync(file, tools);
  const broker = agent.link.settings.url;
  const asked = await runCli(['ask', 'Go', '--broker', broker, '--wait', '100', '--tools-file', file]);
  expect(asked.status, asked.stderr).toBe(0);
  expect(JSON.parse(asked.stdout).function.arguments).toBe(made);
});
