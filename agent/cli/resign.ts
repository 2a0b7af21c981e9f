import type { Command } from 'commander';
import { addOperatorOptions, type OperatorFlags, operatorFrom } from './operator.js';
import { decimal, repeated } from './options.js';
import { printError, printJson, printTable } from './output.js';

interface Flags extends OperatorFlags {
  readonly oldKey?: string[];
  readonly expiresDays: number;
}

async function run(flags: Flags): Promise<void> {
  const { resign } = await import('../operator/push/resign.js');
  const { readPublicKeys } = await import('../protocol/signing/keys.js');
  const { key, target, connected } = await operatorFrom(flags);
  const oldKeys = await readPublicKeys(flags.oldKey ?? []);
  const only = (flags.device ?? flags.group) === undefined ? undefined : target;
  const messages = await connected((connection) =>
    resign(connection, { key, oldKeys, expiresDays: flags.expiresDays, target: only }),
  );
  if (flags.json) printJson({ messages });
  else if (messages.length > 0)
    printTable(
      messages.map(({ topic, state, expires, message }) => [
        topic,
        state,
        message ?? (expires ? `until ${expires}` : ''),
      ]),
    );
  const failed = messages.filter(({ state }) => state === 'failed');
  if (failed.length > 0)
    printError(
      `${failed.length} of ${messages.length} messages were not renewed. ${failed[0].topic}: ${failed[0].message}`,
    );
  else if (messages.every(({ state }) => state === 'skipped'))
    printError('The broker holds nothing for this key to sign. Check --key and --broker.');
  else return;
  process.exitCode = 1;
}

export function register(program: Command): void {
  const command = program
    .command('resign')
    .description('renew every retained message, or those of one target, under a new key or expiry')
    .option('--old-key <file>', 'a public key whose messages may be signed again (repeatable)', repeated)
    .option('--expires-days <n>', 'how long devices may take models and releases', decimal(0, 36_500), 30);
  addOperatorOptions(command).action(run);
}
