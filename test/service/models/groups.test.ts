// A group whose members have different models.
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { ModelRoute } from '../../../agent/operator/client/model-route.js';
import { testClient, testProxy, useFleet } from '../../support/agent.js';
import { MOSQUITTO } from '../../support/mosquitto.js';
import { until } from '../../support/observer.js';
import { ScriptedEngine } from '../../support/scripted-engine.js';

describe.skipIf(!MOSQUITTO)("a group's prompt for a named model", () => {
  const fleet = useFleet();

  async function group(...members: string[][]) {
    const scene = await fleet();
    const openEngine = async ({ modelPath }) => new ScriptedEngine(modelPath);
    for (const [index, models] of members.entries()) {
      await scene.start({ openEngine, config: { device_id: `d${index}`, models } });
    }
    const client = await testClient({ broker: scene.broker.url, topicRoot: scene.root });
    const ask = (model: string, resendMs = 10_000) => client.ask({ prompt: 'x', model }, { resendMs });
    return { ...scene, ask };
  }

  it('reaches a member that has it', async () => {
    const { ask } = await group(['a'], ['b', 'c'], ['d']);
    for (const model of 'aacbdd') expect(await ask(model)).toMatchObject({ model });
  });

  it('is answered if the broker kept it while the member was down, and hands it over before the model is loaded', async () => {
    const { start, broker, observer, root } = await fleet();
    const proxy = await testProxy(broker.port);
    const openEngine = async ({ modelPath }) => new ScriptedEngine(modelPath);
    const { agent } = await start({ openEngine, config: { models: ['a', 'b'], broker: proxy.url } });
    await observer.publish(`${root}/groups/all/prompt/b`, { id: 'before', prompt: 'x' });
    await observer.final('before');
    proxy.stop();
    await until(() => !agent.link.online);
    await agent.stop();
    await observer.publish(`${root}/groups/all/prompt/b`, { id: 'kept', prompt: 'x' });
    let link: typeof agent.link;
    await start({
      config: { models: ['a', 'b'] },
      prepare: (next) => ({ link } = next),
      openEngine: (options) => link.whenOnline().then(() => openEngine(options)),
    });
    expect(await observer.final('kept')).toMatchObject({ type: 'done', model: 'b' });
  });

  it('gets an error that lists the models, if no member has it', async () => {
    const { ask, observer, root } = await group(['a', 'b']);
    for (const _ of [1, 2]) await expect(ask('c', 300)).rejects.toThrow(/no model "c".*"a", "b"/);
    await observer.publish(`${root}/groups/all/prompt`, { id: 'raw', prompt: 'x', model: 'c' });
    expect(await observer.final('raw')).toMatchObject({ code: 'model_not_found', retryable: true });
    await observer.publish(`${root}/groups/all/prompt/b`, { id: 'direct', prompt: 'x' });
    expect(await observer.final('direct')).toMatchObject({ model: 'b' });
  });

  it('is answered under any name by members with one model, and looks for that name only once', async () => {
    const { ask, observer, root } = await group(['a']);
    for (const _ of [1, 2, 3]) expect(await ask('gpt-4o', 1000)).toMatchObject({ model: 'a' });
    expect(observer.on(`${root}/groups/all/prompt/gpt-4o`)).toHaveLength(1);
  });
});

it("a model's topic is skipped briefly after one miss, and for longer after each further one", () => {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
  const unanswered = new Map();
  const route = () => new ModelRoute('prompt', 'big', unanswered);
  function secondsSkippedAfterMiss() {
    const missing = route();
    expect([missing.next(), missing.next()]).toEqual(['prompt/big', 'prompt']);
    let seconds = 0;
    for (; route().next() === 'prompt'; seconds++) vi.advanceTimersByTime(1000);
    return seconds;
  }
  expect(Array.from({ length: 8 }, secondsSkippedAfterMiss)).toEqual([10, 20, 40, 80, 160, 320, 600, 600]);
  route().noteAnswer('big');
  expect(secondsSkippedAfterMiss()).toBe(10);
});
