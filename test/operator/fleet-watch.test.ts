// The fleet for Prometheus, its alerts, and retiring a device.
import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { describe, expect, it } from 'vitest';
import { parse } from 'yaml';
import { sign } from '../../agent/protocol/signing/signed.js';
import { packagePath } from '../../agent/util/package-path.js';
import { testAgent, testBroker, testObserver, useFleet } from '../support/agent.js';
import { runCli, startCli } from '../support/cli.js';
import { fileOf } from '../support/fleet.js';
import { MOSQUITTO } from '../support/mosquitto.js';
import { until } from '../support/observer.js';
import { tool } from '../support/requirements.js';
import { testKey } from '../support/updates.js';

const PROMTOOL = tool('promtool', 'apt install prometheus') as string;
const RULES = packagePath('systemd/prometheus-alerts.yml');

describe.skipIf(!MOSQUITTO || !PROMTOOL)('fleet --prometheus', () => {
  const fleet = useFleet();

  it('exports every metric that the alerts use, in a form that promtool takes', async () => {
    const { start, observer, broker, root, device } = await fleet();
    await start({ config: { telemetry: { interval_seconds: 0.5 } } });
    await observer.publish(`${device}/prompt`, 'one two');
    await observer.publish(`${device}/prompt`, '{');
    await observer.publish(`${root}/devices/a"b\\/status`, { state: 'lost', boot_id: 'b' }, { retain: true });
    const [target, body] = [
      `${root}/groups/other`,
      { version: 1, sha256: '0'.repeat(64), expires: '2030-01-01T00:00:00Z' },
    ];
    await observer.publish(`${target}/model`, await sign(body, { kind: 'model', target }, (await testKey()).key), {
      retain: true,
    });
    await observer.next(`${device}/telemetry`, ({ answered, errors }) => answered && errors.invalid_request);
    const exporter = startCli(['fleet', '--prometheus', '0', '--broker', broker.url, '--topic-root', root]);
    const [, port] = await until(() => /127.0.0.1, port (\d+)/.exec(exporter.output.stderr));
    const text = await (await fetch(`http://127.0.0.1:${port}/metrics`)).text();
    execFileSync(PROMTOOL, ['check', 'metrics'], { input: text });
    expect(text.split('\n')).toEqual(
      expect.arrayContaining([
        'hexling_fleet_up{device="d1"} 1',
        'hexling_fleet_state{device="a\\"b\\\\",state="lost"} 1',
        'hexling_fleet_answers_total{device="d1"} 1',
        'hexling_fleet_errors_total{device="d1",code="invalid_request"} 1',
        `hexling_fleet_expiry_timestamp_seconds{topic="${target}/model"} 1893456000`,
      ]),
    );
    for (const name of readFileSync(RULES, 'utf8').match(/hexling_fleet_\w+/g) as string[])
      expect(text).toContain(`# TYPE ${name} `);
    exporter.child.kill();
    expect((await exporter.exited).status).toBe(0);
  });
});

it.skipIf(!PROMTOOL)('each alert fires for its trouble, and not for a healthy fleet', () => {
  const [device, steady] = [{ device: 'd' }, (value: number) => `${value}x600`];
  const healthy = {
    broker_connected: steady(1),
    'up{device="d"}': steady(1),
    'state{device="d",state="ready"}': steady(1),
    'paused{device="d"}': steady(0),
    'behind{device="d"}': steady(0),
    'fallbacks{device="d"}': steady(0),
    'answers_total{device="d"}': '0+20x600',
    'errors_total{device="d",code="internal"}': '0+1x600',
    'errors_total{device="d",code="invalid_request"}': '0+50x600',
    'expiry_timestamp_seconds{topic="t"}': steady(9 * 86_400),
  };
  const troubles = {
    HexlingFleetUnseen: [{ broker_connected: steady(0), 'state{device="d",state="silent"}': steady(1) }, {}],
    HexlingDeviceLost: [{ 'state{device="d",state="lost"}': steady(1) }, { ...device, state: 'lost' }],
    HexlingDeviceNotReady: [{ 'paused{device="d"}': steady(1) }, device],
    HexlingDeviceBehind: [{ 'behind{device="d"}': steady(2) }, device],
    HexlingAcceleratorUnused: [{ 'fallbacks{device="d"}': steady(1) }, device],
    HexlingRequestsFailing: [{ 'errors_total{device="d",code="internal"}': '0+5x600' }, device],
    HexlingMessageExpiring: [{ 'expiry_timestamp_seconds{topic="t"}': steady(86_400) }, { topic: 't' }],
  };
  const { rules } = parse(readFileSync(RULES, 'utf8')).groups[0];
  expect(rules.map(({ alert }) => alert)).toEqual(Object.keys(troubles));
  const tests = [undefined, ...rules].map((firing) => {
    const [series, labels] = troubles[firing?.alert] ?? [];
    const summary = firing?.annotations.summary.replace(/{{ \$labels.(\w+) }}/g, (_, name) => labels[name]);
    return {
      interval: '1m',
      input_series: Object.entries({ ...healthy, ...series }).map(([name, values]) => ({
        series: `hexling_fleet_${name}`,
        values,
      })),
      alert_rule_test: rules.map((rule) => ({
        eval_time: '7h',
        alertname: rule.alert,
        exp_alerts:
          rule === firing ? [{ exp_labels: { ...labels, ...rule.labels }, exp_annotations: { summary } }] : [],
      })),
    };
  });
  expect(
    execFileSync(PROMTOOL, ['test', 'rules', fileOf({ rule_files: [RULES], tests })], { encoding: 'utf8' }),
  ).toContain('SUCCESS');
});

describe.skipIf(!MOSQUITTO)('fleet retire', () => {
  it('works under the shipped access rules, and says so when other rules stop it', async () => {
    const shipped = readFileSync(packagePath('systemd/mosquitto.acl'), 'utf8');
    const { url } = await testBroker([`acl_file ${fileOf(`${shipped}\nuser watcher\ntopic read #\n`)}`]);
    const { agent } = await testAgent({ config: { broker: url, device_id: 'board-1', mqtt: { username: 'board-1' } } });
    const ops = await testObserver(url, { username: 'ops' });
    for (const kind of ['policy', 'model/big', 'config'])
      await ops.publish(`hexling/devices/board-1/${kind}`, 'x', { retain: true });
    await ops.publish('hexling/groups/all/policy', 'stays', { retain: true });
    const retire = (user: string, id = 'board-1') =>
      runCli(['fleet', 'retire', id, '--broker', url, '--username', user]);
    expect(await retire('ops')).toMatchObject({ status: 2, stderr: expect.stringContaining('board-1 is online') });
    await agent.stop();
    expect(await retire('ops', 'typo')).toMatchObject({
      status: 2,
      stderr: expect.stringContaining('holds nothing of typo'),
    });
    expect(await retire('watcher')).toMatchObject({ status: 1, stderr: expect.stringContaining('access rules') });
    expect(await retire('ops')).toMatchObject({ status: 0 });
    const after = await testObserver(url, { username: 'watcher' });
    await ops.publish('hexling/groups/all/command', 'marker');
    await after.next('hexling/groups/all/command');
    expect(after.heard.map(({ body }) => body)).toEqual(['stays', 'marker']);
  });
});
