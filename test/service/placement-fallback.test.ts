import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it, onTestFinished } from 'vitest';
import { openEngine } from '../../agent/engine/engine.js';
import { fallbacksOf } from '../../agent/operator/fleet/judge.js';
import { useFleet } from '../support/agent.js';
import { scratchFolder, startCli } from '../support/cli.js';
import { MOSQUITTO } from '../support/mosquitto.js';
import { updateScene } from '../support/updates.js';

describe.skipIf(!MOSQUITTO)('a placement on a back end that is gone', () => {
  const fleet = useFleet();

  it('is an error on the command line, and an event in the configuration file', async () => {
    const { settings, observer, device, serving, old } = await updateScene(fleet);
    const config = join(scratchFolder(), 'config.json');
    writeFileSync(config, JSON.stringify({ ...settings, placement: 'gone' }));
    const serve = (...flags: string[]) => {
      const run = startCli(['serve', '--config', config, ...flags]);
      onTestFinished(() => void run.child.kill('SIGKILL'));
      return run;
    };
    expect(await serve('--placement', 'gone').exited).toMatchObject({ status: 1 });
    serve();
    const event = await observer.next(`${device}/events`, ({ type }) => type === 'placement_abandoned');
    expect(event.message).toContain('gone');
    expect(await serving()).toBe(old.name);
    const reported = await observer.next(`${device}/reported`, ({ placement }) => placement);
    expect(fallbacksOf(reported)).toEqual(['gone unused']);
    expect(fallbacksOf({ ...reported, policy: { placement: 'auto' } })).toEqual([]);
    expect(fallbacksOf({ ...reported, policy: { backends: ['cpu'] } })).toEqual([]);
  });

  it('does not stop a device that has to load its model again', async () => {
    const { start, serving, old } = await updateScene(fleet);
    const asked: unknown[] = [];
    const agent = await start({ placement: 'gone' }, (options) => {
      const works = asked.push(options.placement) === 1 || options.placement === 'auto';
      return openEngine({ ...options, placement: works ? 'cpu' : options.placement });
    });
    await agent.models.change(() => agent.models.all[0].unload());
    expect(await serving()).toBe(old.name);
    expect(asked).toEqual(['gone', 'gone', 'auto']);
  });
});
