// Safetensors through our converter, families and kernels, against transformers in float32 (see oracle/).
import { join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { CpuBackend } from '../../../agent/backend/cpu/cpu-backend.js';
import { convertModel } from '../../../agent/model/convert/convert.js';
import { readGguf } from '../../../agent/model/gguf/reader.js';
import { loadTokenizer } from '../../../agent/model/tokenizer/tokenizer.js';
import { ReferenceBackend } from '../../reference/reference-backend.js';
import { CHECKPOINTS, type CheckpointName, writeCheckpoint } from '../../support/checkpoints.js';
import { scratchFolder } from '../../support/cli.js';
import { realModel } from '../../support/real-model.js';
import { cases, worstError } from './expected.js';

const real = await realModel('BF16');

async function converted(name: CheckpointName): Promise<string> {
  const folder = writeCheckpoint(scratchFolder(), name);
  await convertModel(folder, join(folder, 'model.gguf'), 'F32');
  return join(folder, 'model.gguf');
}

describe.each([
  ['the scalar reference', () => new ReferenceBackend()],
  ['the CPU back end', () => new CpuBackend()],
])('on %s', (_, backend) => {
  // All that differs is the 16-bit KV cache.
  it.each(Object.keys(CHECKPOINTS) as CheckpointName[])('%s agrees with transformers', async (name) => {
    expect(await worstError(backend(), await converted(name), cases[name])).toBeLessThan(0.005);
  });
});

it.each([
  ['llama', 'llama-linear'],
  ['phi3-short', 'phi3-long'],
] as const)('tells %s from %s, which has the same blocks', async (name, other) => {
  expect(await worstError(new ReferenceBackend(), await converted(name), cases[other])).toBeGreaterThan(0.1);
});

describe.skipIf(!real)('the default model, unquantized', () => {
  it('cuts text into the same tokens', async () => {
    expect(loadTokenizer((await readGguf(real as string)).metadata).encode(cases.real.text)).toEqual(cases.real.tokens);
  });

  it('has its top five log-probabilities within 0.02 at every position', async ({ annotate }) => {
    const error = await worstError(new CpuBackend(), real as string, cases.real);
    await annotate(`largest difference ${error}`);
    expect(error).toBeLessThan(0.02);
  });
});
