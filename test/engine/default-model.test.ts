import { afterAll, describe, expect, it } from 'vitest';
import { openEngine } from '../../agent/engine/engine.js';
import { PromptEncoder } from '../../agent/engine/prompt-encoder.js';
import { openModel } from '../../agent/model/model.js';
import { realModel } from '../support/real-model.js';

const modelPath = await realModel();
const engine = modelPath && (await openEngine({ modelPath, context: 256, threads: 1 }));
afterAll(() => engine?.close());

describe.skipIf(!engine)('the default model', () => {
  it.each([{ temperature: 0 }, { seed: 1 }])('answers a question and ends its turn, with %j', async (sampling) => {
    const messages = [{ role: 'user', content: 'What is the capital of France?' }];
    const answer = await engine.generate({ prompt: { messages }, maxTokens: 200, ...sampling });
    expect(answer).toMatchObject({ text: expect.stringContaining('Paris'), finishReason: 'stop' });
  });

  it('reads a character that its vocabulary lacks as a visible sign, and not as nothing', async () => {
    const prompts = new PromptEncoder(await openModel(modelPath as string));
    const ids = prompts.encode({ text: '12\x1d34\t\u{40000}\n' });
    expect(prompts.requireTokenizer().decode(ids)).toBe('12␝34\t\ufffd\n');
  });

  it("continues the assistant's last message", async () => {
    const messages = [
      { role: 'user', content: 'Count to nine.' },
      { role: 'assistant', content: '1, 2, 3, 4,' },
    ];
    expect((await engine.generate({ prompt: { messages }, temperature: 0, stop: [', 8'] })).text).toBe(' 5, 6, 7');
  });

  it('continues raw text up to a stop string', async () => {
    const answer = await engine.generate({ prompt: { text: '1, 2, 3, 4,' }, temperature: 0, stop: [', 8'] });
    expect(answer).toMatchObject({ text: ' 5, 6, 7', finishReason: 'stop' });
  });
});
