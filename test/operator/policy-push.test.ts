import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { connectLink } from '../../agent/operator/client/connect.js';
import { pushPolicy } from '../../agent/operator/push/policy.js';
import { useFleet } from '../support/agent.js';
import { runCli, runCliJson, scratchFolder } from '../support/cli.js';
import { MOSQUITTO } from '../support/mosquitto.js';
import { until } from '../support/observer.js';
import { policyScene } from '../support/policy.js';

function file(text: string | object, name = 'policy.json'): string {
  const path = join(scratchFolder(), name);
  writeFileSync(path, typeof text === 'string' ? text : JSON.stringify(text));
  return path;
}

test.each([
  [
    'policy.json',
    '\ufeff// Night\r\n{"version": "7", "backends": ["CPU", "htp"], "limits": {"tokensPerSecond": "2.5",},}\r\n',
  ],
  [
    'policy.yaml',
    '\ufeff---\r\nVersion: 7 # Night\r\nbackends: cpu, HTP\r\npower:\r\nlimits:\r\n  tokens_per_second: "2.5"\r\n',
  ],
])('reads %s as people save it', async (name, text) => {
  const clean = { version: 7, backends: ['cpu', 'htp'], limits: { tokens_per_second: 2.5 } };
  expect(await runCliJson(['policy', 'check', file(text, name)])).toEqual(clean);
});

describe.skipIf(!MOSQUITTO)('policy push', () => {
  const fleet = useFleet();

  test('publishes nothing that is invalid or older, and shows what each device did', async () => {
    const { start, next, broker, root, all, observer } = await policyScene(fleet);
    const push = (policy: object, ...flags: string[]) =>
      runCli(['policy', 'push', file(policy), '--broker', broker.url, '--topic-root', root, ...flags]);
    await start();
    await start({ device_id: 'small', model: next.path });
    await (await start({ device_id: 'away' })).stop();

    const invalid = await push({ version: 1, limit: {} });
    expect([invalid.status, invalid.stderr]).toEqual([
      1,
      expect.stringMatching(/^hexling: .*policy.json.*"limits"\.\n$/),
    ]);
    expect(observer.on(`${all}/policy`)).toEqual([]);

    const mixed = await push({ version: 2, placement: 'cpu:5' });
    expect(mixed.stdout).toMatch(/^away +offline .*\nd1 +applied\nsmall +refused .*placement.*layer 5.*\n$/);
    expect([mixed.status, mixed.stderr]).toEqual([1, expect.stringContaining('1 of 3 devices')]);

    const reused = await push({ version: 2, power: 'burst' });
    expect([reused.status, reused.stderr]).toEqual([1, expect.stringContaining('Raise the version to 3')]);
    expect(observer.on(`${all}/policy`)).toHaveLength(1);

    const good = await push({ version: 3, power: 'burst' }, '--json');
    expect(good.status).toBe(0);
    expect(JSON.parse(good.stdout).devices.map(({ state }: { state: string }) => state)).toEqual([
      'offline',
      'applied',
      'applied',
    ]);
  });

  test("fails where a device's own policy gives a key another value", async () => {
    const { start, apply, operator } = await policyScene(fleet);
    await start();
    await apply({ version: 1, power: 'burst', limits: { tokens_per_second: 900 } });
    const policy = file({ version: 1, power: 'burst', limits: { tokens_per_second: 5 } });
    const { status, stdout, stderr } = await runCli(['policy', 'push', policy, ...operator]);
    expect([status, stdout]).toEqual([1, expect.stringMatching(/^d1 +overridden +limits.tokens_per_second\n$/)]);
    expect(stderr).toContain('`hexling policy withdraw --device d1`');
    await runCliJson(['policy', 'push', policy, '--allow-overrides', ...operator]);
  });

  test('lets only one of two pushes have a version', async () => {
    const { start, broker, root, all, observer, policy } = await policyScene(fleet);
    await start();
    const powers = ['burst', 'balanced'] as const;
    const links = await Promise.all(powers.map(() => connectLink({ broker: broker.url, topicRoot: root })));
    const pushes = await Promise.allSettled(
      powers.map((power, index) => pushPolicy(links[index], { group: 'all' }, { version: 1, power }, { timeoutMs: 0 })),
    );
    await Promise.all(links.map(({ link }) => link.close()));
    const winners = powers.filter((_, index) => pushes[index].status === 'fulfilled');
    expect(winners).toHaveLength(1);
    await policy(({ power, refused }) => power === winners[0] && !refused);
    await until(() => observer.on(`${all}/policy`).at(-1).power === winners[0]);
  });

  test('signs a policy and its withdrawal', async () => {
    const { start, apply, operator, device, reported, policy, keys } = await policyScene(fleet);
    // No unsigned version stands in the way.
    const lax = await start();
    await apply({ version: 1000 });
    await lax.stop();
    await start({ policy: {} });
    const flags = [...operator, '--device', 'd1'];
    const applied = [{ device: 'd1', state: 'applied' }];
    const pushed = await runCliJson(['policy', 'push', file({ version: 4, power: 'burst' }), ...flags]);
    expect(pushed).toEqual({ target: device, version: 4, devices: applied });
    expect(reported().policy).toMatchObject({ power: 'burst', accepted: { [device]: { signed_by: keys.key.id } } });
    // A forgotten key must not take the signed policy off the broker, so version 5 is still free.
    const keyless = flags.filter((flag) => flag !== '--key' && flag !== keys.private_key);
    expect(await runCli(['policy', 'withdraw', ...keyless])).toMatchObject({
      status: 2,
      stderr: expect.stringContaining('is signed. Give --key'),
    });
    expect(await runCliJson(['policy', 'withdraw', ...flags])).toMatchObject({ version: 5, devices: applied });
    expect(await policy(({ version }) => version === 5)).not.toHaveProperty('power');
  });
});
