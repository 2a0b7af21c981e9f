import { execFileSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterEach, beforeAll, describe, expect, it, vi } from 'vitest';
import { packagePath } from '../../../agent/util/package-path.js';
import { testAgent, testBroker, testClient, testObserver } from '../../support/agent.js';
import { scratchFolder } from '../../support/cli.js';
import { freePort, MOSQUITTO, mosquittoTool } from '../../support/mosquitto.js';
import { until } from '../../support/observer.js';
import { tool } from '../../support/requirements.js';
import { recordingOf, scriptedTasks, transcriptOf } from '../../support/scripted-tasks.js';

const PASSWD = mosquittoTool('mosquitto_passwd');
const OPENSSL = tool('openssl', 'apt install openssl');
const folder = scratchFolder();
const file = (name: string) => join(folder, name);

afterEach(() => {
  vi.unstubAllEnvs();
});

describe.skipIf(!MOSQUITTO || !OPENSSL)('TLS and WebSocket', () => {
  function certify(name: string, extra: string[] = []) {
    const key = ['-newkey', 'ec', '-pkeyopt', 'ec_paramgen_curve:P-256', '-nodes', '-keyout', file(`${name}.key`)];
    const args = ['req', '-x509', ...key, '-subj', `/CN=${name}`, '-out', file(`${name}.crt`), ...extra];
    execFileSync(OPENSSL as string, args, { stdio: 'pipe' });
  }
  beforeAll(() => {
    const signed = ['-CA', file('ca.crt'), '-CAkey', file('ca.key')];
    certify('ca');
    certify('stranger');
    certify('broker', [...signed, '-addext', 'subjectAltName=IP:127.0.0.1']);
    certify('d1', signed);
  });
  const tls = [`cafile ${file('ca.crt')}`, `certfile ${file('broker.crt')}`, `keyfile ${file('broker.key')}`];
  const own = { caFile: file('ca.crt'), certFile: file('d1.crt'), keyFile: file('d1.key') };

  it('connects with a client certificate, and explains each way to get it wrong', async () => {
    const { port } = await testBroker([...tls, 'require_certificate true']);
    const broker = `mqtts://127.0.0.1:${port}`;
    await testAgent({ config: { broker, mqtt: own } });
    expect((await (await testClient({ broker, ...own })).ask('one two')).text).toBe('one two');
    for (const [change, message] of [
      [{ caFile: file('stranger.crt') }, /certificate.*Check the certificates/],
      [{ certFile: undefined, keyFile: undefined }, /Cannot connect to mqtts:.*certificate/],
      [{ keyFile: undefined }, /needs its key/],
      [{ keyFile: file('stranger.key') }, /Cannot use the client certificate/],
      [{ caFile: file('ca.key') }, /holds no certificate/],
      [{ caFile: file('missing') }, /Cannot read/],
      [{ broker: `mqtt://127.0.0.1:${port}` }, /does not use TLS/],
    ] as const) {
      await expect(testClient({ broker, ...own, ...change })).rejects.toThrow(message);
    }
  });

  it.each(['ws', 'wss'])('answers over %s', async (scheme) => {
    const port = await freePort();
    const listener = [`listener ${port} 127.0.0.1`, 'socket_domain ipv4', 'protocol websockets'];
    const { url } = await testBroker([...listener, ...(scheme === 'wss' ? tls : [])]);
    const mqtt = scheme === 'wss' ? { ca_file: file('ca.crt') } : {};
    await testAgent({ config: { broker: `${scheme}://127.0.0.1:${port}/mqtt`, mqtt } });
    expect((await (await testClient({ broker: url })).ask('one two')).text).toBe('one two');
  });
});

describe.skipIf(!MOSQUITTO || !PASSWD)('passwords and the example access rules', () => {
  const rules = [
    'allow_anonymous false',
    `password_file ${file('passwords')}`,
    `acl_file ${packagePath('systemd/mosquitto.acl')}`,
  ];
  const login = (username: string) => ({ username, password: `${username} pass` });
  beforeAll(() => {
    writeFileSync(file('passwords'), ['board-1', 'shop', 'ops'].map((name) => `${name}:${name} pass\n`).join(''));
    execFileSync(PASSWD as string, ['-U', file('passwords')], { stdio: 'pipe' });
  });

  it('takes the password from a systemd credential, and reads it again after a refusal', async () => {
    const broker = await testBroker(rules);
    const credentials = scratchFolder();
    vi.stubEnv('CREDENTIALS_DIRECTORY', credentials);
    writeFileSync(join(credentials, 'mqtt-password'), 'outdated');
    const config = { broker: broker.url, device_id: 'board-1', mqtt: { username: 'board-1' } };
    const { agent, logs } = await testAgent({ config, online: false });
    await until(() => logs.some((line) => line.includes('Not authorized')));
    writeFileSync(join(credentials, 'mqtt-password'), '\ufeffboard-1 pass\r\n');
    await until(() => agent.link.online);
    expect(logs.join('')).not.toMatch(/outdated|board-1 pass/);
  });

  it.each(['5', '3.1.1'])('lets each do its job and read nothing else, on MQTT %s', async (protocol) => {
    const { url } = await testBroker(rules);
    const ops = await testObserver(url, login('ops'));
    const shop = await testObserver(url, login('shop'));
    writeFileSync(file('password'), 'board-1 pass\n');
    const mqtt = { username: 'board-1', password_file: file('password'), protocol };
    const { agent, logs } = await testAgent({ config: { broker: url, device_id: 'board-1', groups: 'lab', mqtt } });
    const client = await testClient({ broker: url, ...login('shop') });
    expect((await client.ask('one two', { group: 'lab' })).device).toBe('board-1');
    // Without a resend, only the model's own topic can have carried it.
    const model = agent.models.inForce[0].name;
    expect(await client.ask({ prompt: 'x', model }, { group: 'lab', resendMs: 600_000 })).toMatchObject({ model });
    await shop.publish('hexling/devices/board-1/prompt', 'answered on the default topic');
    await client.ask('three', { device: 'board-1' });
    await agent.stop();
    await ops.next('hexling/devices/board-1/status', ({ state }) => state === 'stopped');
    expect(shop.heard.map(({ topic }) => topic.split('/', 3).join('/'))).toEqual(
      shop.heard.map(() => 'hexling/replies/shop'),
    );
    expect(shop.finals().length).toBeGreaterThanOrEqual(2);
    expect(ops.heard.filter(({ topic }) => !/\/(status|reported|telemetry|events)$/.test(topic))).toEqual([]);
    expect(logs.filter((line) => line.includes('refused'))).toEqual([]);
  });

  it('lets a client embed, and upload a recording', async () => {
    const { url } = await testBroker(rules);
    writeFileSync(file('password'), 'board-1 pass\n');
    const mqtt = { username: 'board-1', password_file: file('password') };
    await testAgent(scriptedTasks({ broker: url, device_id: 'board-1', mqtt }).options);
    const client = await testClient({ broker: url, ...login('shop') });
    const [audio, patience] = [recordingOf(200_000), { waitMs: 20_000, resendMs: 60_000 }];
    expect((await client.embed({ input: 'a', model: 'embed' }, patience)).embeddings).toHaveLength(1);
    expect((await client.transcribe({ audio, model: 'transcribe' }, patience)).text).toBe(transcriptOf(audio));
  });

  it("lets nobody write another's topics", async () => {
    const { url } = await testBroker(rules);
    const owners = {
      'groups/all/policy': 'ops',
      'devices/board-1/policy': 'ops',
      'devices/board-1/model': 'ops',
      'groups/lab/model/big': 'ops',
      'groups/lab/command': 'ops',
      'devices/board-1/chunk': 'ops',
      'devices/board-1/fetch': 'board-1',
      'groups/all/prompt': 'shop',
      'groups/all/embed/any': 'shop',
      'groups/all/transcribe': 'shop',
      'devices/board-1/upload': 'shop',
      'groups/all/prompt/big': 'shop',
      'devices/board-1/status': 'board-1 ops',
      'groups/all/trust': 'ops',
      'groups/lab/agent': 'ops',
      'groups/lab/offer': 'board-1',
      'devices/board-2/handover': 'board-1',
      'replies/shop/x': 'board-1',
      'devices/board-2/status': 'ops',
    };
    for (const user of ['board-1', 'shop', 'ops']) {
      const observer = await testObserver(url, { ...login(user), protocolVersion: 5 });
      for (const [topic, owner] of Object.entries(owners)) {
        const outcome = await observer.publish(`hexling/${topic}`, '').catch((error) => error.message);
        expect(outcome, `${user} on ${topic}`).toBe(owner.includes(user) ? undefined : 'Publish error: Not authorized');
      }
    }
    const operator = await testClient({ broker: url, ...login('ops') });
    await expect(operator.ask('x')).rejects.toThrow(/refused the prompt.*access rules/);
  });
});
