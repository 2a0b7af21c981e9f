import { cpSync, existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterEach, describe, expect, it, vi } from 'vitest';
import { openPromptJournal } from '../../../agent/service/prompts/journal.js';
import { Journal } from '../../../agent/store/journal.js';
import { packagePath } from '../../../agent/util/package-path.js';
import { testAgent, testBroker, testObserver, testProxy, useFleet } from '../../support/agent.js';
import { scratchFolder } from '../../support/cli.js';
import { MOSQUITTO } from '../../support/mosquitto.js';
import { until } from '../../support/observer.js';
import { ScriptedEngine } from '../../support/scripted-engine.js';

// Written by version 0.1.0.
const FORMAT_1 = packagePath('test/fixtures/journal-format-1.jsonl');
const holdingEngine = () => Object.assign(new ScriptedEngine(), { holding: true });

afterEach(() => {
  vi.restoreAllMocks();
});

describe.skipIf(!MOSQUITTO)('nothing is lost', () => {
  const fleet = useFleet(['log_type all']);

  it('acknowledges a prompt only once it is on disk', async () => {
    const { start, observer, device, broker, root } = await fleet();
    const { agent } = await start();
    await observer.next(`${device}/status`, ({ state }) => state === 'ready');
    const { accept } = Journal.prototype;
    let diskReady = false;
    const slowDisk = vi.spyOn(Journal.prototype, 'accept').mockImplementation(async function (this: never, ...args) {
      await until(() => diskReady);
      return accept.apply(this, args);
    });
    await observer.publish(`${device}/prompt`, { id: 'r', prompt: 'x' });
    const sent = new RegExp(`Sending PUBLISH to ${root}-d1 \\(d0, q1, r0, m(\\d+), '${device}/prompt'`);
    const acknowledgement = `Received PUBACK from ${root}-d1 (Mid: ${(await until(() => sent.exec(broker.log)))[1]},`;
    await until(() => slowDisk.mock.calls.length);
    // Whatever the agent sent before this event has reached the broker when the event has.
    agent.emit({ type: 'marker', message: '' });
    await until(() => broker.log.includes(`'${device}/events'`));
    expect(broker.log).not.toContain(acknowledgement);
    diskReady = true;
    await until(() => broker.log.includes(acknowledgement));
  });

  it('gives a repeated id its stored answer, across a restart, and refuses it for another prompt', async () => {
    const { start, observer, device, root } = await fleet();
    const config = { state_dir: scratchFolder() };
    const first = await start({ config, engine: holdingEngine() });
    const prompt = { id: 'r', prompt: 'one two' };
    await observer.publish(`${device}/prompt`, prompt);
    await observer.publish(`${device}/prompt`, prompt);
    await observer.publish(`${device}/prompt`, { ...prompt, reply_to: `${root}/replies/late`, acknowledge: true });
    await observer.next(`${root}/replies/late`);
    first.engine.holding = false;
    await until(() => observer.finals().length === 2);
    await first.agent.stop();

    const second = await start({ config });
    await observer.publish(`${device}/prompt`, { ...prompt, timeout_ms: 5 });
    await until(() => observer.finals().length === 3);
    await observer.publish(`${device}/prompt`, { ...prompt, prompt: 'something else' });
    await until(() => observer.finals().length === 4);
    expect(
      new Set(
        observer
          .finals()
          .slice(0, 3)
          .map(({ packet }) => packet.payload.toString()),
      ).size,
    ).toBe(1);
    expect(observer.finals()[3].body).toMatchObject({ code: 'id_conflict' });
    expect([first.engine.requests.length, second.engine.requests.length]).toEqual([1, 0]);
  });

  it('runs a prompt once when its acknowledgement is lost', async () => {
    const { start, observer, device, broker } = await fleet();
    const proxy = await testProxy(broker.port);
    const { engine } = await start({ config: { broker: proxy.url } });
    proxy.deaf = true;
    await observer.publish(`${device}/prompt`, { id: 'r', prompt: 'one two' });
    await until(() => engine.requests.length);
    proxy.cut();
    proxy.deaf = false;
    expect(await observer.final('r')).toMatchObject({ text: 'one two' });
    expect(broker.log).toMatch(new RegExp(`Sending PUBLISH .*\\(d1, .*'${device}/prompt'`));
    expect(engine.requests).toHaveLength(1);
  });

  it('publishes after a restart an answer that it finished offline, and takes prompts sent meanwhile', async () => {
    const { start, observer, device, broker } = await fleet();
    const proxy = await testProxy(broker.port);
    const state_dir = scratchFolder();
    const first = await start({ config: { state_dir, broker: proxy.url }, engine: holdingEngine() });
    await observer.publish(`${device}/prompt`, { id: 'early', prompt: 'one two' });
    await observer.next(`${device}/response/early`);
    proxy.stop();
    await until(() => !first.agent.link.online);
    first.engine.holding = false;
    await first.agent.stop();
    await observer.publish(`${device}/prompt`, { id: 'late', prompt: 'three' });
    expect(observer.finals()).toEqual([]);

    const second = await start({ config: { state_dir } });
    expect(await observer.final('early')).toMatchObject({ text: 'one two' });
    expect(await observer.final('late')).toMatchObject({ text: 'three' });
    expect(second.engine.requests).toHaveLength(1);
  });

  it.each([
    ['set back by a year', -3e10, { type: 'done', text: 'one two' }],
    ['past the timeout', 700_000, { code: 'timeout' }],
  ])('takes up an unfinished prompt after a restart, with the clock %s', async (_, shift, final) => {
    const { start, observer, device } = await fleet();
    const config = { state_dir: scratchFolder() };
    const first = await start({ config, engine: holdingEngine() });
    await observer.publish(`${device}/prompt`, { id: 'r', prompt: 'one two', timeout_ms: 600_000 });
    await observer.next(`${device}/response/r`);
    await first.agent.stop({ drainMs: 0 });
    const { now } = Date;
    vi.spyOn(Date, 'now').mockImplementation(() => now() + shift);
    const { engine } = await start({ config });
    expect(await observer.final('r')).toMatchObject(final);
    const again = shift < 0 ? [{ seed: first.engine.requests[0].seed, timeoutMs: expect.closeTo(600_000, -4) }] : [];
    expect(engine.requests).toMatchObject(again);
  });

  it('gives up on a prompt that the device never survives, and not on the one behind it', async () => {
    const { start, observer, device } = await fleet();
    const config = { state_dir: scratchFolder() };
    for (let life = 0; life < 4; life++) {
      const { agent, engine } = await start({ config, engine: holdingEngine() });
      if (life === 0) for (const id of 'ab') await observer.publish(`${device}/prompt`, { id, prompt: id });
      await until(() => engine.requests.length > 0 && agent.prompts.unfinished === 2);
      await agent.stop({ drainMs: 0 });
    }
    await start({ config });
    expect(await observer.final('a')).toMatchObject({ code: 'interrupted', retryable: false });
    expect(await observer.final('b')).toMatchObject({ type: 'done' });
  });

  it('refuses prompts, and says why, while it cannot write', async () => {
    const { start, observer, device } = await fleet();
    const { agent, engine } = await start();
    const blocker = join(agent.folder, 'journal.jsonl');
    mkdirSync(blocker);
    await observer.publish(`${device}/prompt`, { id: 'r', prompt: 'x' });
    expect(await observer.final('r')).toMatchObject({ code: 'unavailable', retryable: true });
    expect(await observer.next(`${device}/events`)).toMatchObject({ type: 'journal_failed' });
    expect(engine.requests).toEqual([]);
    rmSync(blocker, { recursive: true });
    await observer.publish(`${device}/prompt`, { id: 'r', prompt: 'x' });
    await observer.next(`${device}/response/r`, ({ type }) => type === 'done');
  });

  it('starts with a journal that it cannot read, keeps that, and says so', async () => {
    const { start, observer, device } = await fleet();
    const state_dir = scratchFolder();
    mkdirSync(join(state_dir, 'devices/d1/journal.jsonl/inside'), { recursive: true });
    await start({ config: { state_dir } });
    const { message } = await observer.next(`${device}/events`, ({ type }) => type === 'journal_lost');
    expect(existsSync(join(/EISDIR.* kept as (.*)\.$/.exec(message)[1], 'inside'))).toBe(true);
    await observer.publish(`${device}/prompt`, { id: 'r', prompt: 'x' });
    expect(await observer.final('r')).toMatchObject({ type: 'done' });
  });

  it.each(['"route"', '"final"', '"result"'])('runs a prompt again if %s is damaged in its answer', async (key) => {
    const { start, observer, device } = await fleet();
    const config = { state_dir: scratchFolder() };
    const { agent } = await start({ config });
    await observer.publish(`${device}/prompt`, { id: 'r', prompt: 'one two' });
    await observer.final('r');
    await agent.stop();
    const path = join(agent.folder, 'journal.jsonl');
    const [heading, asked, answered] = readFileSync(path, 'utf8').split('\n');
    writeFileSync(path, [heading, asked, answered.replace(key, key.toUpperCase())].join('\n'));
    const { engine } = await start({ config });
    await until(() => observer.finals('r').length === 2, 20_000);
    expect([observer.finals('r')[1].body.text, engine.requests.length]).toEqual(['one two', 1]);
  });

  it('opens a journal of format 1 whole, and carries on in format 2', async () => {
    const broker = await testBroker();
    const observer = await testObserver(broker.url);
    const state_dir = scratchFolder();
    const path = join(state_dir, 'devices/d1/journal.jsonl');
    cpSync(FORMAT_1, path);
    const { agent, engine } = await testAgent({ config: { broker: broker.url, state_dir } });
    expect(await observer.final('waiting')).toMatchObject({ text: 'still to do' });
    await observer.publish(`${agent.topic}/prompt`, { id: 'answered', prompt: 'café one' });
    expect(await observer.final('answered')).toEqual(
      JSON.parse(readFileSync(FORMAT_1, 'utf8').split('\n')[2]).result.final,
    );
    expect(engine.requests).toMatchObject([{ temperature: 0.5, stop: ['END'] }]);
    await agent.stop();
    expect(readFileSync(path, 'utf8')).toContain('"format":2');
    const journal = await openPromptJournal(agent.folder, agent.config.journal);
    expect(journal.entries().map(({ id }) => id)).toEqual(['answered', 'tools', 'waiting']);
    expect(readdirSync(agent.folder).join()).not.toContain('unreadable');
  });

  it.each(['messages', 'still'])('runs no prompt of format 1 whose "%s" is damaged, and says so', async (word) => {
    const { start, observer, device } = await fleet();
    const state_dir = scratchFolder();
    const path = join(state_dir, 'devices/d1/journal.jsonl');
    cpSync(FORMAT_1, path);
    writeFileSync(path, readFileSync(path, 'utf8').replace(word, word.toUpperCase()));
    const { agent, engine } = await start({ config: { state_dir } });
    const { message } = await observer.next(`${device}/events`, ({ type }) => type === 'journal_lost');
    expect(message).toContain('1 of its 8 lines');
    await observer.next(`${device}/reported`, ({ unreadable_files }) => unreadable_files?.length === 1);
    expect([agent.prompts.unfinished, engine.requests]).toEqual([0, []]);
  });

  it('drains: finishes what it has, refuses the rest, and then says stopped', async () => {
    const { start, observer, device } = await fleet();
    const { agent, engine } = await start({ engine: holdingEngine() });
    await observer.publish(`${device}/prompt`, { id: 'early', prompt: 'one two' });
    await observer.next(`${device}/response/early`);
    const stopped = agent.stop();
    await observer.publish(`${device}/prompt`, { id: 'late', prompt: 'x' });
    expect(await observer.final('late')).toMatchObject({ code: 'unavailable', retryable: true });
    engine.holding = false;
    expect(await stopped).toBe(0);
    expect(await observer.final('early')).toMatchObject({ text: 'one two', finish_reason: 'stop' });
    await observer.next(`${device}/status`, ({ state }) => state === 'stopped');
    expect(engine.closed).toBe(true);
  });
});
