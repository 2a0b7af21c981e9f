import { mkdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { resolveModel } from '../../../agent/model/resolve.js';
import { scratchFolder } from '../../support/cli.js';
import { startHub } from '../../support/mock-hub.js';

async function setUp() {
  const [hub, home, folder] = [
    await startHub({ 'm-Q4_0.gguf': Buffer.from('GGUF m') }),
    scratchFolder(),
    scratchFolder(),
  ];
  const pull = (env = {}, more = {}) =>
    resolveModel('hf:o/r', {
      folder,
      env: { HF_ENDPOINT: hub.url, HOME: home, ...env },
      patience: { attempts: 2, backoffMs: 1 },
      ...more,
    });
  return { hub, home, pull };
}

describe('the token of `hf auth login`', () => {
  it.each([
    ['.cache/huggingface/token', {}, 'Bearer hf_saved'],
    ['hf/token', { HF_HOME: '~/hf' }, 'Bearer hf_saved'],
    ['x/huggingface/token', { XDG_CACHE_HOME: '~/x' }, 'Bearer hf_saved'],
    ['t', { HF_TOKEN_PATH: '~/t' }, 'Bearer hf_saved'],
    ['.cache/huggingface/token', { HF_TOKEN: 'hf_given' }, 'Bearer hf_given'],
    ['.cache/huggingface/token', { HF_HUB_DISABLE_IMPLICIT_TOKEN: 'yes' }, undefined],
    ['elsewhere', {}, undefined],
  ])('in %s under %j is sent as %s', async (file, env, header) => {
    const { hub, home, pull } = await setUp();
    mkdirSync(dirname(join(home, file)), { recursive: true });
    writeFileSync(join(home, file), '\ufeffhf_saved\r\n');
    await pull(env);
    expect(hub.requests.map(({ headers }) => headers.authorization)).toEqual([header, header]);
  });
});

it('with HF_HUB_OFFLINE asks nothing of the hub, and uses what is here', async () => {
  const { hub, pull } = await setUp();
  await expect(pull({ HF_HUB_OFFLINE: '1' })).rejects.toThrow(/o\/r must be fetched, but HF_HUB_OFFLINE is set/);
  expect(hub.requests).toEqual([]);
  const path = await pull({ HF_HUB_OFFLINE: '0' });
  expect(await pull({ HF_HUB_OFFLINE: 'TRUE' })).toBe(path);
});

describe('a rate limit', () => {
  it.each([
    [{ ratelimit: '"api";r=0;t=254' }, 255],
    [{ ratelimit: '"pages";r=9;t=800, "resolvers";r=0;t=99' }, 100],
    [{ 'retry-after': '120' }, 120],
    [{ date: 'Thu, 01 Jan 2015 00:00:00 GMT', 'retry-after': 'Thu, 01 Jan 2015 00:03:00 GMT' }, 180],
    [{ 'retry-after': '999999' }, 900],
  ])('with %j is waited out for %i s', async (headers, seconds) => {
    const { hub, pull } = await setUp();
    hub.intercept = (response) => response.writeHead(429, headers).end();
    const stop = new AbortController();
    const notes = [];
    const onProgress = ({ note }) => {
      if (note && notes.push(note)) stop.abort();
    };
    await expect(pull({}, { onProgress, signal: stop.signal })).rejects.toThrow();
    expect(notes).toEqual([`HTTP 429, too many requests; trying again in ${seconds} s`]);
  });

  it('that lasts is not blamed on the network', async () => {
    const { hub, pull } = await setUp();
    hub.intercept = (response) => response.writeHead(429).end();
    await expect(pull()).rejects.toThrow(/too many requests, after 2 tries; try again later/);
  });
});
