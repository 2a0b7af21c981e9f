/** Answers a request for a transcript. */
import type { TranscriptMessage } from '../../protocol/messages.js';
import type { TranscribeMessage } from '../../protocol/tasks.js';
import { type Run, runOn } from './run.js';

export async function answerTranscribe(message: TranscribeMessage, run: Run): Promise<TranscriptMessage> {
  const { model: name, audio, language, translate, prompt } = message;
  const { onSegment, onProgress } = run.listeners;
  const { result, done } = await runOn({ task: 'transcribe', name }, run, (engine, job) =>
    engine.transcribe({ ...job, audio: run.mediumOf(audio), language, translate, prompt, onSegment, onProgress }),
  );
  return {
    ...done,
    task: 'transcribe',
    text: result?.text ?? '',
    language: result?.language ?? null,
    duration: result?.seconds ?? 0,
    segments: result?.segments.map(({ start, end, text }) => ({ start, end, text })) ?? [],
  };
}
