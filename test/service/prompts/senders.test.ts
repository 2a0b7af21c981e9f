// What one sender can do to another.
import { describe, expect, it } from 'vitest';
import { useFleet } from '../../support/agent.js';
import { scratchFolder } from '../../support/cli.js';
import { testEngine } from '../../support/engines.js';
import { MOSQUITTO } from '../../support/mosquitto.js';
import { until } from '../../support/observer.js';
import { ScriptedEngine } from '../../support/scripted-engine.js';

describe.skipIf(!MOSQUITTO)('a sender', () => {
  const fleet = useFleet();

  it('gets the next turn beside one that has filled the queue', async () => {
    const { start, observer, device, root } = await fleet();
    const engine = await testEngine({ family: 'llama' }, { parallel: 1 });
    const { agent } = await start({ engine, config: { prompts: { queue_limit: 7 } } });
    engine.device.setDuty(0);
    const ended: string[] = [];
    agent.prompts.on('final', ({ id, type }) => type === 'done' && ended.push(id));
    const send = (id: string, fields: object) =>
      observer.publish(`${device}/prompt`, { id, prompt: 'x', max_tokens: 2, ...fields });
    // A reply topic for each request is still one sender.
    for (let each = 0; each < 9; each++) await send(`g${each}`, { reply_to: `${root}/replies/greedy/g${each}` });
    expect(await observer.final('g8')).toMatchObject({ code: 'queue_full' });
    await send('by-topic', { reply_to: `${root}/replies/other` });
    await send('by-user', { reply_to: `${root}/replies/greedy`, user: 'ann' });
    await until(() => engine.status().queued === 9);
    engine.device.setDuty(1);
    await until(() => ended.length === 10);
    expect(ended.slice(0, 3).sort()).toEqual(['by-topic', 'by-user', 'g0']);
  });

  it('can cancel a recovered prompt, and have it time out, while another is still before it', async () => {
    const { start, observer, device } = await fleet();
    const config = { state_dir: scratchFolder() };
    const holding = () => Object.assign(new ScriptedEngine(), { holding: true });
    const first = await start({ config, engine: holding() });
    for (const fields of [{ id: 'long' }, { id: 'cancelled' }, { id: 'late', timeout_ms: 1500 }]) {
      await observer.publish(`${device}/prompt`, { prompt: 'one two', ...fields });
    }
    await until(() => first.engine.requests.length === 3);
    await first.agent.stop({ drainMs: 0 });
    const { agent } = await start({ config, engine: holding() });
    await observer.publish(`${device}/cancel`, { id: 'cancelled' });
    expect(await observer.final('cancelled')).toMatchObject({ finish_reason: 'cancelled' });
    expect(await observer.final('late')).toMatchObject({ code: 'timeout' });
    expect(agent.prompts.unfinished).toBe(1);
  });

  it('shares no prefix with one that has another prompt_cache_key', async () => {
    const { start, observer, device } = await fleet();
    await start({ engine: await testEngine({ family: 'llama' }, { context: 384 }) });
    const messages = [
      { role: 'system', content: 'The code is 48213957. '.repeat(4) },
      { role: 'user', content: 'Hello' },
    ];
    const isCached = async (id: string, prompt_cache_key?: string) => {
      await observer.publish(`${device}/prompt`, { id, messages, max_tokens: 1, prompt_cache_key });
      return (await observer.final(id)).usage.prompt_tokens_details?.cached_tokens > 0;
    };
    const seen = [
      await isCached('1', 'ann'),
      await isCached('2', 'ann'),
      await isCached('3', 'bob'),
      await isCached('4'),
    ];
    expect(seen).toEqual([false, true, false, false]);
  });
});
