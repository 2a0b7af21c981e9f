import { expect, it } from 'vitest';
import { hashFile } from '../../agent/model/hub/digest.js';
import { bytesPerStep, stateBytes } from '../../agent/model/layer.js';
import { openModel } from '../../agent/model/model.js';
import { compareRecords, parseRecord } from '../../agent/tools/bench/compare.js';
import { runCli, runCliJson } from '../support/cli.js';
import { predictableModel } from '../support/predictable-model.js';

const path = await predictableModel({ family: 'qwen35', type: 'Q8_0', mtp: true });
const MODEL = ['--model', path, '--threads', '1', '--placement', 'cpu'];
const MTP = ['--speculation', 'MTP', '--draft-tokens', '3'];

it('generate counts drafted, accepted and committed tokens', async () => {
  const flags = ['--prompt-tokens', '70', '--temperature', '0', '--max-tokens', '13'];
  const { speculation } = await runCliJson(['generate', ...MODEL, ...MTP, ...flags]);
  expect(speculation).toEqual({ drafted: 9, judged: 9, accepted: 9, committed: 13 });
});

it('bench matches runs with speculation off and on', async () => {
  const flags = ['--decode', '13', '--repeat', '2', '--cool-wait-seconds', '0'];
  const record = await runCliJson(['bench', ...MODEL, ...MTP, ...flags]);
  const { speculation, decode_tps } = record;
  expect(speculation).toMatchObject({ mode: 'mtp', accepted: 18, committed: 26, acceptance: 1, same_tokens: true });
  expect(speculation.runs).toMatchObject(Array(2).fill({ off: { drafted: 0, committed: 13 }, on: { drafted: 9 } }));
  expect(decode_tps).toBe(speculation.committed_tps);

  // Three passes commit the 12 tokens after the first, and each has three drafts. State adds a little.
  const { layers, mtp } = await openModel(path);
  const bytesOf = (read) => read.reduce((sum, layer) => sum + bytesPerStep(layer) + stateBytes(layer, 0), 0);
  const least = (bytesOf(layers) + 3 * bytesOf([mtp.block, mtp.head])) / 4;
  expect([record.bytes_per_token > least, record.bytes_per_token < 1.2 * least]).toEqual([true, true]);
  expect(record).toMatchObject({ boundaries: 0, threads: 1, prefill_placement: record.placement });
  expect(record.bandwidth_mb_per_second).toBeCloseTo((record.bytes_per_token * decode_tps) / 1e6);

  expect(record.model_sha256).toEqual([await hashFile(path, 'sha256')]);
  const longer = { ...record, request: { ...record.request, draft_tokens: 5 } };
  const { differences, figures } = compareRecords(parseRecord(record, 'one'), parseRecord(longer, 'other'));
  expect(differences).toEqual([{ key: 'request.draft_tokens', first: '3', second: '5' }]);
  expect(figures.map(({ key }) => key)).toEqual([
    'prefill_tps',
    'decode_tps',
    'bandwidth_mb_per_second',
    'peak_rss_mb',
  ]);
});

it('bench records no draft length under auto, which chooses its own', async () => {
  const flags = ['--draft-tokens', '3', '--decode', '3', '--repeat', '1', '--cool-wait-seconds', '0'];
  const record = await runCliJson(['bench', ...MODEL, ...flags]);
  expect(record).toMatchObject({ speculation: { mode: 'auto' }, request: { draft_tokens: null } });
});

it('bench refuses options that a matched run would ignore', async () => {
  const { stderr } = await runCli(['bench', ...MODEL, '--parallel', '2', '--depth', '9']);
  expect(stderr).toMatch(/leave out --depth/);
});
