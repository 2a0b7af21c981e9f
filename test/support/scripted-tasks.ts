// Engines for embeddings and speech whose results follow from what they are given, for what happens around inference.
import { createHash } from 'node:crypto';
import { readFile } from 'node:fs/promises';
import { BaseEngine } from '../../agent/engine/base-engine.js';
import { HexlingError } from '../../agent/errors.js';
import type { TestAgentOptions } from './agent.js';
import { wavOf } from './audio.js';
import { until } from './observer.js';
import { ScriptedEngine } from './scripted-engine.js';

const timings = { queueMs: 0, totalMs: 1 };

export const sha256Of = (bytes: Uint8Array | string) => createHash('sha256').update(bytes).digest('hex');

/** A WAV file of that many bytes, no two pieces of which are alike. */
export function recordingOf(bytes: number, seed = 1): Buffer {
  const samples = (bytes - 44) / 2;
  const noise = createHash('shake128', { outputLength: 2 * samples }).update(`${seed}`);
  return Buffer.concat([wavOf(new Float32Array(0), 16_000, 2 * samples), noise.digest()]);
}

export const vectorOf = (text: string) =>
  Float32Array.from(createHash('shake128', { outputLength: 384 }).update(text).digest(), (byte) => byte / 997 - 0.1);

export const transcriptOf = (audio: Uint8Array) => `Heard ${sha256Of(audio)}`;

abstract class Scripted extends BaseEngine {
  readonly requests = [];
  /** While true, no request ends. */
  holding = false;
  private closed = false;

  status() {
    return { model: this.task, context: 512, placement: 'cpu', backends: [], running: 0, queued: 0 };
  }

  async close() {
    this.closed = true;
  }

  protected async finishReason({ signal }) {
    await until(() => !this.holding || this.closed || signal?.aborted);
    if (this.closed) throw new HexlingError('unavailable', 'closed');
    return signal?.aborted ? 'cancelled' : 'stop';
  }
}

class Embedder extends Scripted {
  readonly task = 'embed';

  override async embed(request) {
    this.requests.push(request);
    const { texts, onProgress } = request;
    onProgress?.(texts.length);
    return {
      vectors: texts.map(vectorOf),
      promptTokens: texts.length,
      finishReason: await this.finishReason(request),
      timings,
    };
  }
}

class Listener extends Scripted {
  readonly task = 'transcribe';
  /** In place of the hash. */
  words?: string[];

  override async transcribe(request) {
    const { audio, onSegment, onProgress, language = 'en' } = request;
    const words = this.words ?? transcriptOf(audio.path ? await readFile(audio.path) : audio).split(' ');
    this.requests.push(request);
    const segments = words.map((word, start) => ({ start, end: start + 1, text: ` ${word}`, tokens: [start] }));
    onProgress?.(0, words.length);
    for (const segment of segments.slice(0, 1)) onSegment?.(segment);
    const finishReason = await this.finishReason(request);
    for (const segment of segments.slice(1)) onSegment?.(segment);
    return { text: words.join(' '), language, segments, seconds: words.length, finishReason, timings };
  }
}

/** The engines, and the options for an agent that has them. Each model is called as its task. */
export function scriptedTasks(config: object = {}, models = ['chat', 'embed', 'transcribe']) {
  const engines = { chat: new ScriptedEngine('chat'), embed: new Embedder(), transcribe: new Listener() };
  const options: TestAgentOptions = {
    config: { models, ...config },
    openEngine: async ({ modelPath }) => engines[modelPath],
  };
  return { ...engines, options };
}

export const spoken = (audio: Buffer, ...texts: string[]) => ({
  messages: [
    {
      role: 'user' as const,
      content: [
        ...texts.map((text) => ({ type: 'text' as const, text })),
        { type: 'input_audio' as const, input_audio: { data: audio.toString('base64'), format: 'wav' as const } },
      ],
    },
  ],
});
