// What schemas cost the event loop: `npx tsx test/bench/structured-output.ts [NAME]`. No model runs.
import { cpus } from 'node:os';
import { monitorEventLoopDelay } from 'node:perf_hooks';
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import { planReply } from '../../agent/engine/chat/reply.js';
import { GENERATOR_SCHEMAS } from '../support/generator-schemas.js';
import { encoderFor, TEMPLATES } from '../support/reciting-engine.js';
import { objectOf } from '../support/schemas.js';
import { packagedMetadata } from '../support/vocabularies.js';

// Qwen3's tokens, and then the same with one more letter, up to the size of Gemma's vocabulary.
const prompts = encoderFor(TEMPLATES.qwen35, packagedMetadata('qwen2'));
const qwen = prompts.requireTokenizer();
const size = 262_144;
const grown = Object.create(qwen, { size: { value: size } });
grown.bytesOf = (id) => (id < qwen.size ? qwen.bytesOf(id) : Buffer.from([...qwen.bytesOf(id - qwen.size), 0x73]));
prompts.requireTokenizer = () => grown;

const times = <T>(count: number, make: (n: number) => T) => Array.from({ length: count }, (_, n) => make(n));
const sentence = 'The fan in the second cabinet has stopped and the board behind it is getting warm';
const report = { summary: sentence, severity: 'high', celsius: 71.5 };
const reportSchema = (summary: object) =>
  objectOf({ summary, severity: { enum: ['low', 'high'] }, celsius: { type: 'number', minimum: -40, maximum: 125 } });
const fields = (count: number) => ({
  type: 'object',
  properties: Object.fromEntries(
    times(count, (n) => [`field_${n}`, n % 2 ? { type: 'integer', maximum: n } : { type: 'string', description: 'A' }]),
  ),
});
const doubling = times(60, (n) => ({ allOf: times(2, () => ({ $ref: `#/$defs/${n + 1}` })) }));
const tree = {
  anyOf: [{ type: 'null' }, ...times(8, (n) => ({ properties: { next: { $ref: '#' }, n: { const: n } } }))],
};
const flat = GENERATOR_SCHEMAS.filter(({ schema }) => !JSON.stringify(schema).includes('$ref'));
const answer = (schema: object, value: unknown) => ({ schema, text: JSON.stringify(value) });
const call = '<tool_call>\n<function=tool_77>\n<parameter=field_8>\nOn\n</parameter>\n</function>\n</tool_call>';

const CASES = {
  'first use, which sorts the vocabulary': answer({ type: 'null' }, null),
  'three fields': answer(reportSchema({ type: 'string' }), report),
  'with maxLength 200': answer(reportSchema({ type: 'string', maxLength: 200 }), report),
  'with a pattern and maxLength': answer(reportSchema({ pattern: '^[A-Z].*$', maxLength: 200 }), report),
  'a URL of at most 2083 characters': answer({ format: 'uri', maxLength: 2083 }, 'https://example.org/fans?id=7'),
  'Unicode letters': answer({ pattern: '^[\\p{L} ]{1,100}$' }, sentence),
  [`${flat.length} types of pydantic and zod in one object`]: answer(
    objectOf(Object.fromEntries(flat.map(({ name, schema }) => [name, schema.properties.value]))),
    Object.fromEntries(flat.map(({ name, text }) => [name, JSON.parse(text).value])),
  ),
  '1,000 optional fields': answer(fields(1000), { field_251: 99, field_8: 'a', other: 1 }),
  'an enum of 3,000 names': answer({ enum: times(3000, (n) => `light.room_${n}`) }, 'light.room_2718'),
  '128 tools of 20 arguments': {
    tools: times(128, (n) => ({ name: `tool_${n}`, parameters: fields(20) })),
    text: call,
  },
  '8 recursive alternatives, 30 deep': answer(
    tree,
    times(30, () => 0).reduce((next) => ({ next, n: 7 }), null),
  ),
  'references that double 60 times': answer({ $defs: [...doubling, {}], $ref: '#/$defs/0' }, null),
  '50,000 fields': answer(fields(50_000), {}),
  'a pattern whose states explode': answer({ pattern: '^(((.?){900}){900}){900}.{900}$' }, sentence),
  'a pattern that backtracks': answer({ pattern: '^(a+)+\\1\\bb' }, `${'a'.repeat(60)}b`),
};

const logits = new Float32Array(size);
const prompt = { messages: [{ role: 'user', content: 'Go' }] };
const rows = {};
for (const [index, [name, { text, ...options }]] of Object.entries(CASES).entries()) {
  if (index > 0 && !name.includes(process.argv[2] ?? '')) continue;
  const tokens = [...qwen.encode(text), qwen.special.eos];
  const stalls = monitorEventLoopDelay({ resolution: 1 });
  stalls.enable();
  await sleep(20);
  const start = performance.now();
  let [outcome, plannedMs] = ['followed', 0];
  try {
    const { request, tags, finish } = await planReply({ prompt, thinking: false, ...options }, prompts);
    plannedMs = performance.now() - start;
    for (const token of tokens) {
      // As between two steps of the scheduler.
      await nextTurn();
      await request.constraint.ready();
      logits.fill(0)[token] = 1;
      request.constraint.mask(logits);
      if (logits[token] < 0) throw new Error(`forbidden: ${qwen.spellingOf(token)}`);
      request.constraint.accept(token);
      request.onText(tags.get(token) ?? Buffer.from(qwen.bytesOf(token)).toString());
    }
    await finish({ finishReason: 'stop' });
  } catch (error) {
    outcome = error.message.slice(0, 25);
  }
  const ms = performance.now() - start;
  await sleep(20);
  stalls.disable();
  const [planned, inAll, stall] = [plannedMs, ms, stalls.max / 1e6].map(Math.round);
  rows[name] = {
    outcome,
    tokens: tokens.length,
    'compiled, ms': planned,
    'in all, ms': inAll,
    'longest stall, ms': stall,
  };
}
console.log(cpus()[0].model);
console.table(rows);
