import { once } from 'node:events';
import { createServer, type IncomingMessage } from 'node:http';
import type { AddressInfo } from 'node:net';
import { text } from 'node:stream/consumers';
import { fetch } from 'undici';
import { afterEach, beforeEach, expect, it, onTestFinished, vi } from 'vitest';
import { dispatcherFor } from '../../../agent/model/hub/dispatcher.js';
import { get } from '../../../agent/model/hub/http.js';

/** Answers every request with its name, and refuses every tunnel. */
async function startServer(name: string, address = '127.0.0.1') {
  const requests: IncomingMessage[] = [];
  const server = createServer((request, response) => {
    requests.push(request);
    response.end(name);
  });
  server.on('connect', (request, socket) => {
    requests.push(request);
    socket.end('HTTP/1.1 403 Forbidden\r\n\r\n');
  });
  await once(server.listen(0, address), 'listening');
  onTestFinished(() => server.close().closeAllConnections());
  return { host: `${address}:${(server.address() as AddressInfo).port}`, requests };
}

/** On this machine, but not one of the names that always go direct. */
const ELSEWHERE = '127.0.0.2';
const read = (url: string, token?: string) => get(url, {}, { token }, ({ body }) => text(body));

beforeEach(() => {
  for (const name of Object.keys(process.env)) if (/^(https?|no)_proxy$/i.test(name)) vi.stubEnv(name, undefined);
});
afterEach(() => void vi.unstubAllEnvs());

it.each([
  ['HTTP_PROXY', 'http://'],
  ['http_proxy', ''],
])('asks the proxy in %s for plain HTTP by its whole address', async (name, scheme) => {
  const [proxy, origin] = [await startServer('proxy'), await startServer('origin', ELSEWHERE)];
  vi.stubEnv(name, scheme + proxy.host);
  expect(await read(`http://${origin.host}/file`)).toBe('proxy');
  expect(proxy.requests.map(({ url }) => url)).toEqual([`http://${origin.host}/file`]);
});

it("tunnels HTTPS with the proxy's password, keeps the token from it, and names its refusal", async () => {
  const [proxy, origin] = [await startServer('proxy'), await startServer('origin', ELSEWHERE)];
  vi.stubEnv('HTTPS_PROXY', `http://me:p%40ss@${proxy.host}`);
  await expect(read(`https://${origin.host}/file`, 'secret')).rejects.toThrow(/Proxy response \(403\)/);
  const [{ method, url, headers }] = proxy.requests;
  expect([method, url, headers.authorization]).toEqual(['CONNECT', origin.host, undefined]);
  expect(headers['proxy-authorization']).toBe(`Basic ${btoa('me:p@ss')}`);
});

it('goes direct to loopback and to the hosts in NO_PROXY', async () => {
  const [proxy, local, far] = [
    await startServer('proxy'),
    await startServer('local'),
    await startServer('far', ELSEWHERE),
  ];
  vi.stubEnv('HTTP_PROXY', proxy.host);
  expect(await read(`http://${local.host}/`)).toBe('local');
  vi.stubEnv('NO_PROXY', `intranet, ${ELSEWHERE}`);
  expect(await read(`http://${far.host}/`)).toBe('far');
});

it('refuses to follow a redirect from HTTPS to plain HTTP', async () => {
  const [secure, plain] = [await startServer('secure'), await startServer('plain')];
  const dispatcher = await dispatcherFor(1000);
  onTestFinished(() => dispatcher.destroy());
  // The first hop needs no answer to count.
  await fetch(`https://${secure.host}/`, { dispatcher }).catch(() => {});
  const cause = { code: 'download_failed', message: expect.stringContaining('from HTTPS to http://') };
  await expect(fetch(`http://${plain.host}/`, { dispatcher })).rejects.toMatchObject({ cause });
  expect(plain.requests).toEqual([]);
});

it('refuses another kind of proxy without showing its password', async () => {
  const origin = await startServer('origin', ELSEWHERE);
  vi.stubEnv('HTTP_PROXY', `socks5://me:secret@${origin.host}`);
  await expect(read(`http://${origin.host}/`)).rejects.toThrow(
    /^HTTP_PROXY is not an HTTP proxy's address; (?!.*secret)/,
  );
});
