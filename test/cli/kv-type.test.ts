import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { compareRecords, parseRecord } from '../../agent/tools/bench/compare.js';
import { packagePath } from '../../agent/util/package-path.js';
import { runCli, runCliJson, scratchFolder } from '../support/cli.js';
import { generateModel } from '../support/generated-model.js';

const model = await generateModel({ family: 'llama', type: 'Q8_0' });
const int8 = ['--model', model, '--placement', 'cpu', '--threads', '1', '--kv-type', 'int8'];

describe('--kv-type', () => {
  it('shrinks the cache and the memory that inspect states', async () => {
    const wide = await runCliJson(['inspect', model]);
    const narrow = await runCliJson(['inspect', model], { env: { HEXLING_KV_TYPE: 'INT8' } });
    expect([wide.kv_type, narrow.kv_type]).toEqual(['f16', 'int8']);
    expect(narrow.cache_bytes / wide.cache_bytes).toBeLessThan(0.6);
    expect(narrow.memory_bytes).toBeLessThan(wide.memory_bytes);
  });

  it('is a key of the configuration, and refuses other types', async () => {
    const file = join(scratchFolder(), 'hexling.yaml');
    writeFileSync(file, 'kv_type: int8');
    const check = (...args) => runCli(['serve', '--check', '--config', file, ...args]);
    expect(JSON.parse((await check()).stdout).kv_type).toBe('int8');
    expect(JSON.parse((await check('--kv-type', 'f16')).stdout).kv_type).toBe('f16');
    expect(await check('--kv-type', 'q4')).toMatchObject({ status: 2, stderr: expect.stringContaining('f16, int8') });
  });

  it("leaves perplexity's reference at 16 bits, so a model can be set against itself", async () => {
    const text = ['--file', packagePath('test/fixtures/prose.txt'), '--context', '64', '--windows', '1'];
    const result = await runCliJson(['perplexity', ...int8, ...text, '--against', model]);
    expect(result.kv_type).toBe('int8');
    expect(result.kl_divergence).toBeGreaterThan(0);
    expect(result.kl_divergence).toBeLessThan(0.01);
  });

  it('is in a benchmark record, and one without it was made with 16 bits', async () => {
    const record = await runCliJson(['bench', ...int8, '--prefill', '4', '--decode', '2', '--repeat', '1']);
    const [older, newer] = [{ ...record, kv_type: undefined }, record].map((each) => parseRecord(each, 'record'));
    expect(compareRecords(older, newer).differences).toEqual([{ key: 'kv_type', first: 'f16', second: 'int8' }]);
  });
});
