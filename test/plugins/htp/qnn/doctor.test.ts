// What `doctor` says of qnn on x86-64. arm64.long.test.ts has a board's side.
import { mkdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { licenceText } from '../../../../agent/backend/qnn-runtime/licence.js';
import { runtimeFolder } from '../../../../agent/backend/qnn-runtime/location.js';
import { LICENCE } from '../../../../agent/backend/qnn-runtime/pins.js';
import { receiptIn } from '../../../../agent/backend/runtimes/receipt.js';
import { WEIGHT_TYPE_NAMES } from '../../../../agent/model/weight-types.js';
import { runCli, scratchFolder } from '../../../support/cli.js';
import { CACHE, tool } from '../../../support/requirements.js';
import { canEmulate, EMULATOR, emulatedQnn, SESSION } from './emulator.js';
import { fastRpcStandIn } from './fastrpc-stand-in.js';

const cc = tool('cc', 'apt install gcc');

async function doctor(env: Record<string, string>, stateDir = scratchFolder()) {
  const { status, stdout } = await runCli(['doctor', '--backend', 'qnn', '--state-dir', stateDir, '--json'], { env });
  const [report] = JSON.parse(stdout).backends;
  return { status, ...report, last: report.findings.at(-1) };
}

test('doctor names a runtime that is missing or damaged, in the state folder that it was given', async () => {
  const stateDir = scratchFolder();
  const folder = runtimeFolder(stateDir);
  const problem = (detail: string) => ({
    status: 1,
    last: { severity: 'problem', subject: 'runtime', detail, remedy: 'run `hexling install qnn`' },
  });
  expect(await doctor({}, stateDir)).toMatchObject(problem(`the QNN runtime is not installed in ${folder}`));
  mkdirSync(folder, { recursive: true });
  await receiptIn(folder).write({ 'libQnnHtp.so': { size: 1, sha256: '' } });
  expect(await doctor({}, stateDir)).toMatchObject(problem(`${folder}/libQnnHtp.so is missing or damaged`));
});

test.skipIf(!canEmulate)("the installer can show the runtime's real licence as text", async () => {
  const text = await licenceText(new Uint8Array(readFileSync(join(runtimeFolder(CACHE), LICENCE))));
  expect(text).toMatch(/TERMS AND CONDITIONS OF USE.*GRANT OF LICENSE.*OWNERSHIP/s);
});

describe.skipIf(!canEmulate)('with the runtime installed, doctor', () => {
  test('never uses the emulator unasked', async () => {
    expect(await doctor({ HEXLING_QNN_DIR: EMULATOR.HEXLING_QNN_DIR })).toMatchObject({
      status: 1,
      last: { detail: 'an x86-64 machine has no NPU', remedy: expect.stringContaining('HEXLING_HTP_EMULATOR=1') },
    });
  });

  test('passes the self-test on the emulator, and calls it emulated', async () => {
    expect(await doctor(EMULATOR)).toMatchObject({
      status: 0,
      emulated: true,
      device: expect.stringMatching(/^emulated Hexagon v73/),
      reason: expect.stringMatching(/^emulated; passed its self-test: 4 layers/),
      weight_types: WEIGHT_TYPE_NAMES,
    });
  });

  test.each([
    [{ HEXLING_QNN_EMULATED_HEXAGON: '66' }, 'is "66"; give one of 68, 69, 73, 81'],
    [{ HEXLING_QNN_CACHE_MB: 'lots' }, 'HEXLING_QNN_CACHE_MB is "lots"'],
  ])('refuses %o', async (env, reason) => {
    expect(await doctor({ ...EMULATOR, ...env })).toMatchObject({ status: 1, reason: expect.stringContaining(reason) });
  });

  test.skipIf(!cc)('shows ordinary memory when QNN, like this emulator, cannot map what FastRPC gives', async () => {
    const qnn = emulatedQnn({ env: { LD_LIBRARY_PATH: fastRpcStandIn(cc, 73) } });
    onTestFinished(() => qnn.close());
    expect((await qnn.open(SESSION)).facts.shared_memory).toBe(0);
    await expect
      .poll(() => qnn.output)
      .toMatch(/rpcmem_alloc\(25, 1, 256\).*Shared memory is not available.*memRegister/s);
  });
});
