// llama.cpp as an oracle, on one thread. Each function takes its tool's path, from `llamaTool`.
import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtemp, readFile, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import { Agent, request } from 'undici';
import { SeededRandom } from './random-weights.js';

const env = { ...process.env, OMP_NUM_THREADS: '1', OPENBLAS_NUM_THREADS: '1', MKL_NUM_THREADS: '1' };

/** The tools print from a thread of their own and may exit before it is done, so the output can lack its end. */
export async function runLlama(tool: string, args: readonly string[]): Promise<string> {
  const { stdout, stderr } = await promisify(execFile)(tool, args, { env, maxBuffer: 2 ** 26 });
  return stdout + stderr;
}

/** The answer of a `llama-server`, started with `args`, to one request. */
export async function askLlamaServer(tool: string, args: readonly string[], path: string, body: object) {
  const folder = await mkdtemp(join(tmpdir(), 'hexling-llama-'));
  const socketPath = join(folder, 'server.sock');
  const plain = ['-t', '1', '--no-warmup', '--flash-attn', 'off', '--device', 'none', '--host', socketPath];
  const server = spawn(tool, [...args, ...plain], { env, stdio: 'ignore' });
  const [exited, dispatcher] = [once(server, 'exit'), new Agent({ connect: { socketPath } })];
  try {
    while (server.exitCode === null && server.signalCode === null) {
      const options = { dispatcher, method: 'POST', body: JSON.stringify(body) } as const;
      const response = await request(`http://localhost${path}`, options).catch(() => undefined);
      const text = await response?.body.text();
      if (response?.statusCode === 200) return JSON.parse(text);
      // 503 means that the model is loading.
      if (response && response.statusCode !== 503) throw new Error(`llama-server answered ${text}`);
      await sleep(50);
    }
    throw new Error(`llama-server ${args.join(' ')} ended before it answered`);
  } finally {
    server.kill('SIGKILL');
    await Promise.all([exited, dispatcher.destroy()]);
    await rm(folder, { recursive: true });
  }
}

/** With `llama-quantize`. */
export async function llamaQuantize(
  tool: string,
  from: string,
  to: string,
  type: string,
  flags: string[] = [],
): Promise<string> {
  await runLlama(tool, [...flags, from, to, type, '1']);
  return to;
}

export interface LlamaLogprobs {
  /** One context of tokens, as llama.cpp cut the text. */
  readonly tokens: number[];
  /** The position of the first row. llama-perplexity scores the second half of a context, without the last token. */
  readonly first: number;
  readonly vocabSize: number;
  /** [row][token], in steps of at most 0.00025, and no lower than 16 under a row's best. */
  readonly logprobs: Float32Array;
}

/** Nonsense words that a generated model's tokenizer cuts into at least `tokens` tokens. */
export function randomText(tokens: number): string {
  const random = new SeededRandom('text');
  return Array.from({ length: 2 * tokens }, () => String.fromCharCode(32 + random.index(95))).join('');
}

/** With `llama-perplexity`, over the first `context` tokens of a text that has twice as many. 258 give 128 rows. */
export async function llamaLogprobs(
  tool: string,
  model: string,
  context = 258,
  text = randomText(2 * context),
): Promise<LlamaLogprobs> {
  const folder = await mkdtemp(join(tmpdir(), 'hexling-llama-'));
  try {
    const [textFile, saved] = [join(folder, 'text'), join(folder, 'logprobs')];
    await writeFile(textFile, text);
    const sizes = ['-c', `${context}`, '-b', `${context}`, '--chunks', '1', '-t', '1'];
    const plain = ['--no-warmup', '--no-escape', '--fit', 'off', '--flash-attn', 'off', '--device', 'none'];
    await runLlama(tool, ['-m', model, '-f', textFile, '--kl-divergence-base', saved, ...sizes, ...plain]);
    return parseLogprobs(await readFile(saved));
  } finally {
    await rm(folder, { recursive: true });
  }
}

/** `_logits_`, the context, vocabulary and chunk counts, the tokens; then per row a step, a floor and 16-bit codes. */
function parseLogprobs(file: Buffer): LlamaLogprobs {
  const [context, vocabSize] = [file.readInt32LE(8), file.readInt32LE(12)];
  const tokens = Array.from({ length: context }, (_, i) => file.readInt32LE(20 + 4 * i));
  const first = context >> 1;
  const logprobs = new Float32Array((context - 1 - first) * vocabSize);
  const rowBytes = 8 + 4 * Math.ceil(vocabSize / 2);
  for (let next = 0, at = 20 + 4 * context; next < logprobs.length; at += rowBytes) {
    const [step, floor] = [file.readFloatLE(at), file.readFloatLE(at + 4)];
    for (let id = 0; id < vocabSize; id++) logprobs[next++] = floor + step * file.readUInt16LE(at + 8 + 2 * id);
  }
  return { tokens, first, vocabSize, logprobs };
}

/** Of our logits for all of `tokens`, the rows that llama.cpp scored. */
export function scoredRows(logits: Float32Array, { first, vocabSize, logprobs }: LlamaLogprobs): Float32Array {
  return logits.subarray(first * vocabSize, first * vocabSize + logprobs.length);
}
