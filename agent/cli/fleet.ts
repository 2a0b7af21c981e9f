import { setTimeout as sleep } from 'node:timers/promises';
import type { Command } from 'commander';
import type { FleetView } from '../operator/fleet/view.js';
import type { Link } from '../protocol/mqtt/link.js';
import { addBrokerOptions, addTargetOptions, type BrokerFlags, type TargetFlags } from './broker-options.js';
import { FILTERS, type Filter, screenLines, selectRows, summaryOf, tableLines } from './fleet-table.js';
import { destinationFrom } from './operator.js';
import { decimal, jsonOption } from './options.js';
import { oneLine, printJson, printLine, printNote } from './output.js';

interface FleetFlags extends BrokerFlags, TargetFlags, Partial<Record<Filter, boolean>> {
  readonly once?: boolean;
  readonly json?: boolean;
  readonly wait: number;
}

const REFRESH_MS = 250;
// The alternate screen, with no cursor, and long lines cut off instead of wrapped.
const ENTER_SCREEN = '\x1b[?1049h\x1b[?25l\x1b[?7l';
const LEAVE_SCREEN = '\x1b[?7h\x1b[?25h\x1b[?1049l';

/** Until a signal ends the process. */
async function showLive(view: FleetView, link: Link, filters: Filter[], problems: Set<string>): Promise<never> {
  const { stdout } = process;
  stdout.write(ENTER_SCREEN);
  process.on('exit', () => stdout.write(LEAVE_SCREEN));
  for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(0));
  for (let shown = ''; ; await sleep(REFRESH_MS)) {
    const warnings = [...(link.online ? [] : ['The broker is away, so this may be out of date.']), ...problems];
    const lines = [...warnings, ...screenLines(view.rows, filters, (stdout.rows || 24) - warnings.length)];
    const screen = `\x1b[H${lines.map((line) => `\x1b[2K${line}`).join('\n')}\x1b[J`;
    // A new width needs the same text drawn again.
    if (stdout.columns + screen !== shown) stdout.write(screen);
    shown = stdout.columns + screen;
  }
}

async function showOnce(view: FleetView, filters: Filter[], { wait, json }: FleetFlags): Promise<void> {
  const deadline = performance.now() + 1000 * wait;
  while (view.awaitsTelemetry && performance.now() < deadline) await sleep(REFRESH_MS);
  const { rows } = view;
  const selected = selectRows(rows, filters);
  if (json) printJson({ devices: selected });
  else printLine([...tableLines(selected), summaryOf(rows)].join('\n'));
}

async function fleet(flags: FleetFlags): Promise<void> {
  const { FleetView } = await import('../operator/fleet/view.js');
  const filters = (Object.keys(FILTERS) as Filter[]).filter((name) => flags[name]);
  const { target, connected } = await destinationFrom(flags);
  await connected(async (connection) => {
    const problems = new Set<string>();
    connection.link.on('problem', (problem) => problems.add(oneLine(problem)));
    const view = await FleetView.open(connection, target);
    if (process.stdout.isTTY && !flags.once && !flags.json) await showLive(view, connection.link, filters, problems);
    await showOnce(view, filters, flags);
    for (const problem of problems) printNote(problem);
  });
}

export function register(program: Command): void {
  const command = program
    .command('fleet')
    .description('show the devices: live on a terminal, else once; filters add to each other')
    .option('--lost', 'devices that went away without stopping, or have fallen silent')
    .option('--behind', 'devices that are not on their desired model or policy')
    .option('--fallback', "devices that run an accelerator's layers elsewhere")
    .option('--once', 'print the table and exit')
    .option('--wait <seconds>', "before printing once, wait this long for each device's next telemetry", decimal(), 0);
  addBrokerOptions(addTargetOptions(command)).addOption(jsonOption()).action(fleet);
}
