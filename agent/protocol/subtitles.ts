/** A transcript as plain lines, SubRip or WebVTT. Each segment is written by itself, so they can be streamed. */

export const TRANSCRIPT_FORMATS = ['text', 'srt', 'vtt'] as const;

export type TranscriptFormat = (typeof TRANSCRIPT_FORMATS)[number];

interface Cue {
  /** In seconds. */
  readonly start: number;
  readonly end: number;
  readonly text: string;
}

function timesOf({ start, end }: Cue, separator: string): string {
  const clock = (seconds: number) => new Date(Math.round(1000 * seconds)).toISOString().slice(11, 23);
  return `${clock(start)} --> ${clock(end)}`.replaceAll('.', separator);
}

/** What comes before the first segment. */
export function formatHeader(format: TranscriptFormat): string {
  return format === 'vtt' ? 'WEBVTT\n\n' : '';
}

/** `index` counts from 0. */
export function formatSegment(format: TranscriptFormat, cue: Cue, index: number): string {
  // An empty line would end a cue, and an arrow start one.
  const line = cue.text.trim().replace(/\s+/g, ' ');
  if (format === 'text') return `${line}\n`;
  if (format === 'srt') return `${index + 1}\n${timesOf(cue, ',')}\n${line.replace(/-{2,}>/g, '->')}\n\n`;
  return `${timesOf(cue, '.')}\n${line.replaceAll('&', '&amp;').replaceAll('<', '&lt;').replaceAll('>', '&gt;')}\n\n`;
}

export function formatTranscript(format: TranscriptFormat, segments: readonly Cue[]): string {
  return formatHeader(format) + segments.map((cue, index) => formatSegment(format, cue, index)).join('');
}
