// In this Gemma 4, blocks 4 to 7 read the caches of blocks 2 and 3.
import { expect, it } from 'vitest';
import { KNOWN_BACKENDS } from '../../agent/backend/registry.js';
import { openModel } from '../../agent/model/model.js';
import { assignLayers } from '../../agent/placement/assign.js';
import { formatPlacement, parsePlacement } from '../../agent/placement/notation.js';
import { bothPhases, withGroupsWhole } from '../../agent/placement/placement.js';
import { planPlacement } from '../../agent/placement/planner.js';
import { inspectModel } from '../../agent/tools/inspect.js';
import { generateModel } from '../support/generated-model.js';
import { problemOf, steady } from './paper.js';

const { layers } = await openModel(await generateModel({ family: 'gemma4', type: 'Q8_0', blocks: 8, sharing: 4 }));

function written(text: string, memoryBytes = 1e9): string {
  const abilityOf = (name: string) => ({ ...KNOWN_BACKENDS.get(name), memoryBytes });
  return formatPlacement(assignLayers(parsePlacement(text), layers, { context: 64, slots: 1 }, abilityOf), layers);
}

it('a written placement gives them to one back end, or is refused', () => {
  expect(written('htp')).toBe('cpu:embed,htp:0-7,htp:head');
  expect(written('htp', 5e5)).toBe('cpu:embed,htp:0-1,cpu:2-7,htp:head');
  expect(written('opencl:0-1,htp:2-7')).toBe('cpu:embed,opencl:0-1,htp:2-7,cpu:head');
  expect(() => written('htp:0-3')).toThrow('layers 2-7 share their caches');
  expect(() => written('opencl:embed-1')).toThrow('stays in the file');
});

it('the planner keeps them together under any cap', () => {
  const profile = { cpu: steady(layers, 1e3), htp: steady(layers.slice(1), 1e5, { callMs: 0 }) };
  const counts = Array.from({ length: 10 }, (_, htp) => {
    const placement = planPlacement(problemOf(layers, profile, { caps: { htp }, spareBytes: 1e9 }));
    expect(withGroupsWhole(placement, layers)).toEqual(placement);
    return placement.decode.filter((backend) => backend === 'htp').length;
  });
  expect(counts).toEqual([0, 1, 2, 3, 3, 3, 6, 7, 8, 9]);
});

it('a cap that parts them sends all to the CPU', () => {
  const parted = bothPhases(layers.map(({ id }) => (id > 0 && id < 8 ? 'htp' : 'cpu')));
  expect(formatPlacement(withGroupsWhole(parted, layers).decode, layers)).toBe('cpu:embed,htp:0-1,cpu:2-7,cpu:head');
});

it('qnn takes all of Gemma 4 but its embedding', async () => {
  const report = inspectModel(await openModel(await generateModel({ family: 'gemma4', type: 'Q8_0' })));
  expect(report.layers.filter(({ obstacles }) => obstacles.qnn).map(({ name }) => name)).toEqual(['embed']);
});

it('Gemma 3 is kept off qnn, its head too, with the reason', async () => {
  const report = inspectModel(await openModel(await generateModel({ family: 'gemma3', type: 'Q8_0' })));
  expect(new Set(report.layers.map(({ obstacles }) => obstacles.qnn))).toEqual(
    new Set(["this family's values overflow its 16 bits"]),
  );
  expect(report.layers.filter(({ obstacles }) => obstacles.htp ?? obstacles.opencl)).toEqual([]);
});
