import { describe, expect, it } from 'vitest';
import { openModel } from '../../../agent/model/model.js';
import { resolveModel } from '../../../agent/model/resolve.js';
import type { CheckpointChanges } from '../../support/checkpoints.js';
import { scratchFolder } from '../../support/cli.js';
import { embedderFiles, tinyEmbedder } from '../../support/embedders.js';
import { startHub } from '../../support/mock-hub.js';

const converted = async (changes: CheckpointChanges) =>
  openModel(await tinyEmbedder(scratchFolder(), 'bert-mean', 'Q4_0', changes));
const pooledBy = (config: Record<string, unknown>) => ({ files: { '1_Pooling/config.json': config } });

describe('an embedding model', () => {
  it('is pulled with its pooling, which lies in a folder of its own', async () => {
    const { env } = await startHub(embedderFiles('bert-cased-first'));
    const model = await openModel(await resolveModel('hf:o/r', { folder: scratchFolder(), env }));
    expect(model).toMatchObject({ task: 'embed', pooling: { rows: 'first', normalizes: false }, warnings: [] });
  });

  it('has its pooling read from the newer files too, and keeps its small tables in F32', async () => {
    const { pooling, gguf } = await converted(pooledBy({ pooling_mode: 'cls' }));
    expect(pooling).toEqual({ rows: 'first', normalizes: true });
    const names = ['position_embd', 'token_types', 'blk.0.ffn_up'];
    expect(names.map((name) => gguf.tensors.get(`${name}.weight`)?.type)).toEqual(['F32', 'F32', 'Q4_0']);
  });

  it('takes the mean, and says so, where nothing names its pooling', async () => {
    const { pooling, warnings } = await converted({ files: { 'modules.json': null, '1_Pooling/config.json': null } });
    expect(pooling?.rows).toBe('mean');
    expect(warnings).toEqual([expect.stringContaining('names no pooling')]);
  });

  it.each<[string, CheckpointChanges]>([
    ['pooling by "max_tokens"', pooledBy({ pooling_mode_max_tokens: true })],
    ['pooling by "cls and mean"', pooledBy({ pooling_mode: ['cls', 'mean'] })],
    ['modules.json names it', { files: { '1_Pooling/config.json': null } }],
    ['Dense', { files: { 'modules.json': ['Transformer', 'Pooling', 'Dense'].map((type) => ({ type })) } }],
    ['hidden_act', { config: { hidden_act: 'relu' } }],
    ['position_embedding_type', { config: { position_embedding_type: 'alibi' } }],
    ['choose an embedding model', { config: { architectures: ['BertForSequenceClassification'] } }],
    ['Unigram', { files: { 'tokenizer.json': { model: { type: 'Unigram' } } } }],
    ['has no tokenizer.json or vocab.txt', { files: { 'vocab.txt': null } }],
  ])('is refused with "%s"', async (message, changes) => {
    await expect(converted(changes)).rejects.toThrow(message);
  });
});
