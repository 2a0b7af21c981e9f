/** A recording as windows for a speech model. Decoding, resampling and the spectrogram run in a thread of its own. */
import { once } from 'node:events';
import { Worker } from 'node:worker_threads';
import { HexlingError } from '../../errors.js';
import { packagePath } from '../../util/package-path.js';
import type { AudioSource } from './audio-file.js';
import type { Command, Reply } from './recording-thread.js';
import type { Window } from './windows.js';

export interface Recording {
  readonly seconds: number;
  /** See `Windows.next`. */
  next(from: number): Promise<Window | undefined>;
}

/** A young heap of the default size would hold on to tens of megabytes of dead buffers. */
const RESOURCE_LIMITS = { maxYoungGenerationSizeMb: 2 };

/** After a longer recording a thread holds more garbage than its start is worth. */
const MOST_SECONDS_BEFORE_REUSE = 60;

/** Rejects with the signal's reason on an abort, and with the worker's error if that dies. */
async function ask<Value>(worker: Worker, command: Command, signal: AbortSignal): Promise<Value> {
  worker.postMessage(command);
  const [reply]: Reply<Value>[] = await once(worker, 'message', { signal }).catch((error: unknown) => {
    throw signal.aborted ? signal.reason : error;
  });
  if ('code' in reply) throw new HexlingError(reply.code, reply.message);
  return reply.value;
}

/** Keeps one thread between recordings: starting it and warming it up would be a tenth of a voice command's time. */
export class Recordings {
  private spare?: Worker;
  private isClosed = false;

  constructor(private readonly bands: number) {}

  /** Rejects with `invalid_request` before `work` starts if the audio is faulty. */
  async use<T>(source: AudioSource, signal: AbortSignal, work: (recording: Recording) => Promise<T>): Promise<T> {
    signal.throwIfAborted();
    const failed = new AbortController();
    const ended = AbortSignal.any([signal, failed.signal]);
    const script = packagePath('dist/agent/model/media/recording-thread.js');
    const worker =
      this.spare ??
      new Worker(script, { workerData: { bands: this.bands }, execArgv: [], resourceLimits: RESOURCE_LIMITS });
    this.spare = undefined;
    worker.removeAllListeners('error').on('error', (error) => failed.abort(error));
    try {
      const seconds = await ask<number>(worker, source, ended);
      const result = await work({ seconds, next: (from) => ask(worker, from, ended) });
      await ask(worker, 'close', ended);
      if (seconds <= MOST_SECONDS_BEFORE_REUSE && !this.isClosed) this.spare ??= worker;
      return result;
    } finally {
      if (this.spare !== worker) await worker.terminate();
    }
  }

  async close(): Promise<void> {
    this.isClosed = true;
    await this.spare?.terminate();
    this.spare = undefined;
  }
}
