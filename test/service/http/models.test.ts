import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it, vi } from 'vitest';
import { HexlingError } from '../../../agent/errors.js';
import { scratchFolder } from '../../support/cli.js';
import { serveHttp } from '../../support/http.js';
import { ScriptedEngine } from '../../support/scripted-engine.js';
import { scriptedTasks } from '../../support/scripted-tasks.js';

it("describes a device's only model under any name, with its context", async () => {
  const id = 'Qwen/Qwen3 0.6B';
  const { openai } = await serveHttp({ engine: new ScriptedEngine(id) });
  const model = { id, object: 'model', task: 'chat', context_length: 4096, max_model_len: 4096, meta: { n_ctx: 4096 } };
  for (const name of [id, 'any', 'gpt-4o']) expect(await openai.models.retrieve(name)).toMatchObject(model);
  expect((await openai.models.list()).data).toMatchObject([model]);
});

it('finds one of several models by name', async () => {
  const { openai } = await serveHttp(scriptedTasks({ mqtt: { embedded_port: 0 }, http: { port: 0 } }).options);
  expect(await openai.models.retrieve('embed')).toMatchObject({ id: 'embed', task: 'embed' });
  expect(await openai.models.retrieve('any')).toMatchObject({ task: 'chat' });
  await expect(openai.models.retrieve('100%')).rejects.toMatchObject({ status: 404, code: 'model_not_found' });
});

it('says without a key whether the device takes requests', async () => {
  const key_file = join(scratchFolder(), 'key');
  writeFileSync(key_file, 'secret');
  const { agent, baseURL } = await serveHttp({ config: { http: { port: 0, key_file } } });
  const get = (path: string, options?: object) => fetch(new URL(path, baseURL), options);
  expect(await (await get('/health')).json()).toEqual({ status: 'ok' });
  const answers = await Promise.all([
    get('/v1/health', { method: 'HEAD' }),
    get('/v1/models/any'),
    get('/health', { headers: { origin: 'null' } }),
  ]);
  expect(answers.map(({ status }) => status)).toEqual([200, 401, 403]);

  const resume = agent.pause(new HexlingError('overheated', 'Too hot.'));
  const paused = await get('/health');
  expect([paused.status, (await paused.json()).error.message]).toEqual([503, 'Too hot.']);
  resume();
  expect((await get('/health')).status).toBe(200);
  vi.spyOn(agent.models, 'isReady', 'get').mockReturnValue(false);
  expect((await get('/health')).status).toBe(503);
});
