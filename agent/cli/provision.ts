/** `hexling provision`: each member's configuration and password, and the broker's certificate and access rules. */
import { relative } from 'node:path';
import { type Command, Option } from 'commander';
import { ACCOUNT_ROLES, type AccountRole } from '../operator/provision/roles.js';
import { jsonOption, oneOf, repeated } from './options.js';
import { printJson, printNote, printTable } from './output.js';

interface Flags {
  readonly fleet: string;
  readonly role?: AccountRole;
  readonly group?: string[];
  readonly renew?: boolean;
  readonly revoke?: boolean;
  readonly force?: boolean;
  readonly json?: boolean;
}

async function run(names: string[], { fleet, group, json, ...request }: Flags): Promise<void> {
  const { configSchema } = await import('../service/config/schema.js');
  const { readFleet } = await import('../operator/provision/fleet-file.js');
  const { provision } = await import('../operator/provision/provision.js');
  const result = await provision(await readFleet(fleet, configSchema), { ...request, names, groups: group });
  const rows = [...result.members, { role: 'broker', name: '', ...result.broker }];
  if (json) printJson(result);
  else printTable(rows.map((row) => [row.role, row.name, row.state, relative('.', row.folder)]));
  if (result.broker.state === 'updated') printNote("This takes effect once the broker has loaded its folder's files.");
}

export function register(program: Command): void {
  program
    .command('provision')
    .description("write a board's configuration and password, and the broker's certificate and access rules")
    .argument('[names...]', 'device ids, or names of operators or applications (default: all that have a folder)')
    .option('--fleet <file>', "the fleet's settings; the folder secrets/ is written beside it", 'fleet.yaml')
    .option('--role <role>', `what a new name is: ${ACCOUNT_ROLES.join(', ')} (default: board)`, oneOf(ACCOUNT_ROLES))
    .option('--group <name>', 'a group of the boards, in place of those they have; repeatable', repeated)
    .option('--renew', 'replace their passwords')
    .addOption(new Option('--revoke', 'take their logins away, and delete their folders').conflicts(['renew', 'group']))
    .option('--force', 'change a port or the topic root, which cuts off the members that are installed')
    .addOption(jsonOption())
    .action(run);
}
