import { createHash } from 'node:crypto';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, it } from 'vitest';
import { othersCpuSeconds, peakRssMb } from '../../agent/device/usage.js';
import { labelRun, observe } from '../../agent/tools/bench/conditions.js';
import { packagePath } from '../../agent/util/package-path.js';
import { runCli, runCliJson, scratchFolder } from '../support/cli.js';
import { fileTree, thermalTree } from '../support/file-tree.js';
import { generateModel } from '../support/generated-model.js';

const sha256 = (path) => createHash('sha256').update(readFileSync(path)).digest('hex');

describe('hexling bench', () => {
  const folder = scratchFolder();
  const first = join(folder, 'first.json');
  let model: string;
  let record: ReturnType<typeof JSON.parse>;

  function variantOf(changes, decorate = (text) => text) {
    const path = join(scratchFolder(), 'second.json');
    writeFileSync(path, decorate(JSON.stringify({ ...record, ...changes }, null, 2)));
    return path;
  }

  beforeAll(async () => {
    model = await generateModel({ family: 'qwen35', type: 'Q4_0' });
    const sysfs = fileTree({
      'devices/soc0/machine': 'QCS6490',
      'firmware/devicetree/base/model': 'Thundercomm RUBIK Pi 3\0',
      'class/thermal/thermal_zone0/type': 'gpuss0-thermal',
      'class/thermal/thermal_zone0/temp': 41_000,
    });
    const work = ['--prefill', '130', '--decode', '4', '--depth', '3', '--repeat', '3', '--threads', '1'];
    record = await runCliJson([
      'bench',
      '--model',
      model,
      '--placement',
      'cpu',
      ...work,
      '--sysfs-root',
      sysfs,
      '--out',
      first,
    ]);
  });

  it('records the runs, their medians and the setup', () => {
    expect(JSON.parse(readFileSync(first, 'utf8'))).toEqual(record);
    for (const key of ['prefill_tps', 'decode_tps']) {
      expect(record[key]).toBe(record.runs.map((run) => run[key]).sort((a, b) => a - b)[1]);
    }
    expect(record).toMatchObject({
      format: 1,
      device: { soc: 'QCS6490', board: 'Thundercomm RUBIK Pi 3' },
      software: { node: process.versions.node },
      model_sha256: [sha256(model)],
      binaries: { 'kernels-dot16.wasm': sha256(packagePath('dist/asm/kernels-dot16.wasm')) },
      ...{ threads: 1, prefill: 130, decode: 4, depth: 3, boundaries: 0, emulated: false },
      temperatures: { start: { gpu: 41 }, peak: { gpu: 41 }, end: { gpu: 41 } },
    });
    // Per run: two prefill chunks, four steps, and the depth again before each, as the model is recurrent.
    expect(record.backends.cpu.calls).toBe(3 * (2 + 4 + 2));
  });

  it('compares like records, also one saved on Windows', async () => {
    const second = variantOf({ decode_tps: 2 * record.decode_tps }, (text) => `\ufeff${text.replaceAll('\n', '\r\n')}`);
    const { status, stdout } = await runCli(['bench', 'compare', first, second]);
    expect([status, stdout]).toEqual([0, expect.stringMatching(/decode_tps .* 2\.00×/)]);
  });

  it('refuses unlike records, and lists the differences when told to go on', async () => {
    const second = variantOf({ threads: 4, device: { ...record.device, soc: 'QCS9075' } });
    const refused = await runCli(['bench', 'compare', first, second]);
    expect([refused.status, refused.stdout]).toEqual([1, '']);
    expect(refused.stderr).toMatch(/threads \(1 against 4\), device.soc \(QCS6490 against QCS9075\); add --unlike/);
    const { differences } = await runCliJson(['bench', 'compare', first, second, '--unlike']);
    expect(differences.map(({ key }) => key)).toEqual(['threads', 'device.soc']);
  });

  it('names what is wrong with its input', async () => {
    expect((await runCli(['bench', 'compare', first, variantOf({ format: 2 })])).stderr).toMatch(/record of format 1/);
    expect((await runCli(['bench', '--model', model, '--prefill', '0', '--decode', '0'])).status).toBe(2);
    expect((await runCli(['bench', '--model', model, '--depth', '5000'])).stderr).toMatch(/trained for 4096/);
  });
});

describe('the conditions of a run', () => {
  it.each([
    [{ cpu: 45 }, 0.01, 'cold'],
    [{ cpu: 40, npu: 46 }, 0.01, 'warm'],
    [{ cpu: 40 }, 0.5, 'contaminated'],
    [{}, 0.01, 'unknown'],
    [{ cpu: 40 }, null, 'unknown'],
  ])('labels %j with %s cores of other load %s', (start, load, label) => {
    expect(labelRun(start, 45, load)).toBe(label);
  });

  it('waits until the device has cooled, but not for ever', async () => {
    const sysfsRoot = thermalTree({ 'cpu0-thermal': 70_000 });
    const heat = (celsius) => writeFileSync(join(sysfsRoot, 'class/thermal/thermal_zone0/temp'), `${1000 * celsius}`);
    const cooled = await observe({ sysfsRoot, onCooling: () => heat(40) }, async () => heat(62));
    expect(cooled.temperatures).toEqual({ start: { cpu: 40 }, peak: { cpu: 62 }, end: { cpu: 62 } });
    const warm = await observe({ sysfsRoot, coolWaitSeconds: 1 }, async () => heat(50));
    expect(warm).toMatchObject({ waited_seconds: 1, temperatures: { start: { cpu: 62 }, peak: { cpu: 62 } } });
  });

  it('counts plugins as ours', async () => {
    const proc = fileTree({
      stat: 'cpu  1000 100 400 9999 9999 10 20 70 0 0',
      'self/stat': '1 (a (b) c) S 0 0 0 0 0 0 0 0 0 0 200 50 30 20 20 0',
      'self/status': 'VmHWM:\t  100000 kB',
      'self/task/1/children': '7 ',
      '7/stat': '7 (hexling-htp) S 1 0 0 0 0 0 0 0 0 0 90 10 0 0 20 0',
      '7/status': 'VmHWM:\t  25000 kB',
    });
    expect([await othersCpuSeconds(proc), await peakRssMb(proc)]).toEqual([12, 128]);
  });
});
