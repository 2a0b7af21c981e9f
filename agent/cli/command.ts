/** `hexling command NAME`: a signed maintenance command for a device or a group. */
import { Argument, type Command } from 'commander';
import { HexlingError } from '../errors.js';
import type { Outcome } from '../operator/send-command.js';
import { COMMAND_NAMES, type CommandName } from '../protocol/command-names.js';
import type { CommandArguments } from '../protocol/commands.js';
import { addOperatorOptions, type OperatorFlags, operatorFrom } from './operator.js';
import { decimal, oneOf, wholeNumber } from './options.js';
import { oneLine, printError, printJson, printLine, printNote } from './output.js';

interface Flags extends OperatorFlags, Omit<CommandArguments, 'checks'> {
  readonly checks?: string;
  readonly timeout?: number;
}

const SLOW: readonly CommandName[] = ['doctor', 'bench', 'check', 'drain'];

function print(name: CommandName, { device, result, error }: Outcome): void {
  const lines = name === 'logs' ? (result as { lines?: unknown } | undefined)?.lines : undefined;
  if (error) printError(`${device}: ${error.message}`);
  else if (Array.isArray(lines)) for (const line of lines) printLine(`${device}: ${line}`);
  else printLine(`${device}: ${JSON.stringify(result, null, name === 'doctor' || name === 'bench' ? 2 : 0)}`);
}

async function run(name: CommandName, flags: Flags): Promise<void> {
  const { sendCommand } = await import('../operator/send-command.js');
  const { describeTarget } = await import('../protocol/topics.js');
  const { claimsToRun, Roster } = await import('../operator/fleet/roster.js');
  const { key, target, connected } = await operatorFrom(flags);
  const { lines, prefill, decode, repeat, timeout = SLOW.includes(name) ? 600 : 60 } = flags;
  const checks =
    flags.checks === undefined ? undefined : await (await import('./model-trial.js')).readChecks(flags.checks);
  const args = { backend: flags.backend?.trim().toLowerCase(), checks, lines, prefill, decode, repeat };
  const outcomes = await connected(async (connection) => {
    const members = 'device' in target ? [] : (await Roster.watch(connection, target)).members;
    const away = members.filter((member) => !claimsToRun(member)).map(({ id }) => id);
    if (away.length > 0) printNote(oneLine(`Offline, and so left out: ${away.join(', ')}`));
    const devices = 'device' in target ? [target.device] : members.filter(claimsToRun).map(({ id }) => id);
    return sendCommand(connection, { name, args, key, target, devices, timeoutMs: 1000 * timeout });
  });
  if (outcomes.length === 0) {
    throw new HexlingError(
      'unavailable',
      `No device of ${describeTarget(target)} answered. Check the name and --broker.`,
    );
  }
  if (flags.json) printJson({ command: name, devices: outcomes });
  else for (const outcome of outcomes) print(name, outcome);
  if (outcomes.some(({ error }) => error)) process.exitCode = 1;
}

export function register(program: Command): void {
  const command = program
    .command('command')
    .description('run a signed maintenance command on devices')
    .addArgument(new Argument('<name>', COMMAND_NAMES.join(', ')).argParser(oneOf(COMMAND_NAMES)))
    .option('--backend <name>', 'doctor, clear-quarantine: only this back end')
    .option('--checks <file>', 'check: cases and a least speed, as for a model push')
    .option('--lines <n>', 'logs: how many (default: 100)', wholeNumber(1, 1000))
    .option('--prefill <n>', 'bench: prompt tokens (default: 128)', wholeNumber(0, 4096))
    .option('--decode <n>', 'bench: generated tokens (default: 32)', wholeNumber(0, 1024))
    .option('--repeat <n>', 'bench: runs (default: 3)', wholeNumber(1, 10))
    .option('--timeout <seconds>', 'the wait for answers, and the life of the command', decimal(0.1, 86_400));
  addOperatorOptions(command).action(run);
}
