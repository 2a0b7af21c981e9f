/** How far a download, a conversion or a transcription has come. */

export interface Progress {
  readonly stage: 'wait' | 'download' | 'upload' | 'verify' | 'measure' | 'convert' | 'transcribe';
  /** A file's or a model's name. */
  readonly subject: string;
  /** Layers for `measure`, seconds for `transcribe`, else bytes. */
  readonly done: number;
  readonly total: number;
  /** Something that happened on the way, such as a retry. */
  readonly note?: string;
}

export type ProgressListener = (progress: Progress) => void;

/** What every slow job takes. */
export interface JobOptions {
  readonly onProgress?: ProgressListener;
  readonly signal?: AbortSignal;
}

const VERBS = {
  wait: 'Waiting for',
  download: 'Downloading',
  upload: 'Sending',
  verify: 'Checking',
  measure: 'Measuring',
  convert: 'Writing',
  transcribe: 'Transcribing',
} as const;

export function report(
  job: JobOptions,
  stage: Progress['stage'],
  subject: string,
  done: number,
  total: number,
  note?: string,
): void {
  job.onProgress?.({ stage, subject, done, total, note });
}

/** In decimal units, as everywhere in Hexling. */
export function formatBytes(bytes: number): string {
  if (bytes < 1e3) return `${Math.round(bytes)} B`;
  if (bytes < 1e6) return `${(bytes / 1e3).toFixed(1)} kB`;
  return bytes < 1e9 ? `${(bytes / 1e6).toFixed(1)} MB` : `${(bytes / 1e9).toFixed(2)} GB`;
}

export function formatDuration(seconds: number): string {
  if (seconds < 120) return `${seconds.toFixed(1)} s`;
  return seconds < 7200 ? `${(seconds / 60).toFixed(1)} minutes` : `${(seconds / 3600).toFixed(1)} hours`;
}

export function describeProgress({ stage, subject, done, total, note }: Progress): string {
  const action = `${VERBS[stage]} ${subject}`;
  if (note) return `${action}: ${note}`;
  const whole =
    stage === 'measure' ? `${total} layers` : (stage === 'transcribe' ? formatDuration : formatBytes)(total);
  return `${action}: ${total > 0 ? Math.floor((100 * done) / total) : 100}% of ${whole}`;
}
