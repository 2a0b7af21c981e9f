// Alternating rounds, and the ratios that come of them. A neighbour can halve the speed of both sides within seconds,
// so a ratio is the median of the rounds' own ratios.
import { printTable } from '../../../agent/cli/output.js';
import { median } from '../../../agent/util/median.js';

export interface Row {
  work: string;
  unit: string;
  ours: number;
  theirs: number;
  ratio: number;
  /** The least and the greatest of the rounds' ratios. */
  spread: [number, number];
  target?: number;
  lowerIsBetter?: boolean;
}

/** Runs every side once a round, and changes who goes first. Returns each side's results. */
export async function alternate<T>(rounds: number, sides: readonly (() => Promise<T>)[]): Promise<T[][]> {
  const results = sides.map((): T[] => []);
  for (let round = 0; round < rounds; round++) {
    const order = round % 2 === 0 ? [...sides.keys()] : [...sides.keys()].reverse();
    for (const side of order) results[side].push(await sides[side]());
  }
  return results;
}

export function rowOf(
  heading: Pick<Row, 'work' | 'unit' | 'target' | 'lowerIsBetter'>,
  ours: number[],
  theirs: number[],
): Row {
  const ratios = ours.map((value, round) => value / theirs[round]);
  const spread: Row['spread'] = [Math.min(...ratios), Math.max(...ratios)];
  return { ...heading, ours: median(ours), theirs: median(theirs), ratio: median(ratios), spread };
}

export function meetsTarget({ ratio, target, lowerIsBetter }: Row): boolean {
  return target === undefined || (lowerIsBetter ? ratio <= target : ratio >= target);
}

export function printRows(rows: Row[], threads: number): void {
  const figure = (value: number, unit: string) => `${value.toPrecision(3 + Number(value >= 1000))} ${unit}`;
  printTable(
    rows.map((row) => [
      `${row.work}, ${threads} thread${threads > 1 ? 's' : ''}`,
      `${figure(row.ours, row.unit)} against ${figure(row.theirs, row.unit)}`,
      `${row.ratio.toFixed(2)}× (${row.spread.map((ratio) => ratio.toFixed(2)).join(' to ')})`,
      `target ${row.target}×: ${meetsTarget(row) ? 'met' : 'MISSED'}`,
    ]),
  );
}
