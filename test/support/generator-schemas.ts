// The schemas that pydantic and zod make of varied types, each with a valid answer. zod runs here; pydantic's are
// written by test/engine/grammar/oracle/pydantic_types.py.
import { readFileSync } from 'node:fs';
import { z } from 'zod';
import { packagePath } from '../../agent/util/package-path.js';

export interface GeneratedSchema {
  readonly name: string;
  readonly schema: Record<string, unknown>;
  readonly text: string;
}

const zone = z.object({
  name: z.string(),
  get zones() {
    return z.array(zone).optional();
  },
});
const [fan, lamp] = [z.object({ kind: z.literal('fan'), rpm: z.int() }), z.object({ kind: z.literal('lamp') })];

const ZOD: Record<string, [z.ZodType, unknown]> = {
  int: [z.int(), Number.MAX_SAFE_INTEGER],
  uint32: [z.uint32(), 4_294_967_295],
  float32: [z.float32(), -1.5e-12],
  float64: [z.float64(), 1.25e300],
  positive: [z.number().positive(), 0.001],
  multipleOf: [z.number().multipleOf(0.5).min(16).max(30), 21.5],
  length: [z.string().length(2), 'DE'],
  startsWith: [z.string().startsWith('fan.'), 'fan.left'],
  endsWith: [z.string().endsWith('.log').max(20), 'a.log'],
  'three affixes': [z.string().startsWith('a').includes('-').endsWith('z'), 'a-z'],
  lowercase: [z.string().lowercase(), 'quiet'],
  lookaheads: [z.string().regex(/^(?=.*\d)(?=.*[A-Z]).{8,20}$/u), 'Password1'],
  templateLiteral: [z.templateLiteral([z.number(), z.enum(['px', 'em'])]), '1.5em'],
  email: [z.email(), "o'neil@example.co.uk"],
  url: [z.url(), 'https://example.org/?q=a+b'],
  hostname: [z.hostname(), 'board-7.local'],
  uuid: [z.uuid(), '6f1c2b3a-9d4e-4f50-8a6b-7c8d9e0f1a2b'],
  ulid: [z.ulid(), '01ARZ3NDEKTSV4RRFFQ69G5FAV'],
  nanoid: [z.nanoid(), 'V1StGXR8_Z5jdHi6B-myT'],
  e164: [z.e164(), '+4915112345678'],
  emoji: [z.emoji(), '🔥'],
  base64: [z.base64(), 'aGk='],
  ipv4: [z.ipv4(), '10.0.0.1'],
  ipv6: [z.ipv6(), '2001:db8::8a2e:370:7334'],
  cidrv4: [z.cidrv4(), '10.0.0.0/24'],
  mac: [z.mac(), '00:1A:2B:3C:4D:5E'],
  date: [z.iso.date(), '2028-02-29'],
  time: [z.iso.time(), '08:30'],
  datetime: [z.iso.datetime(), '2026-03-01T12:00:00.250Z'],
  'local datetime': [z.iso.datetime({ local: true }), '2026-03-01T12:00:00'],
  duration: [z.iso.duration(), 'P1DT2H'],
  enum: [z.enum(['on', 'off']).nullable(), null],
  'discriminated union': [z.discriminatedUnion('kind', [fan, lamp]), { rpm: 3, kind: 'fan' }],
  intersection: [z.intersection(z.looseObject({ a: z.int() }), z.looseObject({ b: z.null() })), { b: null, a: 1 }],
  'tuple with rest': [z.tuple([z.string()], z.boolean()), ['a', true, false]],
  record: [z.record(z.string().min(2), z.number()), { ab: 1 }],
  'record by enum': [z.record(z.enum(['x', 'y']), z.int()), { y: 1, x: 2 }],
  partialRecord: [z.partialRecord(z.enum(['x', 'y']), z.int()), { y: 1 }],
  catchall: [z.object({ name: z.string() }).catchall(z.int()), { level: 3, name: 'a' }],
  recursive: [zone, { zones: [{ name: 'b' }], name: 'a' }],
  json: [z.json(), { a: [1, null, 'b'] }],
  'default and meta': [z.boolean().default(true).meta({ title: 'On', unit: 'none' }), false],
};

const pydantic: GeneratedSchema[] = JSON.parse(
  readFileSync(packagePath('test/engine/grammar/expected/pydantic.json'), 'utf8'),
);

export const GENERATOR_SCHEMAS: readonly (GeneratedSchema & { readonly type?: z.ZodType })[] = [
  ...pydantic.map((each) => ({ ...each, name: `pydantic's ${each.name}` })),
  ...Object.entries(ZOD).map(([name, [inner, value]]) => {
    const type = z.object({ value: inner });
    return {
      name: `zod's ${name}`,
      type,
      schema: z.toJSONSchema(type),
      text: JSON.stringify(type.parse({ value }) && { value }),
    };
  }),
];
