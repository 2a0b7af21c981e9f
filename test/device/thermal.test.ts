import { rmSync, writeFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { findThermalZones, hottestByUnit, readThermalZones } from '../../agent/device/thermal.js';
import { Thermometer } from '../../agent/service/thermal/thermometer.js';
import { fileTree, thermalTree } from '../support/file-tree.js';

const NOT_TEMPERATURES = { 'cpu-hw-trip-0': 95000, 'cpu-hw-trip-1': 105000, socd: 99000, 'gpuss-9': -273000 };

const BOARDS = {
  QCS6490: [
    { cpu0: 41000, cpu11: 52500, cpuss0: 47000, gpuss0: 61000, nspss0: 58000, ddr: 44000 },
    { cpu: 52.5, gpu: 61, npu: 58, memory: 44 },
  ],
  QCS9075: [
    { 'cpu-1-0-1': 50000, 'cpuss-1-1': 51000, 'nsp-0-0-1': 70100, 'ddrss-1': 40000, 'gpuss-2': 45000 },
    { cpu: 51, gpu: 45, npu: 70.1, memory: 40 },
  ],
  QCS8275: [
    { 'cpu-0-3-1': 52000, 'cpuss-1-0': 51000, 'nsp-0-2-0': 64000, 'ddrss-0': 41000, 'gpuss-1': 47000, 'aoss-2': 39000 },
    { cpu: 52, gpu: 47, npu: 64, memory: 41, other: 39 },
  ],
  SM8850: [
    { 'gpuss-0': 39000, 'gpuss-10': 43000, 'nsphmx-1': 66000, 'nsphvx-0': 60000, 'cpullc-0-1': 48000, ddr: 42000 },
    { cpu: 48, gpu: 43, npu: 66, memory: 42 },
  ],
  QRB2210: [
    { cpuss0: 38000, gpu: -5000, mapss: 36000, wlan: 37000 },
    { cpu: 38, gpu: -5, other: 37 },
  ],
};

test.each(Object.entries(BOARDS))('reads a %s under mainline and vendor names', async (_, [zones, expected]) => {
  for (const suffix of ['', '-thermal']) {
    const named = Object.entries({ ...NOT_TEMPERATURES, ...zones }).map(([type, temp]) => [type + suffix, temp]);
    const found = await findThermalZones(thermalTree(Object.fromEntries(named)));
    expect(hottestByUnit(await readThermalZones(found))).toEqual(expected);
  }
});

test('leaves out a sensor that vanishes or gives no number', async () => {
  const zones = await findThermalZones(thermalTree({ gpuss0: 60000, cpu0: 40000, ddr: '', nspss0: 'error' }));
  rmSync(zones[0].folder, { recursive: true });
  expect(hottestByUnit(await readThermalZones(zones))).toEqual({ cpu: 40 });
  expect(await findThermalZones(fileTree({}))).toEqual([]);
});

test('a unit is no cooler because its hottest zone is silent', async () => {
  const root = thermalTree({ cpu0: 0, cpu1: 0 });
  const thermometer = new Thermometer(root);
  async function read(...zones: number[]) {
    for (const [n, each] of zones.entries()) writeFileSync(`${root}/class/thermal/thermal_zone${n}/temp`, `${each}000`);
    return (await thermometer.read()).cpu;
  }
  expect([await read(99, 85), await read(-273, 85), await read(-273, 60)]).toEqual([99, 99, 74]);
  expect([await read(61, 60), await read(70, -273), await read(-273, -273)]).toEqual([61, 70, undefined]);
  expect(await read(-273, 40)).toBe(50);
});
