/** Every subcommand with its arguments and options, from the definitions that parse the command line. */
import { Command } from 'commander';
import { addBrokerOptions, addTargetOptions } from '../../agent/cli/broker-options.js';
import { addEngineOptions, addModelOptions, addSessionOptions, jsonOption } from '../../agent/cli/options.js';
import { addSpeculationOptions } from '../../agent/cli/speculation-options.js';
import { all, code, table } from './markdown.js';

/** Options that many commands take together. The page lists each set once. */
const SHARED: Record<string, (command: Command) => Command> = {
  broker: addBrokerOptions,
  target: addTargetOptions,
  model: addModelOptions,
  engine: addSessionOptions,
  placement: addEngineOptions,
  speculation: addSpeculationOptions,
  output: (command) => command.addOption(jsonOption()),
};

/** Meanings by option or argument. */
type Rows = ReadonlyMap<string, string>;

const escaped = (help: string): string => help.replace(/[<*]/g, '\\$&');

function rowsOf(command: Command): Rows {
  const help = command.createHelp();
  const rows = new Map<string, string>();
  for (const argument of command.registeredArguments.filter(({ description }) => description)) {
    rows.set(code(argument.name().toUpperCase()), escaped(help.argumentDescription(argument)));
  }
  for (const option of command.options.filter(({ hidden }) => !hidden)) {
    rows.set(code(option.flags), `${option.mandatory ? 'required: ' : ''}${escaped(help.optionDescription(option))}`);
  }
  return rows;
}

/** An option belongs to the first set that has it, since some of these functions call others. */
function sharedSets(): [string, Rows][] {
  const seen = new Set<string>();
  return Object.entries(SHARED).map(([name, add]) => {
    const rows = [...rowsOf(add(new Command()))].filter(([option]) => !seen.has(option));
    for (const [option] of rows) seen.add(option);
    return [name, new Map(rows)];
  });
}

/** The line that introduces a command, and the options that no shared set covers. */
function describe(command: Command, shared: readonly [string, Rows][]): { line: string; own: [string, string][] } {
  const rows = rowsOf(command);
  const sets = shared.filter(([, set]) => [...set.keys()].every((option) => rows.has(option)));
  const path = command.parent?.parent ? [command.parent.name(), command.name()] : [command.name()];
  const operands = command.registeredArguments.map((argument) => {
    const name = argument.name().toUpperCase() + (argument.variadic ? '...' : '');
    return argument.required ? name : `[${name}]`;
  });
  const links = sets.map(([name]) => `[${name}](#${name}-options)`);
  const takes = links.length > 0 ? ` Takes the ${all(links)} options.` : '';
  return {
    line: `${code(['hexling', ...path, ...operands].join(' '))}: ${escaped(command.description())}.${takes}`,
    own: [...rows].filter(([option, meaning]) => !sets.some(([, set]) => set.get(option) === meaning)),
  };
}

/** A command's subcommands share one table, whose last column says which of them take an option. */
function sectionOf(command: Command, shared: readonly [string, Rows][]): string[] {
  const isOnlyGroup = command.commands.length > 0 && command.options.length === 0;
  const members = [...(isOnlyGroup ? [] : [command]), ...command.commands];
  const lines: string[] = [];
  const rows = new Map<string, { cells: string[]; takers: string[] }>();
  for (const member of members) {
    const { line, own } = describe(member, shared);
    lines.push(members.length > 1 ? `- ${line}` : line);
    for (const cells of own)
      rows.set(cells.join(), { cells, takers: [...(rows.get(cells.join())?.takers ?? []), member.name()] });
  }
  const width = members.length > 1 ? 3 : 2;
  const body = [...rows.values()].map(({ cells, takers }) =>
    [...cells, takers.length === members.length ? 'all' : takers.join(', ')].slice(0, width),
  );
  const options = body.length > 0 ? [table(['Option', 'Meaning', 'For'].slice(0, width), body)] : [];
  return [`## ${command.name()}`, lines.join('\n'), ...options];
}

export function commandReference(program: Command): string {
  const shared = sharedSets();
  return [
    program.commands.map((command) => `[${command.name()}](#${command.name()})`).join(', '),
    ...program.commands.flatMap((command) => sectionOf(command, shared)),
    '## Shared options',
    ...shared.flatMap(([name, rows]) => [
      `### ${name[0].toUpperCase()}${name.slice(1)} options`,
      table(['Option', 'Meaning'], [...rows]),
    ]),
  ].join('\n\n');
}
