// Draws docs/governor.svg: the real governor on a simulated board. Run it with `npx tsx test/bench/governor.ts`.
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { packagePath } from '../../agent/util/package-path.js';
import { LAYERS, simulateHeat } from '../support/simulated-board.js';
import { type Line, lineChart, writeChart } from './chart.js';

const sysfsRoot = mkdtempSync(join(tmpdir(), 'hexling-governor-'));
const { trace, events } = await simulateHeat('QCS6490', sysfsRoot).finally(() =>
  rmSync(sysfsRoot, { recursive: true }),
);

function line(name: string, style: Line['style'], pick: (sample: (typeof trace)[number]) => number | undefined): Line {
  const points = trace.map((sample) => [sample.seconds / 60, pick(sample) ?? Number.NaN] as const);
  const isCorner = (index: number) => points[index][1] !== points[index - 1]?.[1] || index === points.length - 1;
  return { name, style, points: points.filter((_, index) => (style === 'steps' ? isCorner(index) : index % 3 === 0)) };
}

const marks = Object.entries({ cool: 50, hot: 60, throttle: 85, critical: 95 }).map(([label, y]) => ({ label, y }));
const temperatures = [
  line('GPU', 'plain', ({ celsius }) => celsius.gpu),
  line('NPU', 'plain', ({ celsius }) => celsius.npu),
  line('air', 'dashed', ({ air }) => air),
];
writeChart(
  packagePath('docs/governor.svg'),
  lineChart({
    title: 'The thermal governor (simulated)',
    subtitle: "The real governor, with the default policy. The board's heat and its planner are models.",
    x: { label: 'Minutes', max: trace.length / 60 },
    panels: [
      { y: { label: 'Temperature (°C)', min: 20, max: 105 }, lines: temperatures, marks, height: 230 },
      {
        y: { label: 'Layers', max: LAYERS + 2 },
        lines: [
          line(
            `boundary: layers on the GPU, of ${LAYERS}; the rest are on the NPU`,
            'steps',
            ({ layers }) => layers.opencl,
          ),
        ],
        height: 130,
      },
      {
        y: { label: 'Speed (%)', max: 110 },
        lines: [line('share of full speed', 'steps', ({ duty }) => 100 * duty)],
        height: 90,
      },
    ],
  }),
);
for (const { seconds, type, message } of events) console.log(seconds, type, message);
