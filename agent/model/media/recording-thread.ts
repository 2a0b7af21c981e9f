/** The worker behind a `Recording`. It replies once to each command. */
import { parentPort } from 'node:worker_threads';
import type { ErrorCode } from '../../errors.js';
import { type Audio, openAudio } from './audio.js';
import { type AudioSource, explainAudioError } from './audio-file.js';
import { SAMPLE_RATE } from './log-mel.js';
import { Windows } from './windows.js';

export interface RecordingSetup {
  readonly source: AudioSource;
  readonly bands: number;
}

/** Opens a recording and gives its length; gives the window from a frame on; or lets go of the recording. */
export type Command = RecordingSetup | number | 'close';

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

let open: { audio: Audio; windows: Windows } | undefined;

async function obey(command: Command): Promise<unknown> {
  if (typeof command === 'number') return open?.windows.next(command);
  open?.audio.close();
  open = undefined;
  if (command === 'close') return undefined;
  const audio = await openAudio(command.source);
  open = { audio, windows: new Windows(audio.samples(SAMPLE_RATE), command.bands) };
  return audio.seconds;
}

parentPort?.on('message', (command: Command) => void reply(() => obey(command)));
