// SVG charts for docs/, drawn by ECharts. Each has its own background, so it reads on a dark page too.
import { mkdirSync, writeFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { type EChartsOption, init } from 'echarts';

export interface Heading {
  title: string;
  /** How and where it was measured. One line of about 110 characters. */
  subtitle?: string;
}

export interface Axis {
  label: string;
  min?: number;
  max?: number;
}

export interface Line {
  name: string;
  points: readonly (readonly [x: number, y: number])[];
  /** `steps` holds each value until the next; `dots` marks each point. */
  style?: 'plain' | 'steps' | 'dots' | 'dashed';
}

export interface Panel {
  y: Axis;
  lines: readonly Line[];
  /** Labelled horizontal rules, such as thresholds. */
  marks?: readonly { label: string; y: number }[];
  height?: number;
}

export interface BarChart extends Heading {
  axis: Axis;
  /** The name of each bar of a group. One series needs no legend. */
  series: readonly string[];
  groups: readonly { label: string; values: readonly (number | undefined)[] }[];
}

const TOP = 96;
const FOOT = 56;
const LEGEND = 36;
// Okabe and Ito's colours, which readers with colour blindness can tell apart.
const COLOURS = ['#2b8ccc', '#d55e00', '#009e73', '#cc79a7', '#e69f00', '#888888'];

function draw({ title, subtitle }: Heading, height: number, option: EChartsOption): string {
  const chart = init(null, null, { renderer: 'svg', ssr: true, width: 760, height });
  const heading = { text: title, subtext: subtitle, left: 12, top: 8 };
  chart.setOption({ animation: false, backgroundColor: '#fff', color: COLOURS, title: heading, ...option });
  const svg = chart.renderToSVGString();
  chart.dispose();
  return `${svg}\n`;
}

function valueAxis({ label, min, max }: Axis, nameGap: number) {
  return { type: 'value', name: label, nameLocation: 'middle', nameGap, min, max } as const;
}

/** One panel, or several above each other that share the x axis. */
export function lineChart(chart: Heading & { x: Axis; panels: readonly Panel[] }): string {
  const { panels } = chart;
  let bottom = TOP - LEGEND;
  const grid = panels.map(({ height = panels.length > 1 ? 170 : 280 }) => {
    bottom += LEGEND + height;
    return { left: 76, right: 24, top: bottom - height, height };
  });
  return draw(chart, bottom + FOOT, {
    grid,
    legend: panels.map(({ lines }, at) => ({ data: lines.map(({ name }) => name), left: 72, top: grid[at].top - 30 })),
    xAxis: panels.map((_, gridIndex) => ({
      ...valueAxis(chart.x, 28),
      gridIndex,
      show: gridIndex === panels.length - 1,
    })),
    yAxis: panels.map(({ y }, gridIndex) => ({ ...valueAxis(y, 52), gridIndex })),
    series: panels.flatMap(({ lines, marks = [] }, panel) =>
      lines.map(({ name, points, style }, index) => ({
        type: 'line',
        name,
        data: points.map((point) => [...point]),
        xAxisIndex: panel,
        yAxisIndex: panel,
        step: style === 'steps' && 'end',
        symbol: style === 'dots' ? 'circle' : 'none',
        lineStyle: { type: style === 'dashed' ? 'dashed' : 'solid' },
        markLine: {
          symbol: 'none',
          lineStyle: { color: '#6e7781' },
          label: { formatter: '{b}', position: 'insideEndTop' },
          data: index === 0 ? marks.map(({ label, y }) => ({ name: label, yAxis: y })) : [],
        },
      })),
    ),
  });
}

/** Horizontal bars from zero, each with its value written beside it. */
export function barChart(chart: BarChart): string {
  const { axis, series, groups } = chart;
  return draw(chart, TOP + groups.length * (20 * series.length + 14) + FOOT, {
    grid: { left: 28 + 7.2 * Math.max(...groups.map(({ label }) => label.length)), right: 48, top: TOP, bottom: FOOT },
    legend: { show: series.length > 1, top: TOP - 30, itemGap: 24 },
    xAxis: valueAxis({ ...axis, min: 0 }, 28),
    yAxis: { type: 'category', inverse: true, data: groups.map(({ label }) => label) },
    series: series.map((name, index) => ({
      type: 'bar',
      name,
      data: groups.map(({ values }) => values[index] ?? null),
      label: { show: true, position: 'right' },
    })),
  });
}

export function writeChart(path: string, svg: string): void {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, svg);
}
