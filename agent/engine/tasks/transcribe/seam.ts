/**
 * Where one window ends and the next begins. A window that ends in a pause needs no care. But the model makes up the end of
 * a sentence that is cut, and it may stop early. Its timestamps are too rough to go on from: a word would be lost or
 * doubled. So the next window starts a phrase earlier, and is given that phrase's text to continue.
 */
import { activeFrames, quietestFrame } from '../../../model/media/activity.js';
import { FRAMES_PER_SECOND } from '../../../model/media/log-mel.js';
import type { Window } from '../../../model/media/windows.js';
import type { Phrase } from './window-decoder.js';

export interface Seam {
  /** The others are heard again. */
  readonly kept: readonly Phrase[];
  /** The frame of this window at which the next starts. */
  readonly next: number;
  /** Text that has been kept, and that the next window starts with. */
  readonly overlap: readonly number[];
}

/** How far a timestamp may be off, in frames. */
export const SLACK = FRAMES_PER_SECOND / 2;
/** With this many active frames after its last timestamp, the model has stopped early. */
const LEAST_REST = FRAMES_PER_SECOND / 2;
/** In frames: enough for the model to find its place. The next window also starts at least this much later. */
const LEAST_OVERLAP = 2 * FRAMES_PER_SECOND;

function overlapping(kept: readonly Phrase[], rise: Float32Array, mostTokens: number): Seam | undefined {
  const end = kept.at(-1)?.end ?? 0;
  const first = kept.findLastIndex(({ start }) => start <= end - LEAST_OVERLAP);
  if (first < 0 || kept[first].start < LEAST_OVERLAP) return undefined;
  const { start } = kept[first];
  const overlap = kept.slice(first).flatMap(({ tokens }) => tokens);
  if (overlap.length > mostTokens) return undefined;
  return { kept, next: quietestFrame(rise, start - SLACK, start + SLACK / 2), overlap };
}

/** `mostTokens` bounds the overlap. */
export function seamOf(phrases: readonly Phrase[], { rise, endsInSpeech }: Window, mostTokens: number): Seam {
  const closed = phrases.filter(({ end }) => end !== undefined);
  const last = closed.at(-1)?.end ?? 0;
  if (last >= 2 * SLACK && activeFrames(rise, last + SLACK) >= LEAST_REST) {
    const next = quietestFrame(rise, last - SLACK / 2, last + SLACK);
    return overlapping(closed, rise, mostTokens) ?? { kept: closed, next, overlap: [] };
  }
  const beforeCut = phrases.slice(0, -1).filter(({ end = Infinity }) => end < rise.length - SLACK);
  const whole = { kept: phrases, next: rise.length, overlap: [] };
  return endsInSpeech ? (overlapping(beforeCut, rise, mostTokens) ?? whole) : whole;
}
