/** The worker behind a `Recording`. It replies once to each command. */
import { parentPort, workerData } from 'node:worker_threads';
import type { ErrorCode } from '../../errors.js';
import { collectGarbage } from '../../util/collect-garbage.js';
import { type Audio, openAudio } from './audio.js';
import { type AudioSource, explainAudioError } from './audio-file.js';
import { SAMPLE_RATE } from './log-mel.js';
import { Windows } from './windows.js';

/** Opens a recording and gives its length; gives the window from a frame on; or lets go of the recording. */
export type Command = AudioSource | number | 'close';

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

const windows = new Windows(workerData.bands);
let audio: Audio | undefined;

async function obey(command: Command): Promise<unknown> {
  if (typeof command === 'number') return windows.next(command);
  audio?.close();
  audio = command === 'close' ? undefined : await openAudio(command);
  windows.open(audio?.samples(SAMPLE_RATE));
  return audio?.seconds;
}

// Each window leaves megabytes of dead samples. They are collected while the model listens to it.
parentPort?.on('message', (command: Command) => void reply(() => obey(command)).then(collectGarbage));
