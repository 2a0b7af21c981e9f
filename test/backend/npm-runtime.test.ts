// `install webgpu` against a registry of our own, with a small package in place of the real one.
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { existsSync, readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { create } from 'tar';
import { expect, onTestFinished, test } from 'vitest';
import { KNOWN_BACKENDS } from '../../agent/backend/registry.js';
import { configuredRegistry, installLibrary } from '../../agent/backend/runtimes/npm-install.js';
import { findLibrary } from '../../agent/backend/runtimes/npm-location.js';
import { folderOf } from '../../agent/backend/runtimes/receipt.js';
import { packagePath } from '../../agent/util/package-path.js';
import { feignDawn } from '../plugins/webgpu/feigned-dawn.js';
import { runCli, scratchFolder } from '../support/cli.js';
import { fileTree } from '../support/file-tree.js';

const PINNED = KNOWN_BACKENDS.get('webgpu').runtime;
const paths = [...Object.values(PINNED.libraries), PINNED.licence, 'dist/win32-x64/dawn.node', 'index.js'];
const cwd = fileTree(Object.fromEntries(paths.map((path) => [`package/${path}`, path])));
const tarball = await create({ cwd, gzip: true }, ['package']).concat();
const sha256 = createHash('sha256').update(tarball).digest('hex');
const SMALL = { ...PINNED, version: '1.0.0', size: tarball.length, sha256 };

async function startRegistry(bytes: Uint8Array) {
  const requests: string[] = [];
  const server = createServer(({ url }, response) => {
    requests.push(url);
    response.end(bytes);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close());
  return { indexUrl: `http://127.0.0.1:${(server.address() as AddressInfo).port}/npm`, requests };
}

test("keeps this platform's library and the licence, fetches once, and mends damage", async () => {
  const [stateDir, { indexUrl, requests }] = [scratchFolder(), await startRegistry(tarball)];
  const folder = folderOf('webgpu', SMALL.version, process.arch, stateDir);
  const install = () => installLibrary(SMALL, process.arch, { folder, indexUrl });
  const found = async () => readFileSync(await findLibrary('webgpu', SMALL, stateDir), 'utf8').trim();
  await expect(found()).rejects.toThrow('run `hexling install webgpu`');
  expect([await install(), await install(), requests]).toEqual([true, false, ['/npm/webgpu/-/webgpu-1.0.0.tgz']]);
  expect(readdirSync(folder).sort()).toEqual(['LICENSE.md', 'dawn.node', 'receipt.json']);
  writeFileSync(join(folder, 'dawn.node'), 'cut short');
  await expect(found()).rejects.toThrow('is missing or damaged');
  expect([await install(), await found()]).toEqual([true, PINNED.libraries[process.arch]]);
});

test('refuses a package that differs from the pin', async () => {
  const options = { folder: join(scratchFolder(), 'dawn'), ...(await startRegistry(tarball.with(40, ~tarball[40]))) };
  await expect(installLibrary(SMALL, 'arm64', options)).rejects.toThrow('sha256 hash');
  expect(existsSync(options.folder)).toBe(false);
});

test("finds the registry in npm's variable, else asks npm, and says what to do without it", async () => {
  const PATH = scratchFolder();
  await expect(configuredRegistry({ PATH })).rejects.toThrow('no npm to ask; name one with --index-url');
  writeFileSync(join(PATH, 'npm'), '#!/bin/sh\necho http://127.0.0.1/a', { mode: 0o755 });
  expect(await configuredRegistry({ PATH })).toBe('http://127.0.0.1/a');
  expect(await configuredRegistry({ PATH, npm_config_registry: 'http://127.0.0.1/b' })).toBe('http://127.0.0.1/b');
});

test('the pin is the version that the tests run', () => {
  expect(JSON.parse(readFileSync(packagePath('package.json'), 'utf8')).devDependencies.webgpu).toBe(PINNED.version);
});

test('the command names the file that --from lacks', async () => {
  const from = scratchFolder();
  const { status, stderr } = await runCli(['install', 'webgpu', '--from', from, '--state-dir', from]);
  expect([status, stderr]).toEqual([1, expect.stringContaining(`no ${from}/webgpu-${PINNED.version}.tgz`)]);
});

test("the command leaves what it makes open to a service's user, whatever the umask", async () => {
  const [stateDir, umask] = [scratchFolder(), process.umask(0o077)];
  const finished = runCli(['install', 'webgpu', '--from', stateDir, '--state-dir', stateDir]);
  process.umask(umask);
  await finished;
  expect(statSync(join(stateDir, 'runtimes')).mode & 0o777).toBe(0o755);
});

test('the command sends doctor to the state folder that it installed in', async () => {
  const stateDir = scratchFolder();
  await feignDawn(stateDir);
  const { stderr } = await runCli(['install', 'webgpu', '--state-dir', stateDir, '--from', stateDir]);
  expect(stderr).toContain('hexling doctor --backend webgpu, with the same --state-dir');
});
