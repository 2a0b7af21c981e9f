/** Sets two benchmark records side by side, and finds what else differs between them. */
import { z } from 'zod';
import { HexlingError } from '../../errors.js';
import { RECORD_FORMAT } from './record.js';

const FIGURES = ['prefill_tps', 'decode_tps', 'bandwidth_mb_per_second', 'peak_rss_mb'] as const;

/** What a run was given, or ran under. A difference in any of these can explain one in the figures. */
// biome-ignore format: a list
const SETUP = [
  'device', 'software', 'model_sha256', 'binaries', 'context', 'kv_type', 'threads', 'activations', 'placement',
  'prefill_placement', 'emulated', 'prefill', 'decode', 'depth', 'condition', 'cool_celsius', 'request',
  'speculation.mode', 'speculation.parallel',
] as const;

const figure = z.coerce.number();
const recordSchema = z.looseObject({
  format: z.coerce.number().pipe(z.literal(RECORD_FORMAT)),
  prefill_tps: figure,
  decode_tps: figure,
  // Older matched runs have none.
  bandwidth_mb_per_second: figure.optional(),
  peak_rss_mb: figure,
  condition: z.string(),
  // A record without one is from before there was a choice.
  kv_type: z.string().default('f16'),
});

export type StoredRecord = z.infer<typeof recordSchema>;

export interface Comparison {
  readonly differences: readonly { readonly key: string; readonly first: string; readonly second: string }[];
  readonly figures: readonly { readonly key: string; readonly first: number; readonly second: number }[];
  /** Why a ratio may mislead even between records that are alike. */
  readonly warnings: readonly string[];
}

export function parseRecord(value: unknown, path: string): StoredRecord {
  const { data, error } = recordSchema.safeParse(value);
  if (data) return data;
  const key = error.issues[0].path.join('.') || 'content';
  const remedy = 'write one with hexling bench --out FILE';
  throw new HexlingError(
    'usage',
    `${path} is not a benchmark record of format ${RECORD_FORMAT} (see its ${key}); ${remedy}`,
  );
}

function flatten(value: unknown, key: string, into: Map<string, string>): Map<string, string> {
  if (typeof value !== 'object' || value === null) return into.set(key, String(value));
  for (const [name, inner] of Object.entries(value)) flatten(inner, key ? `${key}.${name}` : name, into);
  return into;
}

function isSetup(key: string): boolean {
  return SETUP.some((name) => key === name || key.startsWith(`${name}.`)) || /^backends\..*\.device$/.test(key);
}

export function compareRecords(first: StoredRecord, second: StoredRecord): Comparison {
  const [one, other] = [first, second].map((record) => flatten(record, '', new Map()));
  const either = (key: string, value: string): boolean => one.get(key) === value || other.get(key) === value;
  const warnings = [
    either('condition', 'contaminated') && 'other programs were busy during a run',
    either('condition', 'warm') && 'a run began above the cool temperature, and may have been throttled',
    [one, other].some((record) => Number(record.get('placement_changes')) > 0) &&
      'layers moved during a benchmark, so its runs are not all of one placement',
    either('emulated', 'true') && 'a back end was emulated, so the speeds say nothing about hardware',
    either('software.dirty', 'true') && 'a build had uncommitted changes',
  ];
  return {
    differences: [...new Set([...one.keys(), ...other.keys()])]
      .filter((key) => isSetup(key) && one.get(key) !== other.get(key))
      .map((key) => ({ key, first: one.get(key) ?? 'none', second: other.get(key) ?? 'none' })),
    figures: FIGURES.flatMap((key) => {
      const [a, b] = [first[key], second[key]];
      return a === undefined || b === undefined ? [] : { key, first: a, second: b };
    }),
    warnings: warnings.filter((warning) => warning !== false),
  };
}
