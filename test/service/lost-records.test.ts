// A device on Mosquitto and the real engine, after a downgrade has left it records of an unknown format.
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { KEPT } from '../../agent/protocol/manifest.js';
import { sign } from '../../agent/protocol/signing/signed.js';
import { useFleet } from '../support/agent.js';
import { MOSQUITTO } from '../support/mosquitto.js';
import { until } from '../support/observer.js';
import { policyScene } from '../support/policy.js';
import { inSeconds, tinyModel, updateScene } from '../support/updates.js';

function giveNewerFormat(path: string): string {
  const text = readFileSync(path, 'utf8').replace('"format":1', '"format":2');
  writeFileSync(path, text);
  return text;
}

describe.skipIf(!MOSQUITTO)('records that cannot be read', () => {
  const fleet = useFleet();

  it('are kept and announced, and let no old command, manifest or policy back in', async () => {
    const scene = await policyScene(fleet);
    const { start, push, reaches, apply, refuse, events, reported, observer, device, folder, keys, next } = scene;
    const third = await tinyModel(3);
    let agent = await start();
    await push(next, { version: 4 });
    await reaches('active', 4);
    await push(third, { version: 5 });
    await reaches('active', 5);
    await apply({ version: 5 });
    const body = { id: 'once', name: 'logs', issued: inSeconds(0), expires: inSeconds(600) };
    const command = await sign(body, { kind: 'command', target: device }, keys.key);
    await observer.publish(`${device}/command`, command);
    await observer.next(`${device}/response/once`, ({ type }) => type === 'result');
    await agent.stop();

    const texts = ['boots', 'commands', 'models', 'policy'].map((name) =>
      giveNewerFormat(join(folder, `${name}.json`)),
    );
    await push(next, { version: 4 });
    await scene.send({ version: 4 });
    // Twice, for the second start finds nothing unreadable.
    agent = await start();
    await until(() => events('model_refused').length > 0 && events('policy_refused').length > 0);
    await agent.stop();
    for (const kind of ['boot', 'command', 'model', 'policy']) {
      expect(events(`${kind}_record_lost`)[0].message).toMatch(/has format 2.* kept as /);
    }
    await start();
    expect((await refuse({ version: 3 })).message).toContain('has accepted version 5');
    await push(next, { version: 3 });
    await until(() => events('model_refused').some(({ message }) => /version 3.*has accepted 5/.test(message)));
    await observer.publish(`${device}/command`, command);
    await observer.next(`${device}/response/once`, ({ code }) => code === 'expired');

    await apply({ version: 5 });
    await push(third, { version: 5, source: KEPT });
    await until(async () => (await scene.serving()) === third.name);
    await reaches('active', 5);
    expect(existsSync(join(folder, `models/${next.sha256}.gguf`))).toBe(true);
    expect(reported().unreadable_files.map((name: string) => readFileSync(join(folder, name), 'utf8'))).toEqual(texts);
  });

  it('do not stop a device whose only model was delivered', async () => {
    const { start, push, reaches, serving, next, folder } = await updateScene(fleet);
    const model = join(folder, 'missing.gguf');
    const agent = await start();
    await push(next);
    await reaches('active');
    await agent.stop();
    writeFileSync(join(folder, 'models.json'), '');
    await start({ model });
    expect(await serving()).toBe(next.name);
  });
});
