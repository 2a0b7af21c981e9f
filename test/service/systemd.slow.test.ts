import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { generate } from '../../agent/service/models/generate.js';
import { notifySystemd } from '../../agent/service/systemd.js';
import { testAgent, useFleet } from '../support/agent.js';
import { startCli } from '../support/cli.js';
import { thermalTree } from '../support/file-tree.js';
import { generateModel } from '../support/generated-model.js';
import { freePort, MOSQUITTO } from '../support/mosquitto.js';
import { CAN_NOTIFY, notifySocket } from '../support/notify-socket.js';
import { until } from '../support/observer.js';
import { ScriptedEngine } from '../support/scripted-engine.js';
import { webServer } from '../support/updates.js';

const WATCHDOG_MS = 400;
const PING = 'WATCHDOG=1';
const model = await generateModel({ family: 'llama', type: 'Q8_0' });

describe.skipIf(!CAN_NOTIFY || !MOSQUITTO)('under systemd', () => {
  const fleet = useFleet();

  it('is ready and pings with no broker, and stops pinging just while its engine is stuck', async () => {
    const socket = await notifySocket(WATCHDOG_MS);
    const env = { ...socket.env };
    const { agent, engine, logs } = await testAgent({
      config: { broker: `mqtt://127.0.0.1:${await freePort()}` },
      prepare: (each) => notifySystemd(each, env),
      engine: new ScriptedEngine('a name\nSTOPPING=1'),
      online: false,
    });
    expect(env).not.toHaveProperty('NOTIFY_SOCKET');
    await until(() => socket.count('READY=1'));
    await socket.more(PING, 2);
    expect(socket.heard).toContain('STATUS=Serving a name STOPPING=1 on cpu:embed-head; waiting for the broker');

    engine.holding = true;
    const answer = generate(agent.models, { prompt: { messages: [{ role: 'user', content: 'two words' }] } });
    await until(() => socket.count('STATUS=Stuck'));
    const pings = socket.count(PING);
    // Timers run in order, so several checks pass meanwhile however busy the machine is.
    await new Promise((resolve) => setTimeout(resolve, 2 * WATCHDOG_MS));
    expect(socket.count(PING)).toBe(pings);
    expect(logs.filter((line) => line.includes('engine_stuck'))).toHaveLength(1);
    engine.holding = false;
    await answer;
    await socket.more(PING);
    expect(socket.count('STOPPING')).toBe(0);
  });

  it('asks for more time, and is not ready, while its first model downloads', async () => {
    const socket = await notifySocket(WATCHDOG_MS);
    const hub = await webServer(() => {});
    const env = { ...socket.env, HF_ENDPOINT: new URL(hub.url).origin, HEXLING_MQTT_EMBEDDED_PORT: '0' };
    const serve = startCli(['serve', '--model', 'hf:some/model'], { env });
    await until(() => hub.ranges.length > 0);
    await socket.more(`EXTEND_TIMEOUT_USEC=${1000 * WATCHDOG_MS}`, 5);
    serve.child.kill('SIGTERM');
    expect(await serve.exited).toMatchObject({ status: 0 });
    expect([socket.count('READY'), socket.count('STOPPING=1')]).toEqual([0, 1]);
  });

  it('pings through rate caps and a thermal pause, and drains on SIGTERM', async () => {
    const { broker, root, observer, device } = await fleet();
    const socket = await notifySocket(WATCHDOG_MS);
    const sysfs = thermalTree({ 'cpu0-thermal': 40_000 });
    const heat = (celsius: number) =>
      writeFileSync(join(sysfs, 'class/thermal/thermal_zone0/temp'), `${1000 * celsius}`);
    const flags = ['--broker', broker.url, '--topic-root', root, '--device-id', 'd1', '--sysfs-root', sysfs];
    const env = { ...socket.env, HEXLING_THERMAL_INTERVAL_SECONDS: '0.05', HEXLING_PROMPTS_DRAIN_SECONDS: '100' };
    const serve = startCli(['serve', ...flags, '--model', model, '--threads', '1', '--placement', 'cpu'], { env });
    await until(() => socket.count('READY=1'));

    let version = 0;
    const limit = async (limits: object) => {
      await observer.publish(`${device}/policy`, { version: ++version, limits }, { retain: true });
      await observer.next(`${device}/reported`, ({ policy }) => policy?.version === version);
    };
    const ask = async (id: string, max_tokens: number) => {
      await observer.publish(`${device}/prompt`, { id, prompt: 'Hi', max_tokens, temperature: 0, acknowledge: true });
      await observer.next(`${device}/response/${id}`);
    };
    // A step then takes about a second, asleep inside the back end.
    await limit({ bandwidth_mb_per_second: 0.1 });
    await ask('bytes', 2);
    expect((await observer.final('bytes')).timings.total_ms).toBeGreaterThan(2 * WATCHDOG_MS);

    await limit({ tokens_per_second: 1 });
    await ask('tokens', 6);
    heat(120);
    await observer.next(`${device}/reported`, ({ thermal }) => thermal?.state === 'paused');
    await socket.more(PING, 15);
    heat(40);
    serve.child.kill('SIGTERM');
    expect(await observer.final('tokens')).toMatchObject({ type: 'done', usage: { completion_tokens: 6 } });
    expect(await serve.exited).toMatchObject({ status: 0 });
    expect(socket.heard.filter((field) => /^(READY|STOPPING|STATUS=Stuck)/.test(field))).toEqual([
      'READY=1',
      'STOPPING=1',
    ]);
    expect(socket.heard).toContain('EXTEND_TIMEOUT_USEC=130000000');
  });
});
