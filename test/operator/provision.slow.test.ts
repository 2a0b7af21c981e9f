// Provisioning, and the fleet that it makes, on a real Mosquitto that reads the files as they were written.
import { execFileSync, spawn } from 'node:child_process';
import { X509Certificate } from 'node:crypto';
import { once } from 'node:events';
import { cpSync, existsSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { userInfo } from 'node:os';
import { join } from 'node:path';
import { describe, expect, it, onTestFinished } from 'vitest';
import { openEngine } from '../../agent/engine/engine.js';
import { readFleet } from '../../agent/operator/provision/fleet-file.js';
import { provision, type Request } from '../../agent/operator/provision/provision.js';
import { writeKeyPair } from '../../agent/protocol/signing/keys.js';
import { ROLES } from '../../agent/protocol/trust-list.js';
import { loadConfig } from '../../agent/service/config/load.js';
import { configSchema } from '../../agent/service/config/schema.js';
import { testAgent, testClient, testObserver } from '../support/agent.js';
import { runCli, runCliJson, scratchFolder } from '../support/cli.js';
import { BRISK, fileOf } from '../support/fleet.js';
import { freePort, MOSQUITTO } from '../support/mosquitto.js';
import { until } from '../support/observer.js';
import { tool } from '../support/requirements.js';
import { recordingOf, scriptedTasks, transcriptOf } from '../support/scripted-tasks.js';
import { QUICK_UPDATES, tinyModel } from '../support/updates.js';

const OPENSSL = tool('openssl', 'apt install openssl');

async function newFleet(first: object = {}) {
  const folder = scratchFolder();
  const file = join(folder, 'fleet.yaml');
  const path = (name = '') => join(folder, 'secrets', name);
  await writeKeyPair(join(folder, 'root'));
  const set = (settings: object) =>
    writeFileSync(file, JSON.stringify({ broker: 'mqtts://broker.test', root_key_file: 'root.pub', ...settings }));
  set(first);
  const run = async (names: string, request: Partial<Request> = {}) =>
    provision(await readFleet(file, configSchema), { names: names.split(' ').filter(Boolean), ...request });
  const read = (name: string) => readFileSync(path(name), 'utf8');
  const entries = () => readdirSync(path(), { recursive: true, encoding: 'utf8' }).sort();
  const snapshot = () => entries().flatMap((name) => (statSync(path(name)).isFile() ? [name, read(name)] : []));
  const configOf = (member: string) => loadConfig({ file: path(`${member}/hexling.yaml`), env: {} });
  return { folder, file, path, set, run, read, entries, snapshot, configOf };
}

describe('provisioning', () => {
  it('writes a board in one command, for its owner alone, and changes nothing the second time', async () => {
    const { folder, path, entries, snapshot, configOf } = await newFleet({
      topicRoot: 'acme/ai',
      settings: { context: 512, MQTT: { keepaliveSeconds: 90 }, log: { level: null } },
    });
    const first = await runCli(['provision', '0012e4', '--group', 'lab'], { cwd: folder });
    expect(first.stdout).toMatch(
      /^board +0012e4 +created +secrets\/boards\/0012e4\nbroker +updated +secrets\/broker\n$/,
    );
    expect(await configOf('boards/0012e4')).toMatchObject({
      broker: 'mqtts://broker.test:8883',
      device_id: '0012e4',
      groups: ['lab'],
      topic_root: 'acme/ai',
      context: 512,
      root_key_file: path('boards/0012e4/root.pub'),
      mqtt: { username: '0012e4', keepalive_seconds: 90, ca_file: path('boards/0012e4/ca.pem') },
    });
    expect(['', ...entries()].filter((name) => statSync(path(name)).mode & 0o077)).toEqual([]);
    const before = snapshot();
    expect(await runCliJson(['provision', '0012e4'], { cwd: folder })).toMatchObject({
      members: [{ name: '0012e4', role: 'board', state: 'unchanged' }],
      broker: { state: 'unchanged' },
    });
    expect(snapshot()).toEqual(before);
  });

  it('has rules that no board or application lengthens', async () => {
    const { run, read } = await newFleet();
    await run('first');
    const rules = () => read('broker/hexling-fleet.acl') + read('broker/hexling-applications.acl');
    const before = rules();
    await run('a b c', { groups: ['lab'] });
    await run('shop', { role: 'application' });
    expect(rules()).toBe(before);
    expect(read('broker/hexling-fleet.passwords').match(/^\w+(?=:)/gm)).toEqual(['first', 'a', 'b', 'c']);
  });

  it('follows new settings, and keeps passwords, groups, the authority and boards whose folders are gone', async () => {
    const { run, read, set, path, configOf } = await newFleet();
    await run('a shipped', { groups: ['lab'] });
    const kept = () => ['boards/a/mqtt-password', 'boards/a/ca.pem', 'broker/hexling-fleet.passwords'].map(read);
    const before = kept();
    rmSync(path('boards/shipped'), { recursive: true });
    set({ broker: 'mqtts://[2001:db8::1]:443', settings: { threads: 2 } });
    expect((await run('', { force: true })).members).toMatchObject([{ name: 'a', state: 'updated' }]);
    expect(await configOf('boards/a')).toMatchObject({ threads: 2, groups: ['lab'] });
    expect(kept()).toEqual(before);
    set({ broker: 'mqtts://third.test:443' });
    await run('');
    const certificate = new X509Certificate(read('broker/hexling.pem'));
    expect(certificate.subjectAltName).toBe('DNS:third.test, IP Address:2001:DB8:0:0:0:0:0:1, DNS:broker.test');
    await expect(run('shipped')).rejects.toThrow(/mqtt-password is missing.*--renew/);
    await run('a', { groups: ['all'] });
    expect((await configOf('boards/a')).groups).toEqual([]);
  });

  it('refuses what would lock members out or mix them up, and then writes nothing', async () => {
    const { run, set, path, snapshot } = await newFleet();
    await run('a');
    await run('ops', { role: 'operator' });
    const before = snapshot();
    for (const [names, request, message] of [
      ['new ops', { role: 'board' }, /has the operator ops already/],
      ['new A', {}, /has the board a already/],
      ['new NEW', {}, /has the board new already/],
      ['new ../b', {}, /must be 1 to 64 letters/],
      ['b\nuser', {}, /must be 1 to 64 letters/],
      ['aa:bb', {}, /must have no colon/],
      ['a', { groups: ['+'] }, /must be 1 to 64 letters/],
      ['ops', { groups: ['lab'] }, /Only boards have groups/],
      ['a typo', { revoke: true }, /no member typo/],
      ['', { renew: true }, /Name the members/],
    ] as const) {
      await expect(run(names, request)).rejects.toThrow(message);
    }
    for (const [settings, message] of [
      [{ broker: 'mqtt://broker.test' }, /broker must be mqtts:/],
      [{ broker: 'mqtts://me:secret@broker.test' }, /broker must be mqtts:/],
      [{ application_port: 8883 }, /must differ/],
      [{ broker: 'mqtts://broker.test:443' }, /the broker's port from 8883 to 443 would cut off.*--force/],
      [{ application_port: 9000 }, /application_port from 8884 to 9000 would cut off/],
      [{ topic_root: 'acme' }, /topic_root from hexling to acme would cut off/],
      [{ topic_root: '%u' }, /no %/],
      [{ root_key_file: 'root.key' }, /holds a private key/],
      [{ root_key_file: undefined }, /hexling keygen/],
      [{ settings: { treads: 1 } }, /nearest known one is "threads"/],
      [{ settings: { mqtt: { userName: 'x' } } }, /settings.mqtt.username is set by provisioning/],
    ] as const) {
      set(settings);
      await expect(run('new')).rejects.toThrow(message);
    }
    expect(snapshot()).toEqual(before);
    set({});
    const both = await Promise.allSettled([run('b'), run('c')]);
    const made = both.flatMap((each) => (each.status === 'fulfilled' ? each.value.members[0].name : []));
    expect((await run('')).members.map(({ name }) => name).sort()).toEqual(['a', ...made, 'ops']);
    rmSync(path('authority/ca.pem'));
    await expect(run('new')).rejects.toThrow(/ca.pem is missing/);
    rmSync(path('accounts.json'));
    await expect(run('new')).rejects.toThrow(/would lock every member out/);
  });

  it("keeps a certificate of the user's own, and says when it does not fit", async () => {
    const [theirs, ours] = [await newFleet(), await newFleet()];
    await theirs.run('');
    for (const name of ['authority/ca.pem', 'broker/hexling.pem', 'broker/hexling.key']) {
      cpSync(theirs.path(name), ours.path(name));
    }
    await ours.run('a');
    expect(ours.read('boards/a/ca.pem')).toBe(theirs.read('authority/ca.pem'));
    ours.set({ broker: 'mqtts://other.test' });
    await expect(ours.run('a')).rejects.toThrow(/hexling.pem is not for other.test/);
    expect(ours.read('broker/hexling.pem')).toBe(theirs.read('broker/hexling.pem'));
  });

  it.skipIf(!OPENSSL)("makes a certificate that passes OpenSSL's strict check, whatever the clock says", async () => {
    const { run, path } = await newFleet();
    await run('');
    const strict = ['-x509_strict', '-purpose', 'sslserver', '-verify_hostname', 'broker.test'];
    for (const time of ['1', '5000000000']) {
      const files = ['-CAfile', path('authority/ca.pem'), path('broker/hexling.pem')];
      expect(`${execFileSync(OPENSSL as string, ['verify', ...strict, '-attime', time, ...files])}`).toMatch(/OK/);
    }
  });
});

describe.skipIf(!MOSQUITTO)('a provisioned fleet', () => {
  async function scene() {
    const fleet = await newFleet();
    const { folder, path, run, read, configOf } = fleet;
    let broker: ReturnType<typeof spawn> | undefined;
    let log = '';
    onTestFinished(() => void broker?.kill('SIGKILL'));
    const main = fileOf(
      `user ${userInfo().username}\npersistence_location ${folder}/\ninclude_dir ${path('broker')}\n`,
    );
    async function start(): Promise<boolean> {
      if (broker?.kill()) await once(broker, 'close');
      log = '';
      broker = spawn(MOSQUITTO as string, ['-c', main]);
      broker.stderr?.on('data', (text) => {
        log += text;
      });
      await until(() => /version \S+ running/.test(log) || broker?.exitCode !== null);
      return broker.exitCode === null;
    }
    // Another test may take a port in between.
    for (let attempt = 0; ; attempt++) {
      const [port, application_port] = [await freePort(), await freePort()];
      if (port === application_port) continue;
      fleet.set({ broker: `mqtts://127.0.0.1:${port}`, application_port, mosquitto_dir: path('broker') });
      await run('a b', { groups: ['lab'], force: true });
      await run('c');
      await run('ops', { role: 'operator' });
      await run('shop other', { role: 'application' });
      if (await start()) break;
      if (attempt > 3) throw new Error(log);
    }
    const loginOf = async (member: string) => {
      const { broker: url, mqtt } = await configOf(member);
      const password = read(`${member}/mqtt-password`).trim();
      return { url: url as string, username: mqtt.username, password, ca: read(`${member}/ca.pem`) };
    };
    const observe = async (member: string, options = {}) => {
      const { url, ...login } = { ...(await loginOf(member)), ...options };
      return testObserver(url, { ...login, protocolVersion: 5, reconnectPeriod: 0 });
    };
    const board = async (id: string, { config = {}, ...options } = {}) => {
      const { mqtt, ...provisioned } = await configOf(`boards/${id}`);
      const brisk = { mqtt: { ...mqtt, reconnect_max_seconds: 0.05 }, updates: QUICK_UPDATES };
      return testAgent({ ...options, config: { ...provisioned, sysfs_root: scratchFolder(), ...brisk, ...config } });
    };
    const application = async (name: string) => {
      const { url, username, password } = await loginOf(`applications/${name}`);
      return testClient({ broker: url, username, password, caFile: path(`applications/${name}/ca.pem`) });
    };
    const reload = () => broker?.kill('SIGHUP');
    return { ...fleet, start, reload, log: () => log, loginOf, observe, board, application };
  }

  it('answers groups and boards, and shows an answer to nobody else', async () => {
    const { board, application, observe, log } = await scene();
    const bystanders = [await observe('applications/other'), await observe('operators/ops')];
    const boards = [await board('a'), await board('b'), await board('c', scriptedTasks({}).options)];
    // The two members of `lab` have met, and hold their shares on a second connection.
    await until(() => ['a', 'b'].every((id) => log().match(`as hexling-${id}-\\w{16}-groups`)));
    const shop = await application('shop');
    const model = boards[0].agent.models.inForce[0].name;
    const patience = { waitMs: 100_000, resendMs: 600_000 };
    expect((await shop.ask('one two', { group: 'lab' })).device).toMatch(/^[ab]$/);
    expect(await shop.ask({ prompt: 'x', model }, { group: 'lab' })).toMatchObject({ model });
    expect(await shop.ask('three', { device: 'a', ...patience })).toMatchObject({ device: 'a', text: 'three' });
    const audio = recordingOf(200_000);
    expect((await shop.embed('a', { device: 'c', ...patience })).embeddings).toHaveLength(1);
    expect((await shop.transcribe({ audio }, { device: 'c', ...patience })).text).toBe(transcriptOf(audio));
    await boards[0].agent.stop();
    await bystanders[1].next('hexling/devices/a/status', ({ state }) => state === 'stopped');
    const overheard = bystanders.map(({ heard }) => heard.map(({ topic }) => topic));
    expect(overheard[0]).toEqual([]);
    expect(overheard[1].filter((topic) => !/\/(status|reported|telemetry|events)$/.test(topic))).toEqual([]);
    expect(boards.flatMap(({ logs }) => logs).filter((line) => line.includes('refused'))).toEqual([]);
  });

  it("takes keys, pushes, commands and a rollout, and keeps them over the broker's restart", async () => {
    const { board, folder, path, start } = await scene();
    const [first, next] = [await tinyModel(1), await tinyModel(2)];
    const real = { openEngine, config: { model: first.path, placement: 'cpu', threads: 1 } };
    const boards = [await board('a', real), await board('b', real)];
    const { public_key, private_key } = await writeKeyPair(join(folder, 'ops'));
    const env = { HEXLING_CONFIG: path('operators/ops/hexling.yaml'), HEXLING_KEY: private_key };
    const hexling = (...args: string[]) => runCliJson(args, { env });
    const states = async (...args: string[]) => (await hexling(...args)).devices.map(({ state }) => state);
    const list = fileOf({ version: 1, keys: [{ file: public_key, roles: ROLES }] });
    const policy = (tokens_per_second: number) => fileOf({ version: 1, limits: { tokens_per_second } });

    expect(await states('trust', 'push', list, '--key', join(folder, 'root.key'))).toEqual(['applied', 'applied']);
    expect(await states('model', 'push', next.path, '--force', '--group', 'lab')).toEqual(['active', 'active']);
    expect(await states('policy', 'push', policy(500))).toEqual(['applied', 'applied']);
    expect(await states('rollout', 'policy', policy(900), '--stages', '50,100', ...BRISK)).toEqual([
      'active',
      'active',
    ]);
    expect((await hexling('command', 'logs', '--device', 'b')).devices).toMatchObject([{ result: expect.anything() }]);

    expect(await start()).toBe(true);
    const late = await board('c', real);
    await until(() => late.agent.policies.inForce.limits?.tokens_per_second === 900);
    await boards[1].agent.stop();
    await hexling('fleet', 'retire', 'b', '--force');
  });

  it("lets nobody write another's topics, or read a board's own", async () => {
    const { observe, loginOf } = await scene();
    const writers = {
      ...Object.fromEntries(
        ['policy', 'model', 'model/big', 'trust', 'config', 'agent', 'rollout', 'command'].flatMap((kind) =>
          ['devices/a', 'devices/b', 'groups/lab'].map((target) => [`${target}/${kind}`, 'ops']),
        ),
      ),
      ...Object.fromEntries(
        ['prompt', 'prompt/big', 'embed', 'transcribe/any', 'cancel'].flatMap((kind) =>
          ['devices/a', 'devices/b', 'groups/all'].map((target) => [`${target}/${kind}`, 'shop']),
        ),
      ),
      'devices/a/chunk': 'ops',
      'devices/a/upload': 'shop',
      'devices/a/status': 'a ops',
      'devices/a/events': 'a',
      'devices/a/fetch': 'a',
      'devices/a/response/1': 'a',
      'devices/b/status': 'ops',
      'devices/b/reported': 'ops',
      'devices/b/telemetry': 'ops',
      'devices/b/events': '',
      'devices/b/fetch': '',
      'devices/b/response/1': '',
      'devices/shop/status': 'ops',
      'groups/lab/offer': 'a',
      'groups/lab/response/1': 'a',
      'devices/b/handover': 'a',
    };
    const users = {
      a: await observe('boards/a'),
      ops: await observe('operators/ops'),
      shop: await observe('applications/shop'),
    };
    for (const [user, observer] of Object.entries(users)) {
      for (const [topic, allowed] of Object.entries(writers)) {
        const outcome = await observer.publish(`hexling/${topic}`, '').catch((error) => error.message);
        const expected = allowed.split(' ').includes(user) ? undefined : 'Publish error: Not authorized';
        expect(outcome, `${user} on ${topic}`).toBe(expected);
      }
    }
    await users.ops.publish('hexling/devices/a/command', 'last');
    await users.a.next('hexling/devices/a/command', (body) => body === 'last');
    expect(users.a.heard.filter(({ topic }) => topic.startsWith('hexling/devices/b/'))).toEqual([]);

    const [fleetPort, applicationPort] = [await loginOf('boards/a'), await loginOf('applications/shop')];
    for (const [member, change] of [
      ['boards/a', { username: 'b' }],
      ['boards/a', { username: 'ops' }],
      ['boards/a', { username: undefined, password: undefined }],
      ['boards/a', { url: applicationPort.url }],
      ['applications/shop', { url: fleetPort.url }],
      ['applications/shop', { username: undefined, password: undefined }],
    ] as const) {
      await expect(observe(member, change)).rejects.toThrow(/Not authorized/);
    }
  });

  it('drops a revoked board and an old password at a reload, and takes a new board', async () => {
    const { run, reload, observe, loginOf, path } = await scene();
    const [a, b, c] = [await observe('boards/a'), await observe('boards/b'), await observe('boards/c')];
    const old = [await loginOf('boards/a'), await loginOf('boards/b')];
    await run('a', { revoke: true });
    await run('b', { renew: true });
    await run('d');
    reload();
    await until(() => !a.client.connected && !b.client.connected);
    for (const login of old) await expect(observe('boards/c', login)).rejects.toThrow(/Not authorized/);
    await (await observe('boards/b')).publish('hexling/devices/b/events', '');
    await (await observe('boards/d')).publish('hexling/devices/d/events', '');
    await c.publish('hexling/devices/c/events', '');
    expect(existsSync(path('boards/a'))).toBe(false);
  });
});
