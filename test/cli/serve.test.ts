import { execFile, spawn } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { describe, expect, it, onTestFinished } from 'vitest';
import { packagePath } from '../../agent/util/package-path.js';
import { testBroker, testObserver } from '../support/agent.js';
import { runCli, runCliJson, scratchFolder, startCli } from '../support/cli.js';
import { generateModel } from '../support/generated-model.js';
import { freePort, MOSQUITTO, mosquittoTool } from '../support/mosquitto.js';
import { until } from '../support/observer.js';
import { REAL_MODEL_STATE_DIR, realModel } from '../support/real-model.js';

const run = promisify(execFile);
const tiny = [
  '--model',
  await generateModel({ family: 'llama', type: 'Q8_0' }),
  '--threads',
  '1',
  '--placement',
  'cpu',
];
const DEVICE = 'hexling/devices/d1';

describe('serve and ask', () => {
  it('work with no broker given, also for an application that imports the package', async () => {
    const env = { HEXLING_MQTT_EMBEDDED_PORT: String(await freePort()) };
    const nobody = await runCli(['ask', 'Hello'], { env });
    expect(nobody).toMatchObject({
      status: 1,
      stdout: '',
      stderr: expect.stringMatching(/^hexling: Cannot connect.*\n$/),
    });

    const serve = startCli(['serve', '--device-id', 'd1', ...tiny], { env });
    await until(() => serve.output.stderr.includes('Connected'));
    const ask = ['ask', '--max-tokens', '12', '--temperature', '0', '--wait', '100'];
    const done = await runCliJson([...ask, '--device', 'd1', 'Hello', 'there'], { env });
    expect(done).toMatchObject({ type: 'done', finish_reason: 'length', usage: { completion_tokens: 12 } });
    const streamed = await runCli([...ask, '-'], { env, input: '\ufeffHello there\r\n' });
    expect(streamed).toMatchObject({
      status: 0,
      stdout: `${done.text}\n`,
      stderr: expect.stringContaining('tokens/s'),
    });
    expect(await runCli([...ask, '-'], { env, input: 'x '.repeat(9000) })).toMatchObject({
      status: 1,
      stderr: expect.stringMatching(/^hexling: .*context.*\n$/),
    });
    expect(await runCli(['ask', 'x', '--device', 'd2', '--wait', '0.1'], { env })).toMatchObject({
      status: 1,
      stderr: expect.stringContaining('Nobody answered for device d2'),
    });

    const application = `import { HexlingClient } from 'hexling';
      const client = await HexlingClient.connect({ broker: '127.0.0.1:${env.HEXLING_MQTT_EMBEDDED_PORT}' });
      const prompt = { prompt: 'Hello there', max_tokens: 12, temperature: 0 };
      for await (const text of client.stream(prompt)) process.stdout.write(text);
      await client.close();`;
    const { stdout } = await run(process.execPath, ['--input-type=module', '-e', application], { cwd: packagePath() });
    expect(stdout).toBe(done.text);

    serve.child.kill('SIGTERM');
    expect(await serve.exited).toMatchObject({ status: 0, stdout: '' });
  });

  it('prints the configuration in force, without secrets', async () => {
    const file = join(scratchFolder(), 'hexling.yaml');
    writeFileSync(file, 'broker: mqtt://me:SECRET@box\nthreads: 1\ncontext: 100\nmqtt: {password: SECRET}');
    const env = { HEXLING_CONFIG: file, HEXLING_THREADS: '2', HEXLING_CONTEXT: '200' };
    const { stdout } = await runCli(['serve', '--check', '--context', '300', '--group', 'a', '--group', 'b'], { env });
    expect(JSON.parse(stdout)).toMatchObject({ broker: 'mqtt://box', threads: 2, context: 300, groups: ['a', 'b'] });
    expect(stdout).not.toContain('SECRET');
  });

  it('stops with one line when its model is no model', async () => {
    const model = join(scratchFolder(), 'page.gguf');
    writeFileSync(model, '<!DOCTYPE html><html>Not found</html>');
    const env = { HEXLING_MQTT_EMBEDDED_PORT: '0', HEXLING_LOG_LEVEL: 'error' };
    const { status, stderr } = await runCli(['serve', '--model', model], { env });
    expect([status, stderr]).toEqual([1, expect.stringMatching(/^hexling: .*page\.gguf.*\n$/)]);
  });
});

describe.skipIf(!MOSQUITTO)('serve on Mosquitto', () => {
  it('answers after SIGKILL a prompt that nobody sends again, with the text that it had begun', async () => {
    const broker = await testBroker();
    const observer = await testObserver(broker.url);
    const args = ['serve', '--broker', broker.url, '--device-id', 'd1', '--state-dir', scratchFolder(), ...tiny];
    const first = startCli(args);
    await observer.next(`${DEVICE}/status`, ({ state }) => state === 'ready');
    observer.client.on('message', (topic) => topic.includes('/response/') && first.child.kill('SIGKILL'));
    await observer.publish(`${DEVICE}/prompt`, { id: 'r', prompt: 'Hello', max_tokens: 1000, top_k: 2 });
    await observer.next(`${DEVICE}/status`, ({ state }) => state === 'lost');
    const begun = observer.on(`${DEVICE}/response/r`).map(({ text }) => text);
    expect(observer.finals()).toEqual([]);
    await first.exited;
    startCli(args);
    const { text, usage } = await observer.final('r');
    expect(usage.completion_tokens).toBe(1000);
    expect(text.slice(0, begun.join('').length)).toBe(begun.join(''));
  });

  it('answers sensibly with the default model, through mosquitto_pub and mosquitto_sub', async ({ skip }) => {
    const [pub, sub] = ['mosquitto_pub', 'mosquitto_sub'].map((name) => mosquittoTool(name) ?? skip());
    const model = (await realModel()) ?? skip();
    const broker = await testBroker();
    startCli(['serve', '--broker', broker.url, '--device-id', 'd1', '--model', model, '--placement', 'cpu']);
    const address = ['-h', '127.0.0.1', '-p', String(broker.port), '-q', '1'];
    const listener = spawn(sub, [...address, '-t', `${DEVICE}/status`, '-t', 'hexling/groups/all/response/r1']);
    onTestFinished(() => void listener.kill());
    let heard = '';
    listener.stdout.on('data', (text) => {
      heard += text;
    });
    await until(() => heard.includes('"ready"'));
    const messages = [{ role: 'user', content: 'What is the capital of France?' }];
    const prompt = JSON.stringify({ id: 'r1', messages, max_tokens: 16, temperature: 0 });
    await run(pub, [...address, '-t', 'hexling/groups/all/prompt', '-m', prompt]);
    const [line] = await until(() => /^.*"type":"(done|error)".*\n/m.exec(heard));
    expect(JSON.parse(line)).toMatchObject({ type: 'done', text: expect.stringContaining('Paris') });
  });
});

it('the demo answers with the default model, prints its speed, and exits', async ({ skip }) => {
  if (!(await realModel())) skip();
  const question = 'What is the capital of France?';
  const args = [
    'demo',
    question,
    '--state-dir',
    REAL_MODEL_STATE_DIR,
    '--max-tokens',
    '24',
    '--temperature',
    '0',
    '--placement',
    'cpu',
  ];
  const { status, stdout, stderr } = await runCli(args, { env: { HEXLING_BROKER: 'not a broker' } });
  expect([status, stdout]).toEqual([0, expect.stringContaining('Paris')]);
  expect(stderr).toMatch(/at mqtt:\/\/127\.0\.0\.1:(?!1883\b)\d+.* [\d.]+ tokens\/s/s);
});
