/** `hexling doctor`: what this machine can compute on, and what to do about the rest. */
import type { Command } from 'commander';
import type { Finding } from '../backend/finding.js';
import { pluginCacheFolder, stateFolder } from '../store/state-folder.js';
import type { DoctorReport } from '../tools/doctor/doctor.js';
import { jsonOption, optionWithVariable, repeated, stateDirOption } from './options.js';
import { oneLine, printError, printJson, printLine, printNote } from './output.js';

interface Flags {
  readonly backend?: string[];
  readonly sysfsRoot?: string;
  readonly stateDir?: string;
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

export function register(program: Command): void {
  program
    .command('doctor')
    .description('self-test the back ends, and check drivers, permissions and thermal zones')
    .option('--backend <name>', 'test only this back end, and fail if it is not available (repeatable)', repeated)
    .addOption(optionWithVariable('--sysfs-root <folder>', 'where sysfs is, if not at /sys'))
    .addOption(stateDirOption())
    .addOption(jsonOption())
    .action(async (flags: Flags) => {
      const { examine } = await import('../tools/doctor/doctor.js');
      const backends = flags.backend?.map((name) => name.trim().toLowerCase());
      const report = await examine({
        backends,
        sysfsRoot: flags.sysfsRoot,
        plugins: { cacheFolder: pluginCacheFolder(stateFolder(flags.stateDir)) },
        onBackend: (name) => process.stderr.isTTY && printNote(`Testing ${name}…`),
      });
      if (flags.json) printJson(report);
      else printReport(report);
      // The agent does its job without an accelerator, so only the CPU and those asked for can fail the command.
      const needed = backends ?? ['cpu'];
      for (const { name, reason } of report.backends.filter((each) => !each.available && needed.includes(each.name))) {
        printError(`${name} is not available: ${reason}`);
        process.exitCode = 1;
      }
    });
}
