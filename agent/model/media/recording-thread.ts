/** The worker behind a `Recording`. It replies once when the audio is open, and then once for each frame that it is sent. */
import { parentPort, workerData } from 'node:worker_threads';
import type { ErrorCode } from '../../errors.js';
import { openAudio } from './audio.js';
import { type AudioSource, explainAudioError } from './audio-file.js';
import { SAMPLE_RATE } from './log-mel.js';
import { Windows } from './windows.js';

export interface RecordingSetup {
  readonly source: AudioSource;
  readonly bands: number;
}

export type Reply<T> = { readonly value: T } | { readonly code: ErrorCode; readonly message: string };

async function reply(work: () => Promise<unknown>): Promise<void> {
  try {
    parentPort?.postMessage({ value: await work() });
  } catch (error) {
    const { code, message } = explainAudioError(error);
    parentPort?.postMessage({ code, message });
  }
}

// The decoders print a fault and go on, mpg123's for ever. A transcript with a silent gap would be wrong anyway.
console.error = (text: string) => {
  throw new Error(text.replace(/\s+/g, ' '));
};

await reply(async () => {
  const { source, bands }: RecordingSetup = workerData;
  const audio = await openAudio(source);
  const windows = new Windows(audio.samples(SAMPLE_RATE), bands);
  parentPort?.on('message', (from: number) => void reply(() => windows.next(from)));
  return audio.seconds;
});
