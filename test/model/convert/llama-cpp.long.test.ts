// llama.cpp loads what the converter writes, and computes from it what we do.
import { join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { convertModel } from '../../../agent/model/convert/convert.js';
import { openModel } from '../../../agent/model/model.js';
import { WEIGHT_TYPE_NAMES } from '../../../agent/model/weight-types.js';
import { ReferenceBackend } from '../../reference/reference-backend.js';
import { modelAgreement, modelLogits } from '../../support/agreement.js';
import { CHECKPOINTS, type CheckpointName, writeCheckpoint } from '../../support/checkpoints.js';
import { scratchFolder } from '../../support/cli.js';
import { generateModel, WIDE } from '../../support/generated-model.js';
import { llamaLogprobs, scoredRows } from '../../support/llama-cpp.js';
import { llamaTool } from '../../support/requirements.js';

const tool = llamaTool('llama-perplexity');
const CONTEXT = 80;

async function divergence(path: string): Promise<number> {
  const theirs = await llamaLogprobs(tool as string, path, CONTEXT);
  const model = await openModel(path, { context: CONTEXT });
  const ours = scoredRows(await modelLogits(new ReferenceBackend(), model, theirs.tokens), theirs);
  return modelAgreement(ours, theirs.logprobs, model.vocabSize).klDivergence;
}

describe.skipIf(!tool)('llama.cpp', () => {
  // This build of llama.cpp reads neither yarn_truncate nor, in qwen3, the betas.
  const names = (Object.keys(CHECKPOINTS) as CheckpointName[]).filter((name) => name !== 'qwen3-yarn-untruncated');

  it.each(names)('runs a converted %s', async (name) => {
    const folder = writeCheckpoint(scratchFolder(), name);
    await convertModel(folder, join(folder, 'out.gguf'), 'F32');
    expect(await divergence(join(folder, 'out.gguf'))).toBeLessThan(1e-4);
  });

  it.each(WEIGHT_TYPE_NAMES)('runs our %s', async (type) => {
    const out = join(scratchFolder(), 'out.gguf');
    const { types } = await convertModel(await generateModel({ ...WIDE, family: 'llama', blocks: 1 }), out, type);
    expect(types.get('blk.0.ffn_down.weight')).toBe(type);
    expect(await divergence(out)).toBeLessThan(0.01);
  });
});
