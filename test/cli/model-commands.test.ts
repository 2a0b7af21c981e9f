import { statSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it } from 'vitest';
import { writeCheckpoint } from '../support/checkpoints.js';
import { runCli, runCliJson, scratchFolder } from '../support/cli.js';
import { generateModel } from '../support/generated-model.js';

const folder = writeCheckpoint(scratchFolder(), 'llama');
const out = join(folder, 'out.gguf');

it('converts a folder, and inspects the result', async () => {
  const converted = await runCliJson(['convert', folder, '--out', out, '--quant', 'iq4_nl']);
  expect(converted).toMatchObject({ file_bytes: statSync(out).size, types: { IQ4_NL: 14, Q8_0: 1, F32: 5 } });

  // A block has 30,720 weights at 18 bytes per 32. The tied table has 272 rows of 68 bytes.
  const [block, head] = [17_280, 18_496];
  const model = await runCliJson(['inspect', out, '--context', '100']);
  expect(model).toMatchObject({
    family: 'llama',
    head_share: head / (68 + 2 * block + head),
    cache_bytes: 2 * 100 * 2 * 32 * 2,
  });
  expect(model.layers.map((layer) => layer.bytes_per_token)).toEqual([68, block, block, head]);
  expect(model.layers.map((layer) => layer.backends.includes('htp'))).toEqual([true, false, false, true]);
  expect((await runCli(['inspect', out])).stdout).toMatch(
    /^0-1 +IQ4_NL +17.3 kB[\s\S]*htp cannot run every layer: .* is IQ4_NL/m,
  );
});

it.each([
  [['--quant', 'Q3_K'], /Give one of/],
  [['--quant', 'Q4_0', '--budget-mb', '1'], /cannot be used with/],
  [['--budget-mb', '1', '--backend', 'tpu'], /no back end "tpu"/],
  [['--backend', 'htp'], /add --budget-mb/],
])('convert refuses %j in one line', async (flags, message) => {
  const { status, stderr } = await runCli(['convert', folder, '--out', out, ...flags]);
  expect([status, stderr.trimEnd().split('\n')]).toEqual([2, [expect.stringMatching(message)]]);
});

it('lists the catalog', async () => {
  expect((await runCli(['pull', '--list'])).stdout).toMatch(/^smollm2-135m +Q8_0 .* Apache-2.0/m);
});

it('fails a pull of a model whose vocabulary could not be used', async () => {
  const path = await generateModel({ family: 'llama', metadata: { 'tokenizer.ggml.pre': null } });
  expect(await runCli(['pull', path])).toMatchObject({
    status: 1,
    stdout: '',
    stderr: expect.stringContaining('does not name its pre-tokenizer'),
  });
});
