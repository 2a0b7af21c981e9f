/** The `model` and `models` settings, whose entries are `MODEL` or `NAME=MODEL`. */
import { existsSync } from 'node:fs';
import { resolve } from 'node:path';
import { HexlingError } from '../../errors.js';
import { quoted } from '../../protocol/fields.js';
import { isModelName, NAME_RULE } from '../../protocol/model-name.js';
import type { Config } from './schema.js';

export interface ModelEntry {
  readonly name?: string;
  readonly spec: string;
}

/** A file in `folder` whose own name has an equals sign, such as `lr=0.1.gguf`, is that file. */
export function parseModelEntry(text: string, folder = '.'): ModelEntry {
  const [, name, spec] = /^([^=/]+)=(.+)$/s.exec(text) ?? [];
  return name === undefined || existsSync(resolve(folder, text))
    ? { spec: text }
    : { name: name.trim(), spec: spec.trim() };
}

/** Undefined if none is configured. */
export function configuredModels({ model, models }: Pick<Config, 'model' | 'models'>): ModelEntry[] | undefined {
  if (model !== undefined && models) throw new HexlingError('usage', 'Both model and models are set. Keep one.');
  const entries = (models ?? (model === undefined ? undefined : [model]))?.map((text) => parseModelEntry(text));
  const seen = new Set<string>();
  for (const { name, spec } of entries ?? []) {
    if (name !== undefined && !isModelName(name)) {
      throw new HexlingError('usage', `A model cannot be called ${quoted(name)}. Give ${NAME_RULE}.`);
    }
    if (seen.has(name ?? spec)) {
      throw new HexlingError(
        'usage',
        `The model ${quoted(name ?? spec)} is given twice. Give each its own NAME=MODEL.`,
      );
    }
    seen.add(name ?? spec);
  }
  return entries;
}
