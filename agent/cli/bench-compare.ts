/** `hexling bench compare`: two records side by side, never without what sets them apart. */
import type { Command } from 'commander';
import { HexlingError } from '../errors.js';
import type { Comparison } from '../tools/bench/compare.js';
import { jsonOption } from './options.js';
import { printJson, printLine, printNote, printTable } from './output.js';

interface Flags {
  readonly unlike?: boolean;
  readonly json?: boolean;
}

/** Hashes and commits are told apart by their beginnings. */
function brief(value: string): string {
  return /^[0-9a-f]{40,}$/.test(value) ? value.slice(0, 12) : value;
}

function print({ differences, figures, warnings }: Comparison, paths: readonly string[]): void {
  if (differences.length > 0) {
    printTable([
      ['differs', ...paths],
      ...differences.map(({ key, first, second }) => [key, brief(first), brief(second)]),
    ]);
    printLine();
  }
  const rows = figures.map(({ key, first, second }) => {
    return [key, first.toFixed(1), second.toFixed(1), first > 0 ? `${(second / first).toFixed(2)}×` : ''];
  });
  printTable([['', ...paths, 'ratio'], ...rows], [1, 2, 3]);
  for (const warning of warnings) printNote(`Note: ${warning}.`);
}

async function compare(paths: readonly string[], flags: Flags): Promise<void> {
  const { compareRecords, parseRecord } = await import('../tools/bench/compare.js');
  const { readDocument } = await import('../util/document.js');
  const [first, second] = await Promise.all(paths.map(async (path) => parseRecord(await readDocument(path), path)));
  const comparison = compareRecords(first, second);
  if (comparison.differences.length > 0 && !flags.unlike) {
    const list = comparison.differences.map(
      (each) => `${each.key} (${brief(each.first)} against ${brief(each.second)})`,
    );
    throw new HexlingError(
      'invalid_request',
      `the records differ in ${list.join(', ')}; add --unlike to compare them anyway`,
    );
  }
  if (flags.json) printJson(comparison);
  else print(comparison, paths);
}

export function registerCompare(bench: Command): void {
  bench
    .command('compare')
    .description('set two records side by side')
    .argument('<first>', 'a record from bench --out')
    .argument('<second>')
    .option('--unlike', 'accept records of different setups, and list how they differ')
    .addOption(jsonOption())
    // `bench` has a --json too, and takes it first.
    .action((first: string, second: string, _: Flags, command: Command) =>
      compare([first, second], command.optsWithGlobals()),
    );
}
