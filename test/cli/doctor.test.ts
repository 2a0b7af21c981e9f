import { chmodSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { discoverPlugins } from '../../agent/backend/plugin/discovery.js';
import { findDeviceNodes } from '../../agent/device/device-nodes.js';
import { examine } from '../../agent/tools/doctor/doctor.js';
import { deviceNodeFindings } from '../../agent/tools/doctor/machine.js';
import { runCli, runCliJson, scratchFolder } from '../support/cli.js';
import { faultyEnvironment } from '../support/faulty-plugin.js';
import { fileTree, thermalTree } from '../support/file-tree.js';
import { generateModel } from '../support/generated-model.js';

test('without drivers it succeeds, and says of each back end why not', async () => {
  const env = { OCL_ICD_VENDORS: scratchFolder() };
  const sysfs = thermalTree({ 'gpuss0-thermal': 61500, 'cpu-hw-trip-0': 95000 });
  const report = await runCliJson(['doctor', '--sysfs-root', sysfs], { env });
  expect(report.backends.slice(0, 3)).toMatchObject([
    { name: 'cpu', available: true, reason: expect.stringContaining('passed its self-test: 13 layers') },
    { name: 'opencl', available: false, reason: expect.stringMatching(/OpenCL|not built/) },
    { name: 'htp', available: false, reason: expect.stringMatching(/cdsp|not built/) },
  ]);
  expect(report.thermal_zones).toEqual([{ type: 'gpuss0-thermal', unit: 'gpu', celsius: 61.5 }]);
  for (const { severity, remedy } of report.findings) expect(remedy === '').toBe(severity === 'ok');
});

test("finds a third party's plugin, gives it a cache folder, and prints its findings", async () => {
  const findings = [{ severity: 'warning', subject: 'firmware', detail: 'is\u001b old', remedy: 'flash it' }] as const;
  const env = faultyEnvironment({ findings: [...findings], capabilities: { emulated: true, weightTypes: ['Q4_K'] } });
  const state = scratchFolder();
  const { status, stdout } = await runCli(['doctor', '--backend', 'Faulty', '--state-dir', state], { env });
  expect(status).toBe(0);
  expect(stdout).toContain(`faulty: available (a test plugin, session 0, cache ${state}/cache/plugins/faulty)`);
  expect(stdout).toContain('emulated; passed its self-test: 4 layers within 0.0% of the CPU');
  expect(stdout).toMatch(/warning +firmware: is old\n +remedy: flash it/);
});

test('fails when a back end that was asked for computes wrong values, or is unknown', async () => {
  const env = faultyEnvironment({ fault: 'skew', during: 'self-test run' });
  const { status, stdout } = await runCli(['doctor', '--backend', 'faulty', '--json'], { env });
  expect(status).toBe(1);
  expect(JSON.parse(stdout).backends).toMatchObject([
    { available: false, reason: expect.stringContaining('failed its self-test') },
  ]);
  expect(await runCli(['doctor', '--backend', 'gpu'])).toMatchObject({ status: 2, stdout: '' });
});

test('names a plugin that cannot be started', async () => {
  const folder = fileTree({
    'hexling-plain': '',
    'hexling-alien': '#!/no/such/loader',
    'hexling-old.bak': '',
    'hexling-cpu': '',
  });
  chmodSync(join(folder, 'hexling-alien'), 0o755);
  expect([...discoverPlugins([folder]).keys()]).toEqual(['alien', 'plain']);
  const { backends } = await examine({ backends: ['plain', 'alien'], plugins: { folders: [folder] } });
  expect(backends.map(({ reason }) => reason)).toEqual([
    expect.stringContaining('is not executable; run chmod'),
    expect.stringContaining('could not be started'),
  ]);
});

test('names the group that a device node needs', async () => {
  const nodes = await findDeviceNodes(
    fileTree({ 'kgsl-3d0': '', 'dri/card0': '', 'fastrpc-adsp': '', 'fastrpc-cdsp1': '' }),
  );
  expect(deviceNodeFindings(nodes).map(({ severity }) => severity)).toEqual(['ok', 'ok']);
  const [gpu, npu] = deviceNodeFindings(
    nodes.map((node, index) => ({ ...node, usable: false, openToGroup: index === 0 })),
  );
  expect([gpu.remedy, npu.remedy]).toEqual([
    expect.stringContaining('usermod -aG render'),
    expect.stringContaining('GROUP="fastrpc"'),
  ]);
});

test('`generate` reports a fault on stderr and what really ran, and refuses a placement that cannot be had', async () => {
  const args = [
    'generate',
    '--model',
    await generateModel({ family: 'llama', type: 'Q8_0' }),
    '--prompt-tokens',
    '5,6,7',
  ];
  const env = faultyEnvironment({ fault: 'crash', at: 3 });
  const { status, stdout, stderr } = await runCli([...args, '--max-tokens', '6', '--placement', 'faulty', '--json'], {
    env,
  });
  expect(status).toBe(0);
  expect(stderr).toContain('faulty crashed in run');
  expect(JSON.parse(stdout).placement).toMatch(/^cpu:embed,cpu:0-\d,cpu:head$/);
  const refused = await runCli([...args, '--placement', 'htp']);
  expect(refused).toMatchObject({
    status: 1,
    stdout: '',
    stderr: expect.stringMatching(/^hexling: .*cannot be had: htp .*\n$/),
  });
});
