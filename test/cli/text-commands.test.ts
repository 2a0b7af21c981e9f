// generate, tokenize and perplexity, run as a user runs them.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it, vi } from 'vitest';
import { writeGguf } from '../../agent/model/gguf/writer.js';
import { runCli, runCliJson, scratchFolder, startCli } from '../support/cli.js';
import { generateModel } from '../support/generated-model.js';
import { smallMetadata } from '../support/vocabularies.js';

const model = await generateModel({ family: 'llama', trainedContext: 65_536 });
const onModel = ['--model', model, '--threads', '1'];

describe('generate', () => {
  const generate = ['generate', ...onModel, '--temperature', '0'];

  it('prints one JSON value', async () => {
    const result = await runCliJson([...generate, '--prompt-tokens', '1,2,3', '--max-tokens', '4', '--logprobs', '2']);
    expect(result).toMatchObject({
      prompt_tokens: [1, 2, 3],
      finish_reason: 'length',
      placement: expect.stringMatching(/^cpu/),
    });
    expect(result.logprobs.map((step) => step.length)).toEqual([2, 2, 2, 2]);
    expect(result.logprobs.map(([best]) => best.id)).toEqual(result.tokens);
    expect(result.timings.decode_tps).toBeGreaterThan(0);
  });

  it('streams the same text without --json, and stops where told', async () => {
    const args = [...generate, '--system', 'be brief', '--prompt', 'hello', '--max-tokens', '40'];
    const { text } = await runCliJson(args);
    const stop = text.match(/[a-z]{2}/g).at(-1);
    const { stdout, stderr, status } = await runCli([...args, '--stop', 'NEVER', '--stop', stop]);
    expect([status, stdout.trimEnd()]).toEqual([0, text.split(stop)[0].trimEnd()]);
    expect(stderr).toMatch(/generated at .*stop/);
  });

  it('ends cleanly on Ctrl-C', async () => {
    const { child, output, exited } = startCli([...generate, '--prompt=a', '--context=65536', '--max-tokens=65536']);
    await vi.waitUntil(() => output.stdout || child.exitCode !== null, { timeout: 100_000 });
    child.kill('SIGINT');
    expect(await exited).toMatchObject({ status: 130, stderr: expect.stringContaining('cancelled') });
  });

  it.each([
    [[], 2, /no prompt/],
    [['--prompt', 'a', '--prompt-tokens', '1'], 2, /cannot be used with/],
    [['--prompt', 'a', '--top-p', '2'], 2, /from 0 to 1/],
    [['--prompt', 'a', '--stop', ''], 2, /stop must be/],
    [['--prompt', 'a', '--context', '4'], 1, /context of 4/],
  ])('refuses %j in one line', async (args, expected, message) => {
    const { status, stdout, stderr } = await runCli([...generate, ...args]);
    expect([status, stdout, stderr.trim().split('\n')]).toEqual([expected, '', [expect.stringMatching(message)]]);
  });
});

describe('tokenize', () => {
  it('needs only a vocabulary, adds no BOS, and keeps the final newline', async () => {
    const path = join(scratchFolder(), 'vocabulary.gguf');
    await writeGguf(path, { metadata: smallMetadata(['▁a']), tensors: [] });
    const bytes = [...Buffer.from('<s>\n')].map((byte) => 4 + byte);
    expect(await runCliJson(['tokenize', '--model', path], { input: 'a<s>\n' })).toEqual([3, ...bytes]);
  });

  it('refuses bytes that are no UTF-8', async () => {
    const result = await runCli(['tokenize', '--model', model], { input: Buffer.from('café', 'latin1') });
    expect(result).toMatchObject({ status: 1, stderr: expect.stringContaining('not UTF-8') });
  });
});

describe('perplexity', () => {
  const measure = (text: string, ...args: string[]) => {
    const file = join(scratchFolder(), 'text.txt');
    writeFileSync(file, text);
    return runCliJson(['perplexity', ...onModel, '--file', file, '--context', '16', ...args]);
  };

  it('gives the same figure for a file with a byte order mark and CRLF', async () => {
    const text = 'one line\nand another\n'.repeat(4);
    const clean = await measure(text);
    expect(clean).toMatchObject({ perplexity: expect.any(Number), kl_divergence: null, context: 16 });
    const saved = await measure(`\ufeff${text.replaceAll('\n', '\r\n')}`, '--against', model);
    expect(saved).toMatchObject({ perplexity: clean.perplexity, kl_divergence: 0, top1_agreement: 1 });
  });

  it('names a file that it cannot read', async () => {
    const result = await runCli(['perplexity', ...onModel, '--file', 'absent.txt']);
    expect(result).toMatchObject({ status: 1, stderr: expect.stringContaining('cannot read absent.txt') });
  });
});
