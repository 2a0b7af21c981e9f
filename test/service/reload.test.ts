import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { useFleet } from '../support/agent.js';
import { scratchFolder, startCli } from '../support/cli.js';
import { generateModel } from '../support/generated-model.js';
import { MOSQUITTO } from '../support/mosquitto.js';
import { until } from '../support/observer.js';
import { testKey } from '../support/updates.js';

describe.skipIf(!MOSQUITTO)('SIGHUP', () => {
  const fleet = useFleet();

  it('applies what it can, names what needs a restart, and takes nothing from a bad file', async () => {
    const { broker, root, observer, device } = await fleet();
    const file = join(scratchFolder(), 'hexling.yaml');
    const model = await generateModel({ family: 'llama', type: 'Q8_0' });
    const base = `broker: ${broker.url}\ntopic_root: ${root}\ndevice_id: d1\nmodel: ${model}\nplacement: cpu\n`;
    writeFileSync(file, `${base}prompts: {max_tokens: 2}`);
    const serve = startCli(['serve', '--config', file, '--threads', '1']);
    await observer.next(`${device}/status`, ({ state }) => state === 'ready');

    const outcomes = () => observer.on(`${device}/events`).filter(({ type }) => type.startsWith('config_'));
    const reload = (text: string) => {
      const before = outcomes().length;
      writeFileSync(file, text);
      serve.child.kill('SIGHUP');
      return until(() => outcomes()[before]);
    };
    const answerLength = async (id: string) => {
      await observer.publish(`${device}/prompt`, { id, prompt: 'Hi', temperature: 0 });
      return (await observer.final(id)).usage.completion_tokens;
    };
    expect(await answerLength('before')).toBe(2);

    const { public_key, key } = await testKey();
    const changes = `prompts: {max_tokens: 3}\ntrust_key_files: [${public_key}]\ngroups: [lab]\nthreads: 9\n`;
    expect(await reload(`${base}${changes}log: {level: error}`)).toMatchObject({
      type: 'config_reloaded',
      applied: ['prompts.max_tokens', 'log.level', 'trust_key_files'],
      // Not threads: the flag still overrides the file.
      needs_restart: ['groups'],
    });
    expect(await answerLength('after')).toBe(3);

    const longer = `${base}prompts: {max_tokens: 4}\n`;
    for (const [text, cause] of [
      ['', 'is empty'],
      [`${longer}brokr: x`, 'nearest known one is "broker"'],
      [`${longer}trust_key_files: [gone.pub]`, 'gone.pub'],
    ]) {
      expect(await reload(text)).toMatchObject({ type: 'config_refused', message: expect.stringContaining(cause) });
    }
    expect(await answerLength('refused')).toBe(3);
    expect(observer.on(`${device}/reported`).at(-1)).toMatchObject({
      trusted_keys: [key.id],
      configuration: { error: expect.stringContaining('gone.pub'), needs_restart: ['groups'] },
    });
    expect(serve.output.stderr).toContain('The old settings stay in force');
    expect(serve.output.stderr).not.toContain('"after"');

    await reload(longer);
    await observer.next(`${device}/reported`, ({ configuration }) => configuration?.needs_restart.length === 0);
    expect(observer.on(`${device}/reported`).at(-1).configuration).toEqual({ needs_restart: [] });
    serve.child.kill('SIGTERM');
    expect(await serve.exited).toMatchObject({ status: 0 });
  });
});
