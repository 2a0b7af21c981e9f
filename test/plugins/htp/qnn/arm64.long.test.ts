// The plugin and Qualcomm's arm64 libraries under qemu, as far as they go with no NPU.
import { existsSync, mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { cpus } from 'node:os';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { runtimeFolder } from '../../../../agent/backend/qnn-runtime/location.js';
import { ARM64_ROOT } from '../../../../scripts/packaging/arm64-root.js';
import { runCli, scratchFolder } from '../../../support/cli.js';
import { available, CACHE, tool } from '../../../support/requirements.js';
import { EMULATOR } from './emulator.js';
import { fastRpcStandIn } from './fastrpc-stand-in.js';

const KOFFI = join(CACHE, 'koffi-arm64');
const GET_KOFFI = `npm install --prefix ${KOFFI} --force --no-save @koromix/koffi-linux-arm64@$(node -p "require('koffi').version")`;

const compiler = tool('aarch64-linux-gnu-gcc', 'apt install gcc-aarch64-linux-gnu libc6-dev-arm64-cross');
const canRun = [
  compiler,
  tool('qemu-aarch64', 'apt install qemu-user'),
  available(existsSync(join(ARM64_ROOT, 'usr/bin/node')), 'Node for arm64', 'npx tsx scripts/arm64-root.ts'),
  available(existsSync(join(KOFFI, 'node_modules')), 'koffi for arm64', GET_KOFFI),
  available(
    existsSync(runtimeFolder(CACHE, 'arm64')),
    'QNN for arm64',
    `npx hexling install qnn --arch arm64 --state-dir ${CACHE}`,
  ),
].every(Boolean);

/** Older qemus show the guest this machine's /proc/cpuinfo, on which ONNX Runtime crashes. */
function arm64Node(): string {
  const root = scratchFolder();
  for (const name of ['lib', 'usr']) symlinkSync(join(ARM64_ROOT, name), join(root, name));
  const cortexA78 =
    'Features\t: fp asimd\nCPU implementer\t: 0x41\nCPU architecture: 8\nCPU variant\t: 0x0\nCPU part\t: 0xd41\nCPU revision\t: 0\n';
  mkdirSync(join(root, 'proc'));
  writeFileSync(
    join(root, 'proc/cpuinfo'),
    cpus()
      .map((_, index) => `processor\t: ${index}\n${cortexA78}\n`)
      .join(''),
  );
  writeFileSync(join(root, 'node'), `#!/bin/sh\nexec qemu-aarch64 -L '${root}' '${root}/usr/bin/node' "$@"\n`, {
    mode: 0o755,
  });
  return join(root, 'node');
}

async function findings(env: Record<string, string>) {
  const guest = {
    HEXLING_NODE: arm64Node(),
    NODE_PATH: join(KOFFI, 'node_modules'),
    HEXLING_QNN_DIR: EMULATOR.HEXLING_QNN_DIR,
  };
  const { status, stdout } = await runCli(['doctor', '--backend', 'qnn', '--json'], { env: { ...guest, ...env } });
  expect(status).toBe(1);
  return JSON.parse(stdout).backends[0].findings;
}

describe.skipIf(!canRun)('qnn for arm64, under qemu', () => {
  test('loads its libraries, and doctor names the missing device', async () => {
    const devices = scratchFolder();
    expect(await findings({ HEXLING_DEV_ROOT: devices })).toMatchObject([
      { severity: 'ok', subject: 'runtime', detail: expect.stringMatching(/-arm64$/) },
      { severity: 'ok', subject: 'libraries' },
      { severity: 'problem', subject: 'device node', detail: expect.stringContaining(`no ${devices}/fastrpc-cdsp`) },
    ]);
  });

  test('doctor names libatomic when that does not load, as only compiled graphs need it', async () => {
    const broken = scratchFolder();
    writeFileSync(join(broken, 'libatomic.so.1'), '');
    expect((await findings({ QEMU_SET_ENV: `LD_LIBRARY_PATH=${broken}` })).at(-1)).toMatchObject({
      subject: 'libraries',
      detail: expect.stringContaining('libatomic.so.1'),
      remedy: expect.stringContaining('libatomic1'),
    });
  });

  test('asks FastRPC for the generation, and sends a v66 elsewhere', async () => {
    const devices = scratchFolder();
    writeFileSync(join(devices, 'fastrpc-cdsp'), '');
    const found = await findings({
      HEXLING_DEV_ROOT: devices,
      QEMU_SET_ENV: `LD_LIBRARY_PATH=${fastRpcStandIn(compiler, 66)}`,
    });
    expect(found.at(-1)).toMatchObject({ subject: 'NPU', detail: expect.stringContaining('is Hexagon v66') });
  });
});
