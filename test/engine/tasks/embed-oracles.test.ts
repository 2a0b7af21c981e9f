// Embeddings against sentence-transformers, whose results are stored, and against llama.cpp on the files that we write.
import { readFileSync } from 'node:fs';
import { describe, expect, it } from 'vitest';
import { readGgufMetadata } from '../../../agent/model/gguf/reader.js';
import { loadTokenizer } from '../../../agent/model/tokenizer/tokenizer.js';
import { hasPocl, POCL } from '../../plugins/opencl/devices.js';
import { hasLavapipe, LAVAPIPE } from '../../plugins/webgpu/lavapipe.js';
import { scratchFolder } from '../../support/cli.js';
import {
  cosine,
  EMBEDDERS,
  type EmbedderName,
  lengthOf,
  REAL_EMBEDDERS,
  TEXTS,
  tinyEmbedder,
} from '../../support/embedders.js';
import { testEngine } from '../../support/engines.js';
import { askLlamaServer } from '../../support/llama-cpp.js';
import { realModel } from '../../support/real-model.js';
import { llamaTool } from '../../support/requirements.js';
import { REAL_TEXTS, TO_TOKENIZE } from './oracle/texts.js';

const expected: Record<string, { vectors: number[][]; ids: number[][] }> = JSON.parse(
  readFileSync(new URL('expected/vectors.json', import.meta.url), 'utf8'),
).cases;

async function vectorsOf(path: string, texts: readonly string[]) {
  return (await (await testEngine(path, { context: undefined })).embed({ texts })).vectors;
}

async function idsOf(path: string): Promise<number[][]> {
  const tokenizer = loadTokenizer(await readGgufMetadata(path));
  return TO_TOKENIZE.map((text) => tokenizer.withEnds(tokenizer.encode(text)));
}

function expectAlike(ours: readonly Float32Array[], theirs: readonly number[][], leastCosine: number): void {
  expect(ours).toHaveLength(theirs.length);
  for (const [index, vector] of ours.entries()) {
    expect(cosine(vector, theirs[index]), `text ${index}`).toBeGreaterThan(leastCosine);
    expect(lengthOf(vector) / lengthOf(theirs[index])).toBeCloseTo(1, 3);
  }
}

describe('sentence-transformers', () => {
  it.each(Object.keys(EMBEDDERS) as EmbedderName[])('gives the tokens and vectors of a generated %s', async (name) => {
    const path = await tinyEmbedder(scratchFolder(), name);
    expect(await idsOf(path)).toEqual(expected[name].ids);
    expectAlike(await vectorsOf(path, TEXTS), expected[name].vectors, 0.999999);
  });

  it.for([
    ['bert-mean', 'opencl'],
    ['qwen3-last', 'opencl'],
    ['bert-mean', 'webgpu'],
  ] as const)('gives those of a generated %s on %s', async ([name, placement], { skip }) => {
    if (!{ opencl: hasPocl, webgpu: hasLavapipe }[placement]) skip();
    const plugins = { env: placement === 'opencl' ? POCL : LAVAPIPE };
    const options = { context: undefined, placement, activations: 'f32', plugins } as const;
    const engine = await testEngine(await tinyEmbedder(scratchFolder(), name), options);
    expectAlike((await engine.embed({ texts: TEXTS })).vectors, expected[name].vectors, 0.99999);
    expect(engine.status().placement).not.toContain('cpu');
  });

  describe.each(REAL_EMBEDDERS)('with %s', (name) => {
    it.for([
      ['F32', 0.9999],
      ['Q8_0', 0.999],
    ] as const)('in %s has a cosine of %f', async ([type, leastCosine], { skip }) => {
      const path = (await realModel(type, name)) ?? skip();
      expect(await idsOf(path)).toEqual(expected[name].ids);
      expectAlike(await vectorsOf(path, REAL_TEXTS), expected[name].vectors, leastCosine);
    });
  });
});

const llamaServer = llamaTool('llama-server') ?? '';

describe.skipIf(!llamaServer)('llama.cpp', () => {
  it.each(['bert-mean', 'qwen3-last'] as const)('reads our file of %s, and agrees', async (name) => {
    const path = await tinyEmbedder(scratchFolder(), name);
    const { data } = await askLlamaServer(llamaServer, ['-m', path, '--embeddings'], '/v1/embeddings', {
      input: TEXTS,
    });
    expectAlike(
      await vectorsOf(path, TEXTS),
      data.map(({ embedding }) => embedding),
      0.9999,
    );
  });
});
