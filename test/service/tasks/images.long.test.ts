// SmolVLM's own weights on a real `hexling serve`, asked as users ask.
import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { describe, expect, it, onTestFinished } from 'vitest';
import { packagePath } from '../../../agent/util/package-path.js';
import { testBroker } from '../../support/agent.js';
import { runCliJson, scratchFolder, startCli } from '../../support/cli.js';
import { MOSQUITTO } from '../../support/mosquitto.js';
import { until } from '../../support/observer.js';
import { realModel } from '../../support/real-model.js';
import { REAL_VISION_MODEL } from '../../support/vision-models.js';

const model = MOSQUITTO && (await realModel('Q8_0', REAL_VISION_MODEL));
const SIGN = packagePath('test/fixtures/pictures/sign.jpg');

describe.skipIf(!model)('SmolVLM over MQTT', () => {
  it('reads a JPEG, answers a second question from its cache, and runs the example', async () => {
    const { url } = await testBroker();
    const agent = startCli([
      'serve',
      '--broker',
      url,
      '--model',
      model,
      '--placement',
      'cpu',
      '--threads',
      '1',
      '--state-dir',
      scratchFolder(),
    ]);
    onTestFinished(() => void agent.child.kill('SIGKILL'));
    await until(() => agent.output.stderr.includes('"Ready"') || agent.child.exitCode !== null, 280_000);
    const ask = (text: string) =>
      runCliJson(['ask', '--broker', url, '--image', SIGN, '--temperature', '0', '--max-tokens', '24', text]);
    const [first, second] = [await ask('What does the sign say?'), await ask('What colour is the sign?')];
    const env = { ...process.env, HEXLING_BROKER: url };
    const { stdout } = await promisify(execFile)(process.execPath, [packagePath('examples/check-frame.mjs'), SIGN], {
      env,
    });
    console.info(first.text, first.timings, second.text, second.timings, stdout);
    expect(first.text).toMatch(/stop/i);
    expect(second.text).toMatch(/red/i);
    expect(second.usage.prompt_tokens_details.cached_tokens).toBeGreaterThan(64);
    expect(JSON.parse(stdout)).toEqual({ object: expect.stringMatching(/sign|stop/i), colour: 'red' });
  });
});
