/** The pages of docs/ that have generated parts, as they must read. Each part lies between two HTML comments. */
import { readdirSync, readFileSync } from 'node:fs';
import { Command } from 'commander';
import { parse } from 'yaml';
import { registerSubcommands } from '../../agent/cli/subcommands.js';
import { packagePath } from '../../agent/util/package-path.js';
import { jsonSchemaOf, type SchemaName } from '../schemas/json-schemas.js';
import { commandReference } from './commands.js';
import { type JsonSchema, type KeyTableOptions, keyTable, type Meanings } from './key-table.js';

const PART = /(<!-- generated: ([\w-]+) -->\n).*?(<!-- end -->)/gs;

/** The flags of `serve` that are not their key with dashes. */
const IRREGULAR_FLAGS: Record<string, string> = {
  groups: '--group',
  models: '--model',
  trust_key_files: '--trust-key',
  root_key_file: '--root-key',
};

function serveFlagOf(program: Command, key: string): string | undefined {
  const flag = IRREGULAR_FLAGS[key] ?? `--${key.replace(/^mqtt\./, '').replace(/[._]/g, '-')}`;
  const serve = program.commands.find((command) => command.name() === 'serve');
  return serve?.options.find(({ long }) => long === flag)?.long;
}

/** Of settings, people write only the file that the message wraps. */
function writtenSchemaOf(name: SchemaName): JsonSchema {
  const schema = jsonSchemaOf(name) as JsonSchema;
  return name === 'settings' ? { ...(schema.properties?.settings as JsonSchema), title: schema.title } : schema;
}

async function generatedParts(): Promise<Map<string, string>> {
  const program = new Command();
  await registerSubcommands(program);
  const options: Partial<Record<SchemaName, KeyTableOptions>> = {
    configuration: { flagOf: (key) => serveFlagOf(program, key) },
    response: { hasValues: false },
    reported: { hasValues: false },
    telemetry: { hasValues: false },
  };
  const meanings = parse(readFileSync(packagePath('scripts/reference/meanings.yaml'), 'utf8'));
  const parts = new Map([['commands', commandReference(program)]]);
  for (const [name, ofKeys] of Object.entries(meanings) as [SchemaName, Meanings][]) {
    parts.set(name, keyTable(writtenSchemaOf(name), ofKeys, options[name]));
  }
  return parts;
}

/** By path from the package's root. */
export async function generatedPages(): Promise<Record<string, string>> {
  const parts = await generatedParts();
  const pages: Record<string, string> = {};
  for (const name of readdirSync(packagePath('docs')).filter((name) => name.endsWith('.md'))) {
    const path = `docs/${name}`;
    const text = readFileSync(packagePath(path), 'utf8');
    if (!text.includes('<!-- generated:')) continue;
    pages[path] = text.replace(PART, (_, start: string, part: string, end: string) => {
      const body = parts.get(part);
      if (!parts.delete(part)) throw new Error(`${path} asks for the part "${part}", which is unknown or used twice.`);
      return `${start}${body}\n${end}`;
    });
  }
  if (parts.size > 0) throw new Error(`No page has <!-- generated: ${[...parts.keys()][0]} -->.`);
  return pages;
}
