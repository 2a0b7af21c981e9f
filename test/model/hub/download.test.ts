import { existsSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it } from 'vitest';
import { type DownloadOptions, download } from '../../../agent/model/hub/download.js';
import { partialPath } from '../../../agent/model/hub/partial-file.js';
import { scratchFolder } from '../../support/cli.js';
import { type Fault, sha256, startHub } from '../../support/mock-hub.js';
import { SeededRandom } from '../../support/random-weights.js';

const BYTES = Buffer.from(new SeededRandom('file').floats(10_000, -1, 1).buffer);
const status =
  (code: number, headers = {}): Fault =>
  (response) =>
    response.writeHead(code, headers).end();

async function setUp() {
  const hub = await startHub({ file: BYTES });
  const folder = scratchFolder();
  const digest = { algorithm: 'sha256', hex: sha256(BYTES) } as const;
  const request = { url: `${hub.url}/resolve/main/file`, path: join(folder, 'file'), size: BYTES.length, digest };
  const run = (options?: DownloadOptions) => download(request, { patience: { attempts: 3, backoffMs: 1 }, ...options });
  const succeeds = async (options?: DownloadOptions) => {
    await run(options);
    expect(sha256(readFileSync(request.path))).toBe(digest.hex);
    expect(readdirSync(folder)).toEqual(['file']);
  };
  const ranges = () => hub.requests.map(({ headers }) => headers.range);
  return { hub, folder, request, run, succeeds, ranges, part: partialPath(request.path, digest) };
}

it('outlasts more cuts than it has tries, as long as each brings it further', async () => {
  const { hub, succeeds, ranges } = await setUp();
  hub.faults = Array(7).fill(hub.cutAfter(5000));
  await succeeds();
  expect(ranges().at(-1)).toBe('bytes=35000-');
});

it('drops a silent connection and resumes', async () => {
  const { hub, succeeds, ranges } = await setUp();
  hub.faults = [hub.cutAfter(5000, true), () => {}];
  await succeeds({ patience: { stallMs: 500, attempts: 100, backoffMs: 0 } });
  expect(ranges().length).toBeGreaterThanOrEqual(3);
});

it('retries a busy server, and gives up on a broken one with its bytes kept', async () => {
  const { hub, run, succeeds, ranges } = await setUp();
  hub.faults = [hub.cutAfter(7000), status(503), status(429), status(500)];
  await expect(run()).rejects.toThrow(/HTTP 500, after 3 tries/);
  await succeeds();
  expect(ranges().at(-1)).toBe('bytes=7000-');
});

it('starts over when the server ignores Range', async () => {
  const { hub, succeeds } = await setUp();
  hub.honoursRange = false;
  hub.faults = [hub.cutAfter(5000)];
  await succeeds();
  expect(hub.requests).toHaveLength(2);
});

it('gives up on a server that ignores Range and always cuts', async () => {
  const { hub, run } = await setUp();
  hub.honoursRange = false;
  hub.faults = Array(50).fill(hub.cutAfter(5000));
  await expect(run()).rejects.toThrow(/after 3 tries/);
});

it('does not splice two versions when the ETag changes', async () => {
  const { hub, succeeds } = await setUp();
  hub.files.file = Buffer.alloc(BYTES.length);
  hub.faults = [
    (response, request) => {
      hub.cutAfter(5000)(response, request);
      Object.assign(hub, { etag: '"2"', files: { file: BYTES } });
    },
  ];
  await succeeds();
  expect(hub.requests.map(({ headers }) => headers['if-range'])).toEqual([undefined, '"1"']);
});

it.each([
  ['a refused range', status(416)],
  ['the wrong range', status(206, { 'content-range': 'bytes 1-2/40000' })],
])('starts over after %s', async (_, fault) => {
  const { hub, succeeds, ranges } = await setUp();
  hub.faults = [hub.cutAfter(5000), fault];
  await succeeds();
  expect(ranges()).toEqual([undefined, 'bytes=5000-', undefined]);
});

it('fetches afresh when the bytes of an earlier run are damaged', async () => {
  const { succeeds, ranges, part } = await setUp();
  writeFileSync(part, Buffer.alloc(3000));
  await succeeds();
  expect(ranges()).toEqual(['bytes=3000-', undefined]);
});

it.each<[string, Fault, RegExp]>([
  ['other contents', (response) => response.end(Buffer.alloc(BYTES.length)), /does not match its sha256/],
  ['another size', (response) => response.end(BYTES.subarray(1)), /has 39999 bytes, not the 40000/],
  ['too many bytes', (response) => response.write(Buffer.alloc(100_000)), /has more bytes/],
  ['a web page', (response) => response.end('\n<!DOCTYPE html><title>Sign in</title>'), /a web page/],
  ['a 404', status(404), /HTTP 404/],
])('refuses %s and leaves nothing', async (_, fault, message) => {
  const { hub, folder, run } = await setUp();
  hub.faults = [fault];
  await expect(run()).rejects.toThrow(message);
  expect(readdirSync(folder)).toEqual([]);
});

it('keeps its bytes when a sign-in portal answers a resume', async () => {
  const { hub, run, part } = await setUp();
  hub.faults = [hub.cutAfter(5000), (response) => response.end('<html>Sign in</html>')];
  await expect(run()).rejects.toThrow(/a web page/);
  expect(readFileSync(part)).toEqual(BYTES.subarray(0, 5000));
});

it('sends the token to the first origin only', async () => {
  const { hub, request, succeeds } = await setUp();
  const storage = await startHub({ file: BYTES });
  hub.faults = [status(307, { location: request.url }), status(302, { location: `${storage.url}/resolve/main/file` })];
  await succeeds({ token: 'secret' });
  const sent = [...hub.requests, ...storage.requests].map(({ headers }) => headers.authorization);
  expect(sent).toEqual(['Bearer secret', 'Bearer secret', undefined]);
});

it('reads to the end under a rate limit, though the server has long closed the connection', async () => {
  const { hub, request } = await setUp();
  const bytes = Buffer.alloc(600_000, 7);
  hub.faults = [(response) => response.writeHead(200, { connection: 'close' }).end(bytes)];
  const large = { ...request, size: bytes.length, digest: { algorithm: 'sha256', hex: sha256(bytes) } } as const;
  await download(large, { bytesPerSecond: 1e6 });
  expect(hub.requests).toHaveLength(1);
});

it('refuses a redirect loop', async () => {
  const { hub, request, run } = await setUp();
  hub.intercept = status(302, { location: request.url });
  await expect(run()).rejects.toThrow(/in a loop/);
});

it('refuses a file that the disk cannot hold, before asking for it', async () => {
  const { hub, request } = await setUp();
  await expect(download({ ...request, size: 2 ** 52 })).rejects.toThrow(/needs .* free; make room/);
  expect(hub.requests).toEqual([]);
});

it('fetches once for concurrent callers', async () => {
  const { hub, run, succeeds } = await setUp();
  await Promise.all([run(), run(), run()]);
  await succeeds();
  expect(hub.requests).toHaveLength(1);
});

it('holds back under a rate limit, and stops there when aborted', async () => {
  const { request, run, succeeds } = await setUp();
  await expect(run({ bytesPerSecond: 1, signal: AbortSignal.timeout(300) })).rejects.toThrow(/aborted/);
  expect(existsSync(request.path)).toBe(false);
  await succeeds({ bytesPerSecond: 1e9 });
});
