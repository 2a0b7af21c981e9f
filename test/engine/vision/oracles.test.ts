// Generated vision models against transformers and llama.cpp. real-model.long.test.ts has SmolVLM's own weights.
import { describe, expect, test } from 'vitest';
import type { Completion } from '../../../agent/engine/types.js';
import { projectorPathOf } from '../../../agent/model/vision/projector.js';
import { testEngine } from '../../support/engines.js';
import { askLlamaServer } from '../../support/llama-cpp.js';
import { waves } from '../../support/pictures.js';
import { llamaTool } from '../../support/requirements.js';
import { showing, visionModel } from '../../support/vision-models.js';
import { distanceFromTransformers } from './oracle/compare.js';

test.each([
  ['smolvlm', 'smolvlm', 0.005],
  ['qwen35', 'qwen35', 0.005],
  // Its overview is scaled, and libvips rounds otherwise than Pillow.
  ['tiled', 'smolvlm', 0.05],
] as const)(
  'the case %s agrees with transformers, across chunks and for the text after the images',
  async (name, model, bound) => {
    const engine = await testEngine(await visionModel(model), { context: 512, chunk: 37 });
    const distance = await distanceFromTransformers(engine, name);
    expect(distance).toBeLessThan(bound);
  },
);

const server = llamaTool('llama-server');

describe.skipIf(!server)('llama.cpp', () => {
  test('reads the two files that we write for Qwen3.5, and gives the same next token', async () => {
    const [path, picture] = [await visionModel('qwen35'), waves(384, 224)];
    const engine = await testEngine(path);
    const ask = (shown: Buffer) =>
      engine.generate({ prompt: { messages: [showing(shown, 'What?')] }, maxTokens: 1, logprobs: 272 });
    const ours = await ask(picture);
    const content = [
      { type: 'image_url', image_url: { url: `data:image/png;base64,${picture.toString('base64')}` } },
      { type: 'text', text: 'What?' },
    ];
    const body = {
      messages: [{ role: 'user', content }],
      max_tokens: 1,
      temperature: 0,
      logprobs: true,
      top_logprobs: 5,
      // It refuses an answer that is half a character. The log-probabilities are those before this.
      logit_bias: { 97: 100 },
    };
    const args = ['-m', path, '--mmproj', projectorPathOf(path), '--no-mmproj-offload', '-c', '256', '--jinja'];
    const { choices, usage } = await askLlamaServer(server, args, '/v1/chat/completions', body);
    expect(usage.prompt_tokens).toBe(ours.promptTokens.length);
    const theirs = choices[0].logprobs.content[0].top_logprobs;
    expect(theirs).toHaveLength(5);
    const distanceOf = ({ logprobs: [all] }: Completion): number =>
      Math.max(...theirs.map(({ id, logprob }) => Math.abs(all.find((each) => each.id === id).logprob - logprob)));
    // Looser than with transformers, as llama.cpp's tower only approximates that one's.
    expect(distanceOf(ours)).toBeLessThan(0.15);
    expect(distanceOf(await ask(waves(384, 224, 2)))).toBeGreaterThan(0.15);
  });
});
