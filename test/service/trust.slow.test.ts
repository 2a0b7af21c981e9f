import { cpSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { readUnverified, sign } from '../../agent/protocol/signing/signed.js';
import { useFleet } from '../support/agent.js';
import { scratchFolder, startCli } from '../support/cli.js';
import { fileOf, operatorOf } from '../support/fleet.js';
import { MOSQUITTO } from '../support/mosquitto.js';
import { until } from '../support/observer.js';
import { inSeconds, QUICK_UPDATES, testKey, updateScene } from '../support/updates.js';

describe.skipIf(!MOSQUITTO)('keys without a visit', () => {
  const fleet = useFleet();

  async function scene() {
    const all = await updateScene(fleet);
    const operator = await operatorOf({ url: all.broker.url, ...all });
    const start = (config = {}) => all.start({ root_key_file: operator.rootKey.public_key, ...config });
    const group = `${all.root}/groups/all`;
    let version = 0;
    /** Resolves with the refusal of a signed message, or with undefined if it is accepted. */
    async function refusalOf(kind: 'policy' | 'config' | 'agent', { key }) {
      const mine = ++version;
      const body = { policy: {}, config: { settings: {} }, agent: { withdrawn: true, expires: inSeconds(60) } }[kind];
      await all.observer.publish(
        `${all.device}/${kind}`,
        await sign({ version: mine, ...body }, { kind, target: all.device }, key),
      );
      const verdictOf = ({ refused, accepted, targets } = all.reported()?.[kind] ?? {}) =>
        refused?.find((each) => each.version === mine) ?? ((accepted ?? targets)?.[all.device]?.version === mine && {});
      return (await until(verdictOf)).message;
    }
    return { ...all, ...operator, legacy: all.keys, start, group, refusalOf };
  }

  it("gives the configured keys today's rights and no more, until a list replaces them", async () => {
    const { start, legacy, keys, trust, refusalOf, reported } = await scene();
    let agent = await start();
    expect(await refusalOf('policy', legacy)).toBeUndefined();
    for (const kind of ['config', 'agent'] as const)
      expect(await refusalOf(kind, legacy)).toMatch(`lacks the role ${kind}`);

    const { status, json } = await trust(1, [{ file: keys.public_key, roles: ['policy', 'config'] }]);
    expect([status, json.devices]).toEqual([0, [{ device: 'd1', state: 'applied' }]]);
    for (const _ of ['now', 'after a restart']) {
      expect(await refusalOf('policy', legacy)).toMatch('does not trust');
      expect(await refusalOf('agent', keys)).toMatch('lacks the role agent');
      expect([await refusalOf('policy', keys), await refusalOf('config', keys)]).toEqual([undefined, undefined]);
      expect(reported().trusted_keys).toEqual([keys.id]);
      await agent.stop();
      agent = await start();
    }
  });

  it('refuses a replayed list on any target, and one that the root did not sign, also after a restart', async () => {
    const { start, legacy, keys, trust, observer, group, device, reported, rootKey } = await scene();
    const agent = await start();
    await trust(1, [{ file: legacy.public_key, roles: ['model'] }]);
    const [old] = observer.on(`${group}/trust`);
    await trust(2);
    expect((await trust(1)).stderr).toMatch('Raise the version to 3');
    expect((await trust(2, [{ file: legacy.public_key, roles: ['model'] }])).stderr).toMatch('Raise the version to 3');
    expect((await trust(3, undefined, keys)).stderr).toMatch(`root key is ${rootKey.id}`);
    const body = readUnverified(Buffer.from(old)) as object;
    await observer.publish(`${group}/trust`, old, { retain: true });
    await observer.publish(
      `${device}/trust`,
      await sign({ ...body, version: 9 }, { kind: 'trust', target: device }, keys.key),
      { retain: true },
    );
    await agent.stop();
    const { trust: own } = await start();
    await until(() => reported().trust.refused?.length === 2 && reported().absence);
    expect(
      reported()
        .trust.refused.map(({ code }) => code)
        .sort(),
    ).toEqual(['invalid_request', 'untrusted']);
    await observer.publish(`${device}/trust`, await sign(body, { kind: 'trust', target: device }, rootKey.key));
    await until(() => reported().trust.refused.every(({ message }) => message.includes('has accepted 2')));
    expect([own.allows('model', legacy.id), own.allows('model', keys.id)]).toEqual([false, true]);
  });

  it('does not go back to revoked keys when its record is damaged', async () => {
    const { start, legacy, keys, trust, observer, group, folder, refusalOf } = await scene();
    const agent = await start();
    await trust(4);
    const [list] = observer.on(`${group}/trust`);
    await agent.stop();
    await observer.publish(`${group}/trust`, '', { retain: true });
    writeFileSync(join(folder, 'trust.json'), readFileSync(join(folder, 'trust.json')).subarray(0, 40));
    const { trust: own } = await start();
    expect(await refusalOf('policy', legacy)).toMatch('trusts no key yet');
    await observer.publish(`${group}/trust`, list, { retain: true });
    await until(() => own.allows('policy', keys.id));
  });

  it('takes a list that was signed on a machine with no network', async () => {
    const { start, keys, rootKey, hexling, root, where } = await scene();
    await start();
    const folder = scratchFolder();
    cpSync(keys.public_key, join(folder, 'ops.pub'));
    writeFileSync(join(folder, 'keys.yaml'), 'version: 1\nkeys:\n  - file: ops.pub\n    roles: model, Policy\n');
    const out = join(folder, 'signed');
    const offline = ['--key', rootKey.private_key, '--out', out, '--topic-root', root];
    expect((await hexling(['trust', 'push', join(folder, 'keys.yaml')], offline)).status).toBe(0);
    expect((await hexling(['trust', 'push', out, '--group', 'lab'], where)).stderr).toMatch('was signed for');
    expect((await hexling(['trust', 'push', out], where)).json.devices).toEqual([{ device: 'd1', state: 'applied' }]);
    expect(
      (await hexling(['trust', 'push', fileOf({ version: 2, keys: [{ file: keys.private_key, roles: [] }] })], offline))
        .stderr,
    ).toMatch('holds a private key');
  });

  it('renews what an old key signed, so that a late board takes it, and launders nothing', async () => {
    const { start, legacy, keys, trust, hexling, where, push, next, group, device, root, observer, model, reported } =
      await scene();
    const first = await start();
    await push(next, { version: 5, expires: inSeconds(3600) }, group);
    await hexling(
      ['policy', 'push', fileOf({ version: 1, limits: { threads: 1 } }), '--key', legacy.private_key],
      where,
    );
    await until(() => reported().model.sha256 === next.sha256);
    expect((await hexling(['fleet'], where)).stderr).toMatch(`${group}/model expires at`);
    expect((await trust(1)).json.to_resign.sort()).toEqual([`${group}/model`, `${group}/policy`]);
    expect((await hexling(['resign'])).stderr).toMatch(
      `signed by the key ${legacy.id}. Give that key's .pub file with --old-key`,
    );

    await push(next, { version: 6 }, `${root}/groups/forged`, (await testKey()).key);
    const { status, json } = await hexling(['resign', '--old-key', legacy.public_key]);
    const states = Object.fromEntries(json.messages.map(({ topic, state }) => [topic.slice(root.length + 8), state]));
    expect([status, states]).toEqual([
      1,
      { 'all/model': 'renewed', 'all/policy': 'renewed', 'all/trust': 'skipped', 'forged/model': 'failed' },
    ]);
    expect((await hexling(['fleet'], where)).stderr).not.toMatch(`${group}/model expires`);
    const late = await start({ device_id: 'late', model: model.path });
    const lateReport = () => reported(late.topic);
    await until(
      () => lateReport().model?.sha256 === next.sha256 && lateReport().policy?.accepted[group].signed_by === keys.id,
    );

    // The first board did no work for it, and the new key's versions bind it.
    expect(observer.on(`${device}/events`).filter(({ state }) => state === 'loading')).toHaveLength(1);
    await push(next, { version: 4 }, group, keys.key);
    await until(() => reported().model.refused?.[0].message.includes('has accepted 5'));
    expect((await hexling(['resign', '--group', 'all'])).stderr).toMatch(
      'It has version 4, and devices have accepted 5',
    );
    await first.stop();
  });

  it('drops an update that a revoked key had asked for; says that nobody sends it; and takes it from `model serve`', async () => {
    const { start, trust, push, next, group, reported, keys, hexling, where, old } = await scene();
    await start({ updates: { ...QUICK_UPDATES, attempts: 1 } });
    await push(next, { source: 'mqtt' }, group);
    await until(() => reported().model.update?.error?.code === 'no_sender');
    expect((await hexling(['fleet'], where)).json.devices[0].behind).toEqual(['model has no sender']);
    await trust(1);
    await until(() => !reported().model.update);

    const serve = startCli(['model', 'serve', old.path, next.path, ...where]);
    await until(() => serve.output.stderr.includes(`Serving ${next.path}`));
    await push(next, { source: 'mqtt' }, group, keys.key);
    await until(() => reported().model.sha256 === next.sha256);
    serve.child.kill('SIGINT');
    expect(await serve.exited).toMatchObject({
      status: 0,
      stderr: expect.stringContaining(`Sending ${next.path} to d1`),
    });
  });
});
