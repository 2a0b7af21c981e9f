#!/usr/bin/env node
/** The `hexling` command: registers the subcommands and turns every failure into one line and an exit status. */
// This import must stay the first.
import '../backend/cpu/unchecked-kernels.js';
import { Command, CommanderError } from 'commander';
import { HexlingError, messageOf } from '../errors.js';
import { packageVersion } from '../util/package-version.js';
import { findInvalidArgument } from './arguments.js';
import { hideSecretArguments } from './hide-secrets.js';
import { printError } from './output.js';
import { registerSubcommands } from './subcommands.js';

const invalidArgument = findInvalidArgument(process.argv.slice(2));
hideSecretArguments(process.argv.slice(2));

const FAILURE = 1;
const WRONG_USAGE = 2;

function exitWith(error: unknown): never {
  // Commander has printed its own line, or the help.
  if (error instanceof CommanderError) process.exit(error.exitCode === 0 ? 0 : WRONG_USAGE);
  const expected = error instanceof HexlingError;
  printError(expected ? error.message : `${messageOf(error)} (set HEXLING_DEBUG=1 to see where this happened)`);
  if (process.env.HEXLING_DEBUG) console.error(error);
  process.exit(expected && error.code === 'usage' ? WRONG_USAGE : FAILURE);
}

// A reader that has seen enough, as in `hexling … | head`, is no failure.
process.stdout.on('error', (error: NodeJS.ErrnoException) =>
  error.code === 'EPIPE'
    ? process.exit(0)
    : exitWith(new HexlingError('io_failed', `Cannot write the output (${error.message}). Send it elsewhere.`)),
);
// Losing the log must not end the work.
process.stderr.on('error', () => {});
process.on('uncaughtException', exitWith);

const program = new Command('hexling')
  .description('An LLM agent for fleets of Qualcomm Linux boards, driven over MQTT')
  .version(packageVersion())
  .exitOverride()
  .configureOutput({
    outputError: (text) => printError(`${text.replace(/^error: /, '').trim()} (see --help)`),
  });
await registerSubcommands(program);
if (invalidArgument) exitWith(invalidArgument);
await program.parseAsync().catch(exitWith);
