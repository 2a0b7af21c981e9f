/** An audio file's bytes, read a piece at a time, and what every format's reader makes of them. */
import { HexlingError, messageOf } from '../../errors.js';

/** The longest recording that is taken. */
export const MOST_AUDIO_HOURS = 4;

/** The bytes of a file, or the path of a regular one. */
export type AudioSource = Uint8Array | { readonly path: string };

export interface AudioFile {
  readonly size: number;
  /** Shorter where the file ends. */
  read(offset: number, length: number): Buffer;
}

/** A stretch of sound, in one channel, from −1 to 1. */
export interface Sound {
  readonly rate: number;
  readonly samples: Float32Array;
}

export interface AudioStream {
  /** Where the header settles it. Otherwise only decoding tells. */
  readonly seconds?: number;
  /** From the start, each time that it is called. */
  decode(): Iterable<Sound> | AsyncIterable<Sound>;
}

export function badAudio(fault: string): HexlingError {
  return new HexlingError('invalid_request', `the audio ${fault}`);
}

export function cutShort(evidence: string): HexlingError {
  return badAudio(`is cut short or damaged: ${evidence}; copy or record it again`);
}

export function explainAudioError(error: unknown): HexlingError {
  if (error instanceof HexlingError) return error;
  if (!(error as NodeJS.ErrnoException).syscall) return cutShort(`its decoder failed (${messageOf(error)})`);
  return new HexlingError('io_failed', `cannot read the audio (${messageOf(error)})`);
}

export function checkLength(seconds: number): void {
  if (seconds > 3600 * MOST_AUDIO_HOURS) throw badAudio(`is longer than ${MOST_AUDIO_HOURS} hours; send it in parts`);
}

export function checkRate(rate: number): void {
  if (rate < 1000 || rate > 768_000) throw badAudio(`claims ${rate} samples a second; use 1,000 to 768,000`);
}
