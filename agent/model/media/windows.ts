/** Cuts a stream of samples into windows that start near sound and end in a pause, so that none splits a word. */
import { isActive, quietestFrame, riseOf } from './activity.js';
import { FRAMES_PER_SECOND, HOP, melFeatures, melLevels, SILENCE, WINDOW_FRAMES } from './log-mel.js';

export interface Window {
  /** In frames from the start of the recording. */
  readonly start: number;
  /** For each frame of the recording that it holds: see `riseOf`. */
  readonly rise: Float32Array;
  /** `WINDOW_FRAMES` rows of the model's input. */
  readonly features: Float32Array;
}

const WINDOW_SAMPLES = WINDOW_FRAMES * HOP;
/** The model's first timestamp lies within a second, so more quiet than that is left out, but for a lead-in. */
const MOST_QUIET = FRAMES_PER_SECOND;
const LEAD_IN = FRAMES_PER_SECOND / 2;
/** A window that the recording outlasts ends in these frames. */
const PAUSE_SEARCH = [20 * FRAMES_PER_SECOND, WINDOW_FRAMES - LEAD_IN] as const;

export class Windows {
  /** From frame `first` on: a window's worth and a little more. Nothing else of the recording is held. */
  private held = new Float32Array(0);
  private first = 0;

  constructor(
    private readonly samples: AsyncIterator<Float32Array>,
    private readonly bands: number,
  ) {}

  /** The next window at `from` or later that has any activity. `from` lies within the last window, or at its end. */
  async next(from: number): Promise<Window | undefined> {
    for (let start = from; ; ) {
      await this.moveTo(start);
      const isLast = this.held.length <= WINDOW_SAMPLES;
      const levels = melLevels(this.held.subarray(0, WINDOW_SAMPLES), this.bands);
      const rise = riseOf(levels, this.bands, Math.min(WINDOW_FRAMES, Math.floor(this.held.length / HOP)));
      const quiet = rise.findIndex(isActive);
      if (quiet < 0 && isLast) return undefined;
      if (quiet < 0 || quiet > MOST_QUIET) {
        start += (quiet < 0 ? WINDOW_FRAMES : quiet) - LEAD_IN;
        continue;
      }
      const end = isLast ? WINDOW_FRAMES : quietestFrame(rise, ...PAUSE_SEARCH);
      return { start, rise: rise.slice(0, end), features: melFeatures(levels.fill(SILENCE, end * this.bands)) };
    }
  }

  private async moveTo(start: number): Promise<void> {
    const pieces: Float32Array[] = [this.held.subarray((start - this.first) * HOP)];
    let length = pieces[0].length;
    while (length <= WINDOW_SAMPLES) {
      const { done, value } = await this.samples.next();
      if (done) break;
      pieces.push(value);
      length += value.length;
    }
    this.held = new Float32Array(length);
    this.first = start;
    let at = 0;
    for (const piece of pieces) {
      this.held.set(piece, at);
      at += piece.length;
    }
  }
}
