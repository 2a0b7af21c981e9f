/** A folder's chat templates, the default one and those with a name, as GGUF keys. */
import { readdir } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { z } from 'zod';
import { decodeText } from '../../util/text.js';
import { TEMPLATE_KEY, TEMPLATE_NAMES_KEY } from '../chat-template.js';
import { type GgufValue, ggufValue } from '../gguf/metadata.js';
import { readJson, readSmallFile } from '../safetensors/json.js';

const DEFAULT_FILE = 'chat_template.jinja';
const PROCESSOR_FILE = 'chat_template.json';
const NAMED_FOLDER = 'additional_chat_templates';

/** Those that a request can use. */
export const TEMPLATE_FILES = [
  DEFAULT_FILE,
  PROCESSOR_FILE,
  `${NAMED_FOLDER}/default.jinja`,
  `${NAMED_FOLDER}/tool_use.jinja`,
];

type Named = [name: string, source: string][];

/** The `chat_template` of a JSON file, in each form that transformers has written. */
export const templatesField = z
  .union([
    z.string().transform((source): Named => [['default', source]]),
    z.array(
      z.object({ name: z.string(), template: z.string() }).transform((each): Named[0] => [each.name, each.template]),
    ),
    z.record(z.string(), z.string()).transform((sources): Named => Object.entries(sources)),
  ])
  .nullish();

async function readTemplate(name: string, path: string): Promise<Named> {
  const file = await readSmallFile(path);
  return file ? [[name, decodeText(file, path, 'invalid_model').replaceAll('\r\n', '\n')]] : [];
}

/** By name. As for a processor of transformers, a file of its own comes before `chat_template.json`, and that before `configured`. */
export async function readTemplates(folder: string, configured?: Named | null): Promise<Map<string, string>> {
  const processor = await readJson(join(folder, PROCESSOR_FILE), z.object({ chat_template: templatesField }));
  const named = (await readdir(folder)).includes(NAMED_FOLDER) ? await readdir(join(folder, NAMED_FOLDER)) : [];
  const files = await Promise.all([
    readTemplate('default', join(folder, DEFAULT_FILE)),
    ...named
      // macOS leaves `._NAME` beside each file that it copies.
      .filter((file) => file.endsWith('.jinja') && !file.startsWith('.'))
      .sort()
      .map((file) => readTemplate(basename(file, '.jinja'), join(folder, NAMED_FOLDER, file))),
  ]);
  const all = [...(configured ?? []), ...(processor?.chat_template ?? []), ...files.flat()];
  // llama.cpp spells a name so in a key.
  return new Map(all.map(([name, source]) => [name.replace(/[^A-Za-z0-9]/g, '_'), source]));
}

/** Where none is the default, the first stands in for it. */
export function templateKeys(templates: ReadonlyMap<string, string>): Record<string, GgufValue> {
  if (templates.size === 0) return {};
  const named = [...templates].filter(([name]) => name !== 'default');
  return {
    [TEMPLATE_KEY]: ggufValue.string(templates.get('default') ?? named[0][1]),
    ...Object.fromEntries(named.map(([name, source]) => [`${TEMPLATE_KEY}.${name}`, ggufValue.string(source)])),
    ...(named.length > 0 && { [TEMPLATE_NAMES_KEY]: ggufValue.strings(named.map(([name]) => name)) }),
  };
}
