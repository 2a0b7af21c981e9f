/** Layers the configuration: flags over HEXLING_* variables over the file over the defaults. */

import { dirname, resolve } from 'node:path';
import { z } from 'zod';
import { HexlingError } from '../../errors.js';
import { knownSpelling, validate } from '../../protocol/fields.js';
import { DEFAULT_PORT } from '../../protocol/mqtt/settings.js';
import { expandHome } from '../../store/state-folder.js';
import { readDocument } from '../../util/document.js';
import { isRecord } from '../../util/values.js';
import { configuredModels, parseModelEntry } from './models.js';
import { type Config, configSchema } from './schema.js';

type Layer = Record<string, unknown>;

export interface ConfigSources {
  readonly file?: string;
  /** Shaped like the file. Undefined values are passed over. */
  readonly flags?: Layer;
  readonly env?: NodeJS.ProcessEnv;
}

/** A section's fields, or undefined if `schema` is a single value. */
function fieldsOf(schema: z.core.$ZodType): z.ZodRawShape | undefined {
  if (schema instanceof z.ZodObject) return schema.shape;
  if (schema instanceof z.ZodPipe) return fieldsOf(schema.out);
  const wraps = schema instanceof z.ZodPrefault || schema instanceof z.ZodOptional || schema instanceof z.ZodDefault;
  return wraps ? fieldsOf(schema.unwrap()) : undefined;
}

function fromVariables(fields: z.ZodRawShape, prefix: string, env: NodeJS.ProcessEnv): Layer | undefined {
  const layer: Layer = {};
  for (const [key, schema] of Object.entries(fields)) {
    const name = `${prefix}_${key.toUpperCase()}`;
    const inner = fieldsOf(schema);
    const value = inner ? fromVariables(inner, name, env) : env[name];
    if (!value) continue;
    if (!inner) validate(schema as z.ZodType, value, name, 'usage');
    layer[key] = value;
  }
  return Object.keys(layer).length > 0 ? layer : undefined;
}

function isPath(key: string, value: string): boolean {
  return (
    /_(files?|dir)$|^(sysfs_root|mmproj)$/.test(key) || (key === 'model' && /^[.~]|^(?!hf:).*\.gguf$/i.test(value))
  );
}

/** The file's values under their known spelling, with its paths made absolute and its empty values left out. */
function fromFile(fields: z.ZodRawShape, document: Layer, file: string): Layer {
  const anchor = (key: string, value: unknown): unknown => {
    if (Array.isArray(value)) return value.map((item) => anchor(key === 'models' ? 'model' : key, item));
    if (key === 'models' && typeof value === 'string') {
      return value.split(',').map((each) => anchor('model', each.trim()));
    }
    if (key === 'model' && typeof value === 'string') {
      const { name, spec } = parseModelEntry(value, dirname(file));
      if (name !== undefined) return `${name}=${isPath(key, spec) ? resolve(dirname(file), expandHome(spec)) : spec}`;
    }
    if (typeof value !== 'string' || !isPath(key, value)) return value;
    return resolve(dirname(file), expandHome(value));
  };
  const entries = new Map<string, unknown>();
  for (const [written, value] of Object.entries(document)) {
    const key = knownSpelling(written, Object.keys(fields));
    const inner = Object.hasOwn(fields, key) ? fieldsOf(fields[key]) : undefined;
    if (entries.has(key)) throw new HexlingError('usage', `${file} has the key "${key}" twice. Keep one.`);
    if (value === '') continue;
    entries.set(key, inner && isRecord(value) ? fromFile(inner, value, file) : anchor(key, value));
  }
  return Object.fromEntries(entries);
}

export function mergeLayers(below: Layer, above: Layer = {}): Layer {
  const merged = { ...below };
  // Either key names the device's models, so it replaces what a weaker source says of them.
  if (above.model ?? above.models) Object.assign(merged, { model: undefined, models: undefined, mmproj: undefined });
  for (const [key, value] of Object.entries(above)) {
    const earlier = merged[key];
    if (value !== undefined)
      merged[key] = isRecord(value) ? mergeLayers(isRecord(earlier) ? earlier : {}, value) : value;
  }
  return merged;
}

export async function loadConfig({ file, flags, env = process.env }: ConfigSources = {}): Promise<Config> {
  const fields = configSchema.out.shape;
  let layer: Layer = {};
  if (file !== undefined) {
    const document = await readDocument(file);
    const tidied = isRecord(document) ? fromFile(fields, document, file) : document;
    validate(configSchema, tidied, file, 'usage');
    layer = tidied as Layer;
  }
  layer = mergeLayers(mergeLayers(layer, fromVariables(fields, 'HEXLING', env)), flags);
  const config = validate(configSchema, layer, 'The options', 'usage');
  configuredModels(config);
  // The embedded broker lets every local user read prompts, so the packaged service must be asked for it.
  if (!env.HEXLING_SERVICE) config.mqtt.embedded_port ??= DEFAULT_PORT;
  return config;
}
