// A device on the real engine, tiny models to send it, a web server that can misbehave, and an operator's signature.
import { createHash, randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { pino } from 'pino';
import { onTestFinished } from 'vitest';
import { openEngine } from '../../agent/engine/engine.js';
import { openModel } from '../../agent/model/model.js';
import { readSigningKey, writeKeyPair } from '../../agent/protocol/signing/keys.js';
import { sign } from '../../agent/protocol/signing/signed.js';
import { loadConfig } from '../../agent/service/config/load.js';
import { type StartOptions, startAgent } from '../../agent/service/start.js';
import type { useFleet } from './agent.js';
import { scratchFolder } from './cli.js';
import { generateModel, type ModelSpec } from './generated-model.js';
import { until } from './observer.js';

export const QUICK_UPDATES = { stagger_seconds: 0, retry_seconds: 0.01, attempts: 2 };

export const sha256Of = (bytes: Buffer) => createHash('sha256').update(bytes).digest('hex');
export const inSeconds = (seconds: number) => new Date(Date.now() + 1000 * seconds).toISOString();

export async function tinyModel(seed: number, spec: Partial<ModelSpec> = {}) {
  const path = await generateModel({ family: 'llama', seed, ...spec });
  const bytes = readFileSync(path);
  const { name } = await openModel(path);
  return { path, bytes, name, size: bytes.length, sha256: sha256Of(bytes) };
}

export async function testKey() {
  const files = await writeKeyPair(join(scratchFolder(), 'fleet'));
  return { ...files, key: await readSigningKey(files.private_key) };
}

type Answer = (response: ServerResponse, request: IncomingMessage, count: number) => void;

export function sendRange(bytes: Buffer, response: ServerResponse, request: IncomingMessage, etag = '"1"') {
  const from = Number(/\d+/.exec(request.headers.range ?? '0'));
  const range = from > 0 && { 'content-range': `bytes ${from}-${bytes.length - 1}/${bytes.length}` };
  response.writeHead(from > 0 ? 206 : 200, { etag, ...range }).end(bytes.subarray(from));
}

/** Sends the first half, and leaves the connection open. */
export function sendHalf(bytes: Buffer, response: ServerResponse) {
  response.writeHead(200, { etag: '"1"', 'content-length': bytes.length }).write(bytes.subarray(0, bytes.length >> 1));
}

export async function webServer(answer: Buffer | Answer) {
  const ranges: (string | undefined)[] = [];
  const server = createServer((request, response) => {
    ranges.push(request.headers.range);
    if (Buffer.isBuffer(answer)) sendRange(answer, response, request);
    else answer(response, request, ranges.length);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => server.close().closeAllConnections());
  return {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}/m.gguf`,
    ranges,
    cut: () => server.closeAllConnections(),
  };
}

/** What a test of one device `d1` needs. The device starts with the model `old`. */
export async function updateScene(fleet: ReturnType<typeof useFleet>) {
  const { broker, root, observer, device } = await fleet();
  const [old, next, keys] = await Promise.all([tinyModel(1), tinyModel(2), testKey()]);
  const stateDir = scratchFolder();
  const settings = {
    broker: broker.url,
    topic_root: root,
    device_id: 'd1',
    state_dir: stateDir,
    // Or a hot laptop would pause the device.
    sysfs_root: scratchFolder(),
    model: old.path,
    placement: 'cpu',
    threads: 1,
    trust_key_files: [keys.public_key],
    mqtt: { reconnect_max_seconds: 0.05 },
    updates: QUICK_UPDATES,
  };

  async function start(config: Record<string, unknown> = {}, open = openEngine, plugins?: StartOptions['plugins']) {
    const flags = { ...settings, ...config };
    const { agent, loadModels } = await startAgent(await loadConfig({ flags, env: {} }), {
      log: pino({ level: 'silent' }),
      openEngine: open,
      plugins,
    });
    onTestFinished(async () => void (await agent.stop({ drainMs: 0 })));
    await loadModels();
    await until(() => agent.link.online);
    return agent;
  }

  /** Publishes a manifest for a model, by default served by a well-behaved server. */
  async function push(model: typeof next, fields: Record<string, unknown> = {}, target = device, key = keys.key) {
    const { name, size, sha256 } = model;
    const source = fields.source ?? (await webServer(model.bytes)).url;
    const body = { version: 1, expires: inSeconds(3600), name, size, sha256, source, ...fields };
    await observer.publish(`${target}/model`, await sign(body, { kind: 'model', target }, key), { retain: true });
  }

  const reported = (topic = device) => observer.on(`${topic}/reported`).at(-1);
  /** Waits until the latest `reported.model` matches. */
  const model = (matches: (model: ReturnType<typeof reported>) => unknown, topic = device) =>
    until(() => reported(topic)?.model && matches(reported(topic).model) && reported(topic).model);
  const reaches = (state: string, version = 1) =>
    model(({ update }) => update?.state === state && update.version === version);

  /** The device's final message for a prompt. */
  async function ask(model?: string, fields = {}) {
    const id = randomUUID();
    await observer.publish(`${device}/prompt`, { id, model, prompt: 'hi', max_tokens: 2, ...fields });
    return observer.final(id);
  }
  const serving = async (model?: string) => (await ask(model)).model;
  const folder = join(stateDir, 'devices/d1');
  const operator = ['--broker', broker.url, '--topic-root', root, '--key', keys.private_key];
  return {
    broker,
    root,
    observer,
    device,
    old,
    next,
    keys,
    settings,
    folder,
    operator,
    start,
    push,
    reported,
    model,
    reaches,
    ask,
    serving,
  };
}
