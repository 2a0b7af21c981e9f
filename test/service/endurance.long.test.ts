import { describe, expect, it } from 'vitest';
import { testBroker, testObserver } from '../support/agent.js';
import { runChaos } from '../support/chaos.js';
import { startCli } from '../support/cli.js';
import { MOSQUITTO } from '../support/mosquitto.js';
import { until } from '../support/observer.js';
import { realModel } from '../support/real-model.js';

describe.skipIf(!MOSQUITTO)('under strain', () => {
  it('answers 1,000 prompts while agents and the broker are killed and links are cut', async () => {
    const report = await runChaos(1000, 20);
    expect(report).toMatchObject({ answered: 1000, failed: [], changed: [], devices: ['a', 'b', 'c'] });
    expect(report.repeats).toBeGreaterThan(100);
  });

  it('keeps a keepalive of 2 s through a long prefill, and can be cancelled in it', async ({ skip }) => {
    const model = (await realModel()) ?? skip();
    const broker = await testBroker(['log_type all']);
    const observer = await testObserver(broker.url);
    const device = 'hexling/devices/d1';
    const args = ['--broker', broker.url, '--device-id', 'd1', '--model', model, '--threads', '1', '--context', '8192'];
    startCli(['serve', ...args, '--placement', 'cpu'], { env: { HEXLING_MQTT_KEEPALIVE_SECONDS: '2' } });
    await observer.next(`${device}/status`, ({ state }) => state === 'ready');
    await observer.publish(`${device}/prompt`, { id: 'r', prompt: 'word '.repeat(8000), max_tokens: 1 });
    const pings = () => broker.log.split('Received PINGREQ from hexling-d1').length;
    const before = pings();
    await until(() => pings() >= before + 4);
    await observer.publish(`${device}/cancel`, { id: 'r' });
    expect(await observer.final('r')).toMatchObject({ finish_reason: 'cancelled', usage: { completion_tokens: 0 } });
    expect(broker.log.match(/New client connected .* as hexling-d1 \(p5, c0, k2\)/g)).toHaveLength(1);
  });
});
