import { expect, it } from 'vitest';
import { configSchema } from '../../../agent/service/config/schema.js';
import { readRequest } from '../../../agent/service/prompts/request.js';

const read = (text: string, task = 'chat') =>
  readRequest({ payload: Buffer.from(text) }, { task, target: 'hexling/devices/d1' }, configSchema.parse({}));
const json = JSON.stringify({ id: 'r1', prompt: 'Hi', reply_to: 'hexling/replies/me' });

it.each(['\0', '\n\0', '\0'.repeat(200)])("reads a payload that ends in C's terminator as without it", (end) => {
  expect(read(`Hi${end}`).request.prompt).toEqual({ prompt: 'Hi' });
  expect(read(`Hi${end}`, 'embed').request.prompt).toEqual(read('Hi', 'embed').request.prompt);
  expect(read(json + end).request.fingerprint).toBe(read(json).request.fingerprint);
});

it('refuses a buffer with other bytes after the terminator', () => {
  expect(read('Hi\0\0old').error.message).toContain('holds NUL bytes');
});

it.each([
  [JSON.stringify(json), 'encoded twice'],
  [`${JSON.stringify(JSON.stringify(json))}\r\n\0`, 'encoded twice'],
  [`'${json}'`, 'in quotes'],
  [`"${json}"`, 'in quotes'],
  [`b'${json}'`, 'in quotes'],
])('tells the sender of %j that it is JSON %s', (text, fault) => {
  const error = { code: 'invalid_request', message: expect.stringContaining(fault) };
  for (const task of ['chat', 'embed']) {
    expect(read(text, task)).toMatchObject({ id: 'r1', route: { topic: 'hexling/replies/me' }, error });
  }
});

it('refuses a bare list of messages', () => {
  expect(read('[{"role": "user", "content": "Hi"}]').error.message).toContain('under "messages"');
});

it.each(['"Hello"', '"{" is a brace', '[21.5, 22]', '[{"celsius": 41}]', "'{x}'"])('takes %s as text', (prompt) => {
  expect(read(prompt).request.prompt).toEqual({ prompt });
});
