// A small BERT on the emulator. encoders.long.test.ts has real models.
import { describe, expect, test } from 'vitest';
import { scratchFolder } from '../../../support/cli.js';
import { cosine, TEXTS, tinyEmbedder } from '../../../support/embedders.js';
import { testEngine } from '../../../support/engines.js';
import { canEmulate, emulating } from './emulator.js';

describe.skipIf(!canEmulate)('an encoder on the emulated qnn', () => {
  test("on v68, gives the CPU's vectors for texts that share a pass, at one execution a layer", async () => {
    const path = await tinyEmbedder(scratchFolder());
    const qnn = await testEngine(path, { context: 128, placement: 'qnn:1-2', plugins: emulating(68) });
    const [actual, expected] = [
      await qnn.embed({ texts: TEXTS }),
      await (await testEngine(path, { context: 128 })).embed({ texts: TEXTS }),
    ];
    for (const at of TEXTS.keys()) expect(cosine(actual.vectors[at], expected.vectors[at])).toBeGreaterThan(0.9995);
    const counters = () => qnn.status().backends.find(({ name }) => name === 'qnn').counters;
    const { executions, compiles } = counters();
    await qnn.embed({ texts: TEXTS.slice(0, 2) });
    expect(counters()).toMatchObject({ executions: executions + 2, compiles, redone: 0 });
  });
});
