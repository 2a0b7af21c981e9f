// Has a built release write the fixture, through its command line and MQTT alone:
//
//     npx tsx test/store/released/write.ts PATH/TO/dist/agent/cli/main.js
//
// A released fixture never changes. For a new release, give FIXTURE a new name.
import { execFile, spawn } from 'node:child_process';
import { createHash, createPublicKey } from 'node:crypto';
import { once } from 'node:events';
import { cpSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { sign } from '../../../agent/protocol/signing/signed.js';
import { generateModel } from '../../support/generated-model.js';
import { Mosquitto } from '../../support/mosquitto.js';
import { Observer, until } from '../../support/observer.js';
import { DEVICE, FIXTURE, KEY, PULLED, QUESTION, SEEDS } from './scene.js';

const cwd = mkdtempSync(join(tmpdir(), 'hexling-fixture-'));
const models = await Promise.all(SEEDS.map((seed) => generateModel({ family: 'llama', seed })));
const bytes = readFileSync(models[0]);
const lfs = { oid: createHash('sha256').update(bytes).digest('hex') };
const listing = JSON.stringify([{ type: 'file', path: 'tiny-Q4_0.gguf', size: bytes.length, lfs }]);
const hub = createServer(({ url }, response) => response.end(url.includes('/tree/') ? listing : bytes));
await once(hub.listen(0, '127.0.0.1'), 'listening');
const broker = await Mosquitto.start();
const observer = await Observer.connect(broker.url);
const env = {
  HF_ENDPOINT: `http://127.0.0.1:${(hub.address() as AddressInfo).port}`,
  HEXLING_STATE_DIR: 'state',
  HEXLING_UPDATES_STAGGER_SECONDS: '0',
  HEXLING_UPDATES_PROBATION_SECONDS: '0',
};
const hexling = (...args: string[]) => promisify(execFile)(process.execPath, [process.argv[2], ...args], { cwd, env });
const operator = ['--broker', broker.url, '--key', 'fleet.key', '--device', 'd1'];
writeFileSync(join(cwd, 'fleet.key'), KEY.export({ type: 'pkcs8', format: 'pem' }));
writeFileSync(join(cwd, 'fleet.pub'), createPublicKey(KEY).export({ type: 'spki', format: 'pem' }));
writeFileSync(join(cwd, 'policy.json'), '{"version": 7, "placement": "cpu", "limits": {"tokens_per_second": 10}}');
mkdirSync(join(cwd, 'sys'));

await hexling('pull', PULLED);
const machine = ['--model', PULLED, '--threads', '1', '--sysfs-root', 'sys'];
await hexling('bench', ...machine, '--placement', 'cpu', '--prefill', '8', '--decode', '4', '--out', 'bench.json');
const serve = ['serve', ...machine, '--broker', broker.url, '--device-id', 'd1', '--trust-key', 'fleet.pub'];
const agent = spawn(process.execPath, [process.argv[2], ...serve], { cwd, env, stdio: 'ignore' });
process.on('exit', () => agent.kill('SIGKILL'));
const { boot_id } = await observer.next(`${DEVICE}/status`, ({ state }) => state === 'ready');
await hexling('model', 'push', models[1], ...operator, '--name', 'previous', '--model-version', '4');
await hexling('model', 'push', models[2], ...operator, '--name', 'current', '--model-version', '5');
await until(() => !observer.on(`${DEVICE}/reported`).at(-1).model.probation);
await hexling('policy', 'push', 'policy.json', ...operator);
const body = { id: 'ran', name: 'logs', issued: new Date().toISOString(), expires: '2999-01-01T00:00:00Z' };
const command = await sign(body, { kind: 'command', target: DEVICE }, { id: 'fixture', object: KEY });
await observer.publish(`${DEVICE}/command`, command);
await observer.next(`${DEVICE}/response/ran`, ({ type }) => type === 'result');
await observer.publish(`${DEVICE}/prompt`, { id: 'finished', ...QUESTION });
const finished = await observer.final('finished');
await observer.publish(`${DEVICE}/prompt`, { id: 'pending', ...QUESTION, reply_to: 'hexling/replies/app' });
await observer.next('hexling/replies/app', ({ type }) => type === 'delta');
agent.kill('SIGKILL');
await once(agent, 'close');

rmSync(FIXTURE, { recursive: true, force: true });
cpSync(join(cwd, 'state'), join(FIXTURE, 'state'), { recursive: true, filter: (path) => !path.endsWith('.gguf') });
for (const name of ['bench.json', 'fleet.pub']) cpSync(join(cwd, name), join(FIXTURE, name));
const hashes = models.map((path) => createHash('sha256').update(readFileSync(path)).digest('hex'));
const reported = observer.on(`${DEVICE}/reported`).at(-1);
const seen = { hashes, boot_id, command, finished, model: reported.model, policy: reported.policy };
writeFileSync(join(FIXTURE, 'seen.json'), `${JSON.stringify(seen, null, 2)}\n`);
await observer.close();
await broker.stop();
hub.close();
rmSync(cwd, { recursive: true });
