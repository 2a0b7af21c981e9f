/** `hexling keygen`: the key pair with which an operator signs models, commands and policies. */
import type { Command } from 'commander';
import { HexlingError } from '../errors.js';
import { jsonOption } from './options.js';
import { printJson, printTable } from './output.js';

async function run(flags: { readonly out: string; readonly json?: boolean }): Promise<void> {
  const prefix = flags.out.replace(/\.(key|pub)$/i, '');
  if (/(^|\/)\.{0,2}$/.test(prefix)) {
    throw new HexlingError('usage', '--out needs the start of a file name, such as keys/fleet');
  }
  const { writeKeyPair } = await import('../protocol/signing/keys.js');
  const files = await writeKeyPair(prefix);
  if (flags.json) return printJson(files);
  printTable([
    ['key id', files.id],
    ['private key', files.private_key, 'keep it secret, and sign with --key'],
    ['public key', files.public_key, 'give it to devices with --trust-key'],
  ]);
}

export function register(program: Command): void {
  program
    .command('keygen')
    .description('make an Ed25519 key pair for signing models, commands and policies')
    .requiredOption('--out <prefix>', 'writes PREFIX.key and PREFIX.pub')
    .addOption(jsonOption())
    .action(run);
}
