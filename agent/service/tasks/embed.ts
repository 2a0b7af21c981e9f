/** Answers a request for embeddings. */
import { readFile } from 'node:fs/promises';
import { setImmediate as nextTurn } from 'node:timers/promises';
import type { EmbeddingsMessage } from '../../protocol/messages.js';
import type { EmbedMessage } from '../../protocol/tasks.js';
import { encodeVector, type Vector } from '../../protocol/vectors.js';
import { type Run, runOn } from './run.js';

/** Writing numbers is slow enough to hold up a chat's stream. */
const VECTORS_AT_ONCE = 32;

async function readTexts({ mediumOf }: Run, sha256: string): Promise<EmbedMessage['input']> {
  const medium = mediumOf(sha256);
  return JSON.parse(new TextDecoder().decode(medium instanceof Uint8Array ? medium : await readFile(medium.path)));
}

export async function answerEmbed(
  prompt: EmbedMessage,
  medium: string | undefined,
  run: Run,
): Promise<EmbeddingsMessage> {
  const texts = [medium ? await readTexts(run, medium) : prompt.input].flat();
  const onProgress = (count: number): void => run.listeners.onProgress?.(count, texts.length);
  const { result, done } = await runOn({ task: 'embed', name: prompt.model }, run, (engine, job) =>
    engine.embed({ ...job, texts, dimensions: prompt.dimensions, onProgress }),
  );
  const embeddings: Vector[] = [];
  for (const vector of result?.vectors ?? []) {
    if (embeddings.push(encodeVector(vector, prompt.encoding_format)) % VECTORS_AT_ONCE === 0) await nextTurn();
  }
  const tokens = result?.promptTokens ?? 0;
  return { ...done, task: 'embed', embeddings, usage: { prompt_tokens: tokens, total_tokens: tokens } };
}
