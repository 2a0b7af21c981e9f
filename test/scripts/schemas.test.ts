import { readdirSync, readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { Ajv } from 'ajv';
import addFormats from 'ajv-formats';
import { describe, expect, it } from 'vitest';
import { parse } from 'yaml';
import { readUnverified } from '../../agent/protocol/signing/signed.js';
import { matchesFilter } from '../../agent/protocol/topics.js';
import { packagePath } from '../../agent/util/package-path.js';
import { schemaDocuments } from '../../scripts/schemas/documents.js';
import { SCHEMAS } from '../../scripts/schemas/json-schemas.js';
import { testBroker, testObserver } from '../support/agent.js';
import { runCli, runCliJson, scratchFolder, startCli } from '../support/cli.js';
import { tinyEmbedder } from '../support/embedders.js';
import { BRISK, fileOf, tinyRelease } from '../support/fleet.js';
import { MOSQUITTO } from '../support/mosquitto.js';
import { recordingOf } from '../support/scripted-tasks.js';
import { testKey, tinyModel } from '../support/updates.js';

const read = (name: string) => JSON.parse(readFileSync(packagePath('docs/schemas', name), 'utf8'));
const committed = Object.fromEntries(readdirSync(packagePath('docs/schemas')).map((name) => [name, read(name)]));
const { 'asyncapi.json': api, ...schemas } = committed;
const ajv = addFormats(new Ajv({ schemas, strict: false }));

/** Why the schema refuses the value; nothing if it takes it. */
const faultsOf = (schema: string | object, value: unknown) => (ajv.validate(schema, value) ? '' : ajv.errorsText());

it('the committed documents are current; if not, run `npm run schemas`', () => {
  expect(committed).toEqual(JSON.parse(JSON.stringify(schemaDocuments())));
});

it("the AsyncAPI document follows AsyncAPI's own schema", () => {
  const specification = createRequire(import.meta.url)('@asyncapi/specs/schemas/3.0.0-without-$id.json');
  const validate = new Ajv({ strict: false, validateFormats: false }).compile(specification);
  expect(validate(api) || validate.errors).toBe(true);
});

const example = parse(readFileSync(packagePath('systemd/hexling.yaml'), 'utf8').replace(/^#(?! \S)/gm, ''));

it.each([
  ['configuration', example, true],
  ['configuration', {}, true],
  ['configuration', { mqtt: { keepalive_seconds: 0 } }, false],
  ['prompt', { messages: [{ role: 'user', content: 'Hi' }], stop: ['.'], max_tokens: 9 }, true],
  ['prompt', { messages: [{ content: 'Hi' }] }, false],
  ['prompt', { prompt: 'Hi', max_tokens: 1.5 }, false],
  ['prompt', { prompt: 'Hi', temprature: 1 }, false],
  ['cancel', {}, false],
  ['policy', { version: 1, limits: { threads: 'none' }, thermal: { gpu: { hot_celsius: 60 } } }, true],
  ['policy', { power: 'balanced' }, false],
  ['policy', { version: 1, power: 'full' }, false],
  ['status', { state: 'asleep', boot_id: 'b' }, false],
] as const)('the %s schema and the code agree on %j', (name, value, isValid) => {
  expect([faultsOf(`${name}.json`, value) === '', SCHEMAS[name][0].safeParse(value).success]).toEqual([
    isValid,
    isValid,
  ]);
});

describe.skipIf(!MOSQUITTO)('real traffic', () => {
  it('uses every channel, and each message is what the document says', async () => {
    const broker = await testBroker();
    const observer = await testObserver(broker.url, { protocolVersion: 5 });
    const [first, second, { public_key, private_key }] = await Promise.all([tinyModel(1), tinyModel(2), testKey()]);
    const settings = ['--model', first.path, '--threads', '1', '--placement', 'cpu', '--trust-key', public_key];
    const env = {
      HEXLING_BROKER: broker.url,
      HEXLING_UPDATES_STAGGER_SECONDS: '0',
      HEXLING_TELEMETRY_INTERVAL_SECONDS: '1',
    };
    const root = await testKey();
    const serve = startCli(['serve', '--device-id', 'd1', '--root-key', root.public_key, ...settings], { env });
    const device = 'hexling/devices/d1';
    await observer.next(`${device}/status`, ({ state }) => state === 'ready');

    await observer.publish(`${device}/policy`, { version: 1, limits: { threads: 1 } }, { retain: true });
    await observer.publish(`${device}/cancel`, { id: 'nobody' });
    await observer.publish(`${device}/prompt`, { id: 'long', prompt: 'x '.repeat(9000) });
    await runCliJson(['ask', 'Hi', '--max-tokens', '4'], { env });
    await runCliJson(['model', 'push', '--force', second.path, '--key', private_key], { env });
    await runCliJson(
      ['model', 'push', '--force', await tinyEmbedder(scratchFolder()), '--as', 'e', '--key', private_key],
      {
        env,
      },
    );
    await runCliJson(['embed', 'Hi', '--group', 'all', '--model', 'e'], { env });
    await runCliJson(['embed', `Hi${' '.repeat(70_000)}`], { env });
    await observer.publish('hexling/groups/all/prompt/any', { prompt: 'Hi', max_tokens: 1 });
    await observer.publish('hexling/groups/all/transcribe/any', { audio: 'UklGRg==' });
    await observer.publish(`${device}/transcribe`, recordingOf(100));
    expect(await runCli(['command', 'logs', '--key', private_key], { env })).toMatchObject({ status: 0 });
    await observer.publish('hexling/groups/all/offer', { from: 'd2' });
    await observer.next('hexling/devices/d2/handover');
    const list = fileOf({ version: 1, keys: [{ file: public_key, roles: ['config', 'agent'] }] });
    await runCliJson(['trust', 'push', list, '--key', root.private_key], { env });
    await runCliJson(['rollout', 'config', fileOf({ log: { level: 'warn' } }), '--key', private_key, ...BRISK], {
      env,
    });
    await runCli(['rollout', 'agent', tinyRelease('0.0.1'), '--key', private_key, ...BRISK], { env });
    await observer.next(`${device}/telemetry`, ({ answered }) => answered > 0);
    serve.child.kill('SIGKILL');
    await observer.next(`${device}/status`, ({ state }) => state === 'lost');

    const used = new Set<string>();
    for (const { topic, body, packet } of observer.heard) {
      const isAt = (name: string) => matchesFilter(api.channels[name].address.replace(/{\w+}/g, '+'), topic);
      const channel = topic.startsWith('hexling/replies/') ? 'response' : Object.keys(api.channels).find(isAt);
      if (!channel) throw new Error(`${topic} is not in the document`);
      used.add(channel);
      const faults = Object.values<Record<string, object>>(api.channels[channel].messages).map((message) => {
        const signedBody = message['x-signed-body'];
        const inner = signedBody && faultsOf(signedBody, readUnverified(packet.payload as Buffer));
        return faultsOf(message.payload, body) || inner || '';
      });
      expect(faults, `${topic}: ${packet.payload.slice(0, 2000)}`).toContain('');
    }
    expect([...used].sort()).toEqual(Object.keys(api.channels).sort());
  });
});
