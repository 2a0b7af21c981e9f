/** A recording as windows for a speech model. Decoding, resampling and the spectrogram run in a thread of its own. */
import { once } from 'node:events';
import { Worker } from 'node:worker_threads';
import { HexlingError } from '../../errors.js';
import { packagePath } from '../../util/package-path.js';
import type { RecordingSetup, Reply } from './recording-thread.js';
import type { Window } from './windows.js';

export interface Recording {
  readonly seconds: number;
  /** See `Windows.next`. */
  next(from: number): Promise<Window | undefined>;
}

/** A young heap of the default size would hold on to tens of megabytes of dead buffers. */
const RESOURCE_LIMITS = { maxYoungGenerationSizeMb: 2 };

/** Rejects with `invalid_request` before `work` starts if the audio is faulty, and with the signal's reason on an abort. */
export async function withRecording<T>(
  workerData: RecordingSetup,
  signal: AbortSignal,
  work: (recording: Recording) => Promise<T>,
): Promise<T> {
  signal.throwIfAborted();
  const script = packagePath('dist/agent/model/media/recording-thread.js');
  const worker = new Worker(script, { workerData, execArgv: [], resourceLimits: RESOURCE_LIMITS });
  const failed = new AbortController();
  worker.on('error', (error) => failed.abort(error));
  const ended = AbortSignal.any([signal, failed.signal]);
  async function reply<Value>(): Promise<Value> {
    const [message]: Reply<Value>[] = await once(worker, 'message', { signal: ended }).catch(() => {
      throw ended.reason;
    });
    if ('code' in message) throw new HexlingError(message.code, message.message);
    return message.value;
  }
  try {
    return await work({
      seconds: await reply<number>(),
      next(from) {
        worker.postMessage(from);
        return reply();
      },
    });
  } finally {
    await worker.terminate();
  }
}
