/** `hexling bench`: prefill and decode speed on this machine, with a record of how it was measured. */
import { type Command, Option } from 'commander';
import { HexlingError, messageOf } from '../errors.js';
import type { BenchOptions, BenchRecord } from '../tools/bench/bench.js';
import { COOL_CELSIUS, COOL_WAIT_SECONDS, type CoolingOptions } from '../tools/bench/conditions.js';
import type { Trial } from '../tools/bench/trial.js';
import { addAnswersOptions, asksForAnswers, runAnswers } from './bench-answers.js';
import { registerCompare } from './bench-compare.js';
import {
  addEngineOptions,
  decimal,
  type EngineFlags,
  engineOptionsFrom,
  jsonOption,
  optionWithVariable,
  wholeNumber,
} from './options.js';
import { formatBytes, printJson, printNote, printTable } from './output.js';

interface Flags extends EngineFlags, Omit<BenchOptions, 'modelPath' | keyof EngineFlags> {
  readonly json?: boolean;
  readonly out?: string;
}

function printTrial({ prefill_tps, decode_tps }: Trial): void {
  printNote(`prefill ${prefill_tps.toFixed(1)} tokens/s, decode ${decode_tps.toFixed(1)} tokens/s`);
}

function printRecord(record: BenchRecord): void {
  const speed = (tps: number): string => `${tps.toFixed(1)} tokens/s${record.emulated ? ' (emulated)' : ''}`;
  const bandwidth = formatBytes(record.bandwidth_mb_per_second * 1e6);
  printTable([
    ['model', record.model],
    ['placement', record.placement],
    ...Object.entries(record.backends).map(([name, { device, busy_ms }]) => [name, `${device}; busy ${busy_ms} ms`]),
    [`prefill ${record.prefill}`, speed(record.prefill_tps)],
    [`decode ${record.decode}`, speed(record.decode_tps)],
    ['reads', `${formatBytes(record.bytes_per_token)} a token, ${bandwidth}/s`],
    ['peak memory', `${record.peak_rss_mb} MB`],
    ['condition', record.condition],
  ]);
}

function coolingFrom({ sysfsRoot, coolCelsius, coolWaitSeconds }: Flags): CoolingOptions {
  const onCooling = (celsius: number): void =>
    printNote(`At ${celsius} °C; waiting up to ${coolWaitSeconds} s for ${coolCelsius} °C`);
  return { sysfsRoot, coolCelsius, coolWaitSeconds, onCooling };
}

async function runTrials(flags: Flags): Promise<BenchRecord> {
  const { bench } = await import('../tools/bench/bench.js');
  const record = await bench({ ...flags, ...(await engineOptionsFrom(flags)), ...coolingFrom(flags) }, printTrial);
  if (flags.json) printJson(record);
  else printRecord(record);
  return record;
}

async function run(flags: Flags, command: Command): Promise<void> {
  // Printed first, so that a path that cannot be written does not cost the result.
  const record = await (asksForAnswers(command) ? runAnswers(flags, coolingFrom(flags)) : runTrials(flags));
  if (!flags.out) return;
  const { writeFile } = await import('node:fs/promises');
  await writeFile(flags.out, `${JSON.stringify(record, null, 2)}\n`).catch((error: unknown) => {
    throw new HexlingError('io_failed', `cannot write the record (${messageOf(error)}); give --out another path`);
  });
}

export function register(program: Command): void {
  const command = program
    .command('bench')
    .description('measure prefill and decode speed')
    .option('--prefill <n>', 'prompt tokens to time', wholeNumber(), 512)
    .option('--decode <n>', 'generated tokens to time', wholeNumber(), 64)
    .option('--depth <n>', 'tokens already in the context', wholeNumber(), 0)
    .option('--repeat <n>', 'runs, of which the median is reported', wholeNumber(1), 3)
    .option('--cool-celsius <n>', 'wait for every sensor to read this or less', decimal(0, 150), COOL_CELSIUS)
    .option('--cool-wait-seconds <n>', 'but no longer than this', wholeNumber(), COOL_WAIT_SECONDS)
    .addOption(optionWithVariable('--sysfs-root <folder>', 'where sysfs is, if not at /sys'))
    .addOption(new Option('--out <file>', 'write the record here too'));
  addAnswersOptions(addEngineOptions(command)).addOption(jsonOption()).action(run);
  registerCompare(command);
}
