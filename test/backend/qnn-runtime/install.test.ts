// The installer against a package index of our own, with small wheels in place of the real ones.
import { once } from 'node:events';
import { existsSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { expect, onTestFinished, test, vi } from 'vitest';
import { ZipFile } from 'yazl';
import { installRuntime } from '../../../agent/backend/qnn-runtime/install.js';
import { configuredIndex, pipsOwnIndex } from '../../../agent/backend/qnn-runtime/package-index.js';
import { LICENCE, wheelsFor } from '../../../agent/backend/qnn-runtime/pins.js';
import { runCli, scratchFolder } from '../../support/cli.js';
import { sha256 } from '../../support/mock-hub.js';

async function wheel(project: string, names: string[]) {
  const zip = new ZipFile();
  for (const name of names) zip.addBuffer(Buffer.from(`text of ${name}`), name);
  zip.end();
  const bytes = await buffer(zip.outputStream);
  return { project, file: `${project}-1.whl`, size: bytes.length, sha256: sha256(bytes), bytes };
}

const [V68, V73] = [68, 73].map((hexagon) => `onnxruntime_qnn/libQnnHtpV${hexagon}Skel.so`);
const KEPT = [V68, V73, 'onnxruntime_qnn/libQnnHtp.so', 'onnxruntime_qnn.libs/libc++-1.so.1.0', LICENCE];
const CORE = 'onnxruntime/capi/libonnxruntime.so.1.2';
const WHEELS = [
  await wheel('qnn', [...KEPT, 'onnxruntime_qnn/__init__.py', 'onnxruntime_qnn/libQnnGpu.so']),
  await wheel('core', [CORE, 'onnxruntime/capi/onnxruntime_pybind11_state.so']),
];

async function startIndex(style: 'json' | 'html' = 'json', wheels = WHEELS) {
  const requests: string[] = [];
  const server = createServer(({ url }, response) => {
    requests.push(url);
    const listed = wheels.find(({ project }) => url === `/simple/${project}/`);
    const links = ['other-0.whl', listed?.file].map((file) => `../../files/${file}#sha256=0`);
    const json = JSON.stringify({ files: links.map((link) => ({ url: link })) });
    const page = style === 'json' ? json : links.map((link) => `<a href="${link}">a file</a>`).join('\n');
    response.end(wheels.find(({ file }) => url === `/files/${file}`)?.bytes ?? page);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close());
  return { indexUrl: `http://127.0.0.1:${(server.address() as AddressInfo).port}/simple`, requests };
}

function target() {
  const root = scratchFolder();
  const consent = vi.fn(async (_licence: Uint8Array) => {});
  const files = () => readdirSync(root, { recursive: true, withFileTypes: true }).filter((entry) => entry.isFile());
  return { folder: join(root, 'qnn'), wheels: WHEELS, consent, files };
}

test.each(['json', 'html'] as const)('installs the libraries and notices alone from an index in %s', async (style) => {
  const options = { ...target(), ...(await startIndex(style)) };
  expect(await installRuntime(options)).toBe(true);
  expect(options.consent.mock.calls.map(([pdf]) => Buffer.from(pdf).toString())).toEqual([`text of ${LICENCE}`]);
  for (const name of [...KEPT, CORE]) expect(readFileSync(join(options.folder, name), 'utf8')).toBe(`text of ${name}`);
  expect(options.files()).toHaveLength(KEPT.length + 2);
});

test('a second install fetches nothing, and mends a damaged library', async () => {
  const options = { ...target(), ...(await startIndex()) };
  await installRuntime(options);
  options.requests.length = 0;
  expect([await installRuntime(options), options.requests]).toEqual([false, []]);
  writeFileSync(join(options.folder, CORE), `TEXT of ${CORE}`);
  expect(await installRuntime(options)).toBe(true);
  expect(readFileSync(join(options.folder, CORE), 'utf8')).toBe(`text of ${CORE}`);
});

test('completes an install that has no library for v68', async () => {
  const older = [await wheel('qnn', [V73, LICENCE])];
  const options = { ...target(), ...(await startIndex()) };
  await installRuntime({ ...options, wheels: older, ...(await startIndex('json', older)) });
  expect(await installRuntime(options)).toBe(true);
  expect(existsSync(join(options.folder, V68))).toBe(true);
});

test('keeps nothing without consent', async () => {
  const options = { ...target(), ...(await startIndex()) };
  options.consent.mockRejectedValue(new Error('declined'));
  await expect(installRuntime(options)).rejects.toThrow('declined');
  expect(options.files()).toEqual([]);
});

test('refuses an index whose file differs from the pin, or that lacks it', async () => {
  const altered = [WHEELS[0], { ...WHEELS[1], bytes: WHEELS[1].bytes.with(40, 0) }];
  const options = target();
  await expect(installRuntime({ ...options, ...(await startIndex('json', altered)) })).rejects.toThrow('sha256 hash');
  await expect(installRuntime({ ...options, ...(await startIndex('html', [])) })).rejects.toThrow(
    'does not list qnn-1',
  );
  expect(existsSync(options.folder)).toBe(false);
});

test('takes the wheels from a folder, checks them, and leaves them there', async () => {
  const options = { ...target(), from: scratchFolder() };
  for (const { file, bytes } of WHEELS) writeFileSync(join(options.from, file), bytes.subarray(1));
  await expect(installRuntime(options)).rejects.toThrow('does not have the pinned SHA-256');
  expect(options.consent).not.toHaveBeenCalled();
  for (const { file, bytes } of WHEELS) writeFileSync(join(options.from, file), bytes);
  expect(await installRuntime(options)).toBe(true);
  expect(readdirSync(options.from)).toHaveLength(2);
});

test("finds the index in pip's variable, and else in its file as people save it", async () => {
  const PIP_CONFIG_FILE = join(scratchFolder(), 'pip.conf');
  const lines = [
    '\ufeff[global]',
    '# index-url = no',
    'extra-index-url = no',
    'Index_URL: http://127.0.0.1/a',
    '[list]',
    'index-url = no',
  ];
  writeFileSync(PIP_CONFIG_FILE, lines.join('\r\n'));
  expect(await configuredIndex({ PIP_CONFIG_FILE })).toBe('http://127.0.0.1/a');
  expect(await configuredIndex({ PIP_CONFIG_FILE, PIP_INDEX_URL: 'http://127.0.0.1/b' })).toBe('http://127.0.0.1/b');
});

test('asks pip for its own index, and says what to do without pip', async () => {
  const PATH = scratchFolder();
  await expect(pipsOwnIndex({ PATH })).rejects.toThrow(/no pip to ask; name one with --index-url/);
  const help = '-i, --index-url <url>  Base URL of the index (default http://127.0.0.1/c). More text.';
  writeFileSync(join(PATH, 'python3'), `#!/bin/sh\necho '${help}'`, { mode: 0o755 });
  expect(await pipsOwnIndex({ PATH })).toBe('http://127.0.0.1/c');
});

test('the command names the file that --from lacks, and refuses an unknown runtime', async () => {
  const from = scratchFolder();
  const { status, stderr } = await runCli(['install', 'qnn', '--accept-license', '--arch', 'arm64', '--from', from]);
  expect([status, stderr]).toEqual([1, expect.stringContaining(`no ${join(from, wheelsFor('arm64')[0].file)}`)]);
  expect((await runCli(['install', 'cuda', '--from', from])).status).toBe(2);
});
