// That a record says what really ran. test/cli/bench.test.ts has the command and the conditions.
import { createHash } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { ggufValue } from '../../../agent/model/gguf/metadata.js';
import { writeGguf } from '../../../agent/model/gguf/writer.js';
import { openModel } from '../../../agent/model/model.js';
import { type BenchOptions, bench } from '../../../agent/tools/bench/bench.js';
import { compareRecords, parseRecord } from '../../../agent/tools/bench/compare.js';
import { provenanceOf } from '../../../agent/tools/bench/provenance.js';
import { backendRecords } from '../../../agent/tools/bench/record.js';
import { scratchFiles } from '../../model/gguf/scratch.js';
import { scratchFolder } from '../../support/cli.js';
import { faultyPlugin } from '../../support/faulty-plugin.js';
import { generateModel, modelContents } from '../../support/generated-model.js';

const SPEC = { family: 'llama', type: 'Q4_0', blocks: 1 } as const;
const modelPath = await generateModel(SPEC);
const WORK = { prefill: 9, decode: 3, depth: 0, repeat: 1, chunk: 8, threads: 1 };

const run = (options: Partial<BenchOptions>) => bench({ modelPath, sysfsRoot: scratchFolder(), ...WORK, ...options });
const compare = (first: object, second: object) => compareRecords(parseRecord(first, 'a'), parseRecord(second, 'b'));

test('each phase runs on its own placement, a first token and a last chunk of one row included', async () => {
  const options = { placement: 'cpu', prefillPlacement: 'faulty', plugins: faultyPlugin() };
  const { backends, placement_changes } = await run({ ...options, decode: 0 });
  expect([backends.faulty.calls, backends.cpu.calls, placement_changes]).toEqual([2, 0, 0]);
  const decoded = (await run({ ...options, prefill: 0 })).backends;
  expect([decoded.faulty.calls, decoded.cpu.calls]).toEqual([0, 3]);
});

test('a fault between two runs is in the record, and in a comparison', async () => {
  // The warm-up makes four calls, and each run five.
  const record = await run({ placement: 'faulty', repeat: 2, plugins: faultyPlugin({ fault: 'crash', at: 10 }) });
  expect(record).toMatchObject({ placement: 'cpu:embed,cpu:0,cpu:head', boundaries: 0, placement_changes: 1 });
  expect(compare(record, record).warnings).toContainEqual(expect.stringContaining('layers moved'));
});

test('a back end that has restarted has done no negative work', () => {
  const reading = (runs: number) => [
    { name: 'htp', device: '', emulated: false, busyMs: 10 * runs, counters: { runs, ops: 5 * runs } },
  ];
  expect(backendRecords(reading(4), reading(6)).htp).toMatchObject({ calls: 2, ops: 10, busy_ms: 20 });
  expect(backendRecords(reading(4), reading(1)).htp).toMatchObject({ calls: 1, ops: 5, busy_ms: 10 });
});

test('runs that are cold by different thresholds are unlike, and warm ones get a warning', () => {
  const cold = { format: 1, prefill_tps: 1, decode_tps: 1, peak_rss_mb: 1, condition: 'cold', cool_celsius: 45 };
  expect(compare(cold, { ...cold, cool_celsius: 90 })).toMatchObject({
    differences: [{ key: 'cool_celsius' }],
    warnings: [],
  });
  const warm = { ...cold, condition: 'warm' };
  expect(compare(warm, warm)).toMatchObject({ differences: [], warnings: [expect.stringContaining('throttled')] });
});

test('every part of a split model is hashed, also one without a matrix', async () => {
  const { metadata, tensors } = modelContents(SPEC);
  const file = scratchFiles();
  const paths = [1, 2].map((part) => file(`m-0000${part}-of-00002.gguf`));
  for (const [index, path] of paths.entries()) {
    const own = new Map(metadata).set('split.no', ggufValue.u32(index)).set('split.count', ggufValue.u32(2));
    await writeGguf(path, { metadata: own, tensors: tensors.filter(({ shape }) => shape.length === 2 - index) });
  }
  const { model_sha256 } = await provenanceOf(await openModel(paths[0]), []);
  expect(model_sha256).toEqual(paths.map((path) => createHash('sha256').update(readFileSync(path)).digest('hex')));
});
