/** `hexling doctor`: what this machine can compute on, and what to do about the rest. */
import type { Command } from 'commander';
import type { Finding } from '../backend/finding.js';
import { HexlingError, messageOf } from '../errors.js';
import { pluginCacheFolder, stateFolder } from '../store/state-folder.js';
import type { BoardReport, ModelRun } from '../tools/doctor/board-report.js';
import type { DoctorReport } from '../tools/doctor/doctor.js';
import { jsonOption, type ModelFlags, modelPathFrom, optionWithVariable, repeated, stateDirOption } from './options.js';
import { oneLine, printError, printJson, printLine, printNote } from './output.js';

interface Flags extends ModelFlags {
  readonly report?: string;
  readonly backend?: string[];
  readonly sysfsRoot?: string;
  readonly json?: boolean;
}

function printFindings(findings: readonly Finding[]): void {
  for (const { severity, subject, detail, remedy } of findings) {
    printLine(`  ${severity.padEnd(8)} ${oneLine(`${subject}: ${detail}`)}`);
    if (remedy) printLine(`           remedy: ${oneLine(remedy)}`);
  }
}

function printReport({ backends, findings }: DoctorReport): void {
  for (const backend of backends) {
    printLine(
      `${backend.name}: ${backend.available ? 'available' : 'not available'}${backend.device ? ` (${backend.device})` : ''}`,
    );
    printLine(`  ${backend.reason}`);
    printFindings(backend.findings);
    printLine();
  }
  printLine('this machine:');
  printFindings(findings);
}

function describeRun({ backend, reason, kl_divergence, bench }: ModelRun): string {
  if (reason || !bench) return `${backend} failed with the model: ${reason}`;
  const agreement = kl_divergence === undefined ? '' : `agrees with the CPU (KL ${kl_divergence.toFixed(4)}); `;
  const speeds = `prefill ${bench.prefill_tps.toFixed(1)}, decode ${bench.decode_tps.toFixed(1)} tokens/s`;
  return `${backend}: ${agreement}${speeds}${bench.emulated ? ' (emulated)' : ''}`;
}

async function saveReport(path: string, text: string): Promise<void> {
  const { writeFile } = await import('node:fs/promises');
  await writeFile(path, text, { flush: true }).catch((error: unknown) => {
    throw new HexlingError('io_failed', `cannot write the report (${messageOf(error)}); give --report another path`);
  });
}

async function writeReport(path: string, doctor: DoctorReport, flags: Flags): Promise<BoardReport> {
  const { reportBoard } = await import('../tools/doctor/board-report.js');
  // The cause may name a proxy or a mirror, so it stays out of the file.
  const withoutCause = (error: unknown): never => {
    printError(messageOf(error));
    throw new HexlingError('model_not_found', 'the model could not be found or fetched');
  };
  const report = await reportBoard(doctor, {
    modelPath: () => modelPathFrom(flags).catch(withoutCause),
    cacheFolder: pluginCacheFolder(stateFolder(flags.stateDir)),
    sysfsRoot: flags.sysfsRoot,
    save: (text) => saveReport(path, text),
    onBackend: (name) => printNote(`Running the model on ${name}…`),
  });
  for (const run of report.runs) (run.reason ? printError : printNote)(describeRun(run));
  printNote(`Wrote ${path}`);
  if (report.runs.some(({ reason }) => reason)) process.exitCode = 1;
  return report;
}

export function register(program: Command): void {
  program
    .command('doctor')
    .description('self-test the back ends, and check drivers, permissions and thermal zones')
    .option('--backend <name>', 'test only this back end, and fail if it is not available (repeatable)', repeated)
    .addOption(optionWithVariable('--sysfs-root <folder>', 'where sysfs is, if not at /sys'))
    .option('--report <file>', 'also run a real model on each back end, and write all that was found to this file')
    .option('--model <model>', 'for --report, in place of the default model')
    .addOption(stateDirOption())
    .addOption(jsonOption())
    .action(async (flags: Flags) => {
      const { examine } = await import('../tools/doctor/doctor.js');
      const backends = flags.backend?.map((name) => name.trim().toLowerCase());
      const report = await examine({
        backends,
        sysfsRoot: flags.sysfsRoot,
        plugins: { cacheFolder: pluginCacheFolder(stateFolder(flags.stateDir)) },
        async onBackend(name) {
          if (process.stderr.isTTY) printNote(`Testing ${name}…`);
          if (flags.report === undefined) return;
          const { reportBeforeSelfTest } = await import('../tools/doctor/board-report.js');
          await saveReport(flags.report, await reportBeforeSelfTest(name, flags.sysfsRoot));
        },
      });
      if (!flags.json) printReport(report);
      const whole = flags.report === undefined ? report : await writeReport(flags.report, report, flags);
      if (flags.json) printJson(whole);
      // The agent does its job without an accelerator, so only the CPU and those asked for can fail the command.
      const needed = backends ?? ['cpu'];
      for (const { name, reason } of report.backends.filter((each) => !each.available && needed.includes(each.name))) {
        printError(`${name} is not available: ${reason}`);
        process.exitCode = 1;
      }
    });
}
