import { chmodSync, existsSync, renameSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { PluginBackend, type PluginOptions } from '../../../agent/backend/plugin/plugin-backend.js';
import { KNOWN_BACKENDS } from '../../../agent/backend/registry.js';
import { examineBackend } from '../../../agent/tools/doctor/backends.js';
import { packagePath } from '../../../agent/util/package-path.js';
import { buildPlugins } from '../../../scripts/build-plugins.js';
import { runCli, runCliJson, scratchFolder } from '../../support/cli.js';
import { fileTree } from '../../support/file-tree.js';
import { canEmulate, copyOfPlugin, EMULATOR, LIBRARY_FILE } from './emulated-board.js';

const onBoard = existsSync('/dev/fastrpc-cdsp');
const containing = (text: string) => expect.stringContaining(text);

async function lacks(options: PluginOptions) {
  const backend = new PluginBackend('htp', options);
  const findings = await backend.diagnose().finally(() => backend.close());
  return Object.fromEntries(findings.filter(({ severity }) => severity !== 'ok').map((each) => [each.subject, each]));
}

describe.skipIf(!canEmulate)('doctor on htp', () => {
  test('self-tests the emulator, and calls it emulated', async () => {
    const { backends } = await runCliJson(['doctor', '--backend', 'htp'], { env: EMULATOR });
    expect(backends).toMatchObject([
      {
        ...{ name: 'htp', available: true, emulated: true, reason: containing('emulated; passed its self-test') },
        ...{ device: containing('emulated by qemu-hexagon'), weight_types: KNOWN_BACKENDS.get('htp')?.weightTypes },
      },
    ]);
  });

  test.skipIf(onBoard)('never turns to the emulator by itself, and names what the machine lacks', async () => {
    // An empty variable counts as unset.
    const { status, stdout } = await runCli(['doctor', '--backend', 'htp'], { env: { HEXLING_DEV_ROOT: '' } });
    expect(status).toBe(1);
    expect(stdout).toMatch(/device node: there is no \/dev\/fastrpc-cdsp\n +remedy: load the fastrpc kernel module/);
    expect(stdout).toMatch(/DMA heap: |\/dev\/dma_heap\/system/);
    expect(stdout).toMatch(/library: no FastRPC library .*\n +remedy: install Qualcomm's FastRPC user library/);
  });

  test('does not let the stand-in pass for the real library', async () => {
    const env = { HEXLING_HTP_EMULATOR: '', LD_LIBRARY_PATH: packagePath('dist/plugins/htp/emulator') };
    expect(await examineBackend('htp', 1, { env })).toMatchObject({ available: false, reason: containing('0x72') });
  });

  test('finds no fault with device nodes that it may open, and names the group for those that it may not', async () => {
    const [folder, devices] = [copyOfPlugin(), fileTree({ 'fastrpc-cdsp-secure': '', 'dma_heap/system': '' })];
    for (const path of [folder, devices]) chmodSync(path, 0o755);
    // Root may open anything.
    const launcher = process.getuid?.() === 0 ? ['setpriv', '--reuid=65534', '--regid=65534', '--clear-groups'] : [];
    const env = { HEXLING_HTP_EMULATOR: '', HEXLING_DEV_ROOT: devices, LD_LIBRARY_PATH: join(folder, 'htp/emulator') };
    expect(await lacks({ folders: [folder], launcher, env })).toEqual({});
    chmodSync(join(devices, 'fastrpc-cdsp-secure'), 0);
    expect(await lacks({ folders: [folder], launcher, env })).toMatchObject({
      group: { severity: 'problem', detail: containing('fastrpc-cdsp-secure'), remedy: containing('group fastrpc') },
    });
  });

  test.each(['DSP_LIBRARY_PATH', 'ADSP_LIBRARY_PATH'])('names the search path, and follows %s', async (variable) => {
    const [folder, elsewhere] = [copyOfPlugin(), scratchFolder()];
    renameSync(join(folder, LIBRARY_FILE), join(elsewhere, 'libhexling_htp_skel.so'));
    const report = await examineBackend('htp', 1, { folders: [folder], env: EMULATOR });
    expect(report).toMatchObject({ available: false, reason: containing('0x80000406') });
    expect(report.findings.at(-1)).toMatchObject({ subject: 'search path', remedy: containing('DSP_LIBRARY_PATH') });
    const env = { ...EMULATOR, [variable]: `${scratchFolder()};${elsewhere}` };
    expect(await examineBackend('htp', 1, { folders: [folder], env })).toMatchObject({ available: true });
  });

  test('says that the emulator needs qemu', async () => {
    const report = await examineBackend('htp', 1, { env: { ...EMULATOR, PATH: scratchFolder() } });
    expect(report).toMatchObject({ available: false, reason: containing('needs qemu-hexagon') });
    expect(report.findings).toContainEqual(expect.objectContaining({ remedy: 'install the package qemu-user' }));
  });

  test('says why htp is missing after an install without clang-19', async () => {
    const [sources, out] = [
      fileTree({ 'htp/Makefile': `all:\n\t$(MAKE) -C ${packagePath('plugins/htp')}` }),
      scratchFolder(),
    ];
    await buildPlugins(sources, out, { ...process.env, HEXAGON_CC: 'absent-clang-19' });
    expect(await examineBackend('htp', 1, { folders: [out] })).toMatchObject({
      available: false,
      reason: expect.stringMatching(/was not built: .*clang-19 is not installed.*; install clang-19 and lld-19/),
    });
  });
});
