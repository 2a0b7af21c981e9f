import type { AddressInfo } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { type Command, InvalidArgumentError } from 'commander';
import type { FleetView } from '../operator/fleet/view.js';
import type { Link } from '../protocol/mqtt/link.js';
import { addBrokerOptions, addTargetOptions, type BrokerFlags, type TargetFlags } from './broker-options.js';
import { FILTERS, type Filter, screenLines, selectRows, summaryOf, tableLines } from './fleet-table.js';
import { destinationFrom, untilSignal } from './operator.js';
import { decimal, jsonOption, wholeNumber } from './options.js';
import { oneLine, printJson, printLine, printNote } from './output.js';

interface FleetFlags extends BrokerFlags, TargetFlags, Partial<Record<Filter, boolean>> {
  readonly once?: boolean;
  readonly json?: boolean;
  readonly wait: number;
  readonly prometheus?: { readonly host: string; readonly port: number };
  readonly force?: boolean;
}

const REFRESH_MS = 250;
// The alternate screen, with no cursor, and long lines cut off instead of wrapped.
const ENTER_SCREEN = '\x1b[?1049h\x1b[?25l\x1b[?7l';
const LEAVE_SCREEN = '\x1b[?7h\x1b[?25h\x1b[?1049l';

async function expiryWarnings(view: FleetView): Promise<string[]> {
  const { isExpiring } = await import('../operator/fleet/retained.js');
  return view.expiries.filter(isExpiring).map(({ topic, expires }) => {
    const when = Date.parse(expires) < Date.now() ? 'expired' : 'expires';
    return oneLine(`${topic} ${when} at ${expires}, after which new boards refuse it. Run \`hexling resign\`.`);
  });
}

function address(text: string): { host: string; port: number } {
  const [, host = '127.0.0.1', port] = /^(?:\[?(.+?)]?:)?(\d+)$/.exec(text) ?? [];
  if (port === undefined) throw new InvalidArgumentError('Give PORT or HOST:PORT.');
  return { host, port: wholeNumber(0, 65_535)(port) };
}

async function exportMetrics(
  view: FleetView,
  link: Link,
  { host, port }: { host: string; port: number },
): Promise<void> {
  const { fleetMetrics } = await import('../operator/fleet/metrics.js');
  const { serveMetrics } = await import('../util/serve-metrics.js');
  const server = await serveMetrics(host, port, '--prometheus', async () => fleetMetrics(view, link.online));
  link.on('problem', (problem) => printNote(oneLine(problem))).on('offline', (reason) => printNote(oneLine(reason)));
  printNote(`Serving metrics on ${host}, port ${(server.address() as AddressInfo).port}`);
  await untilSignal();
  server.close().closeAllConnections();
}

async function retireDevice(device: string, flags: FleetFlags): Promise<void> {
  const { retire } = await import('../operator/fleet/retire.js');
  const { target, connected } = await destinationFrom({ ...flags, device });
  const id = 'device' in target ? target.device : device;
  const cleared = await connected((connection) => retire(connection, id, flags));
  if (flags.json) printJson({ device: id, cleared });
  else printLine(`Retired ${id}. Its credentials on the broker are yours to remove.`);
}

/** Until a signal ends the process. */
async function showLive(view: FleetView, link: Link, filters: Filter[], problems: Set<string>): Promise<never> {
  const { stdout } = process;
  stdout.write(ENTER_SCREEN);
  process.on('exit', () => stdout.write(LEAVE_SCREEN));
  for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(0));
  for (let shown = ''; ; await sleep(REFRESH_MS)) {
    const warnings = [
      ...(link.online ? [] : ['The broker is away, so this may be out of date.']),
      ...problems,
      ...(await expiryWarnings(view)),
    ];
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
  if (json) printJson({ devices: selected, expiries: view.expiries });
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
    if (flags.prometheus) {
      for (const problem of problems) printNote(problem);
      return exportMetrics(view, connection.link, flags.prometheus);
    }
    if (process.stdout.isTTY && !flags.once && !flags.json) await showLive(view, connection.link, filters, problems);
    await showOnce(view, filters, flags);
    for (const problem of [...problems, ...(await expiryWarnings(view))]) printNote(problem);
  });
}

export function register(program: Command): void {
  const command = program
    .command('fleet')
    .description('show the devices: live on a terminal, else once; filters add to each other')
    .option('--lost', 'devices that went away without stopping, or have fallen silent')
    .option('--behind', 'devices that are not on their desired model, policy, settings, keys or release')
    .option('--fallback', "devices that run an accelerator's layers elsewhere")
    .option('--prometheus <[host:]port>', 'serve /metrics for the whole fleet, by default on 127.0.0.1', address)
    .option('--once', 'print the table and exit')
    .option('--wait <seconds>', "before printing once, wait this long for each device's next telemetry", decimal(), 0);
  addBrokerOptions(addTargetOptions(command)).addOption(jsonOption()).action(fleet);
  command
    .command('retire <device>')
    .description("clear all that the broker retains of a device; it takes fleet's options for the broker")
    .option('--force', 'although it seems to be online')
    .action((device: string, _: unknown, retiring: Command) => retireDevice(device, retiring.optsWithGlobals()));
}
