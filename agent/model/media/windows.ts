/** Cuts a stream of samples into windows that start near sound and end in the best pause. */
import { activeFrames, isActive, quietestFrame, riseOf } from './activity.js';
import { FRAMES_PER_SECOND, HOP, melFeatures, melLevels, SILENCE, WINDOW_FRAMES } from './log-mel.js';

export interface Window {
  /** In frames from the start of the recording. */
  readonly start: number;
  /** For each frame of the recording that it holds: see `riseOf`. */
  readonly rise: Float32Array;
  /** The recording goes on, and had no real pause in which to end. */
  readonly endsInSpeech: boolean;
  /** `WINDOW_FRAMES` rows of the model's input, valid until the next window is asked for. */
  readonly features: Float32Array;
}

const WINDOW_SAMPLES = WINDOW_FRAMES * HOP;
/** The model's first timestamp lies within a second, so more quiet than that is left out, but for a lead-in. */
const MOST_QUIET = FRAMES_PER_SECOND;
const LEAD_IN = FRAMES_PER_SECOND / 2;
/** A window that the recording outlasts ends in these frames. */
const PAUSE_SEARCH = [20 * FRAMES_PER_SECOND, WINDOW_FRAMES - LEAD_IN] as const;
const LEAST_PAUSE = 0.2 * FRAMES_PER_SECOND;

export class Windows {
  /** From frame `first` on: a window's worth and one more, which shows that the recording goes on. */
  private held = new Float32Array(WINDOW_SAMPLES + 1).subarray(0, 0);
  private first = 0;
  /** The rest of the last piece that was read. Nothing else of the recording is held. */
  private rest: Float32Array = new Float32Array(0);
  private samples?: AsyncIterator<Float32Array>;
  /** Shared, so that another thread needs no copy. */
  private readonly levels: Float32Array;

  constructor(private readonly bands: number) {
    this.levels = new Float32Array(new SharedArrayBuffer(4 * WINDOW_FRAMES * bands));
  }

  /** Turns to another recording, or to none. */
  open(samples?: AsyncIterator<Float32Array>): void {
    [this.samples, this.held, this.first, this.rest] = [samples, this.held.subarray(0, 0), 0, new Float32Array(0)];
  }

  /** The next window at `from` or later that has any activity. `from` lies within the last window, or at its end. */
  async next(from: number): Promise<Window | undefined> {
    for (let start = from; ; ) {
      await this.moveTo(start);
      const isLast = this.held.length <= WINDOW_SAMPLES;
      const levels = melLevels(this.held.subarray(0, WINDOW_SAMPLES), this.bands, this.levels);
      const rise = riseOf(levels, this.bands, Math.min(WINDOW_FRAMES, Math.floor(this.held.length / HOP)));
      const quiet = rise.findIndex(isActive);
      if (quiet < 0 && isLast) return undefined;
      if (quiet < 0 || quiet > MOST_QUIET) {
        start += (quiet < 0 ? WINDOW_FRAMES : quiet) - LEAD_IN;
        continue;
      }
      const end = isLast ? WINDOW_FRAMES : quietestFrame(rise, ...PAUSE_SEARCH);
      const endsInSpeech = !isLast && activeFrames(rise, end - LEAST_PAUSE / 2, end + LEAST_PAUSE / 2) > 0;
      return {
        start,
        endsInSpeech,
        rise: rise.slice(0, end),
        features: melFeatures(levels.fill(SILENCE, end * this.bands)),
      };
    }
  }

  private async moveTo(start: number): Promise<void> {
    const [room, passed] = [new Float32Array(this.held.buffer), (start - this.first) * HOP];
    let length = Math.max(0, this.held.length - passed);
    room.copyWithin(0, passed, this.held.length);
    while (length < room.length) {
      const value: Float32Array | undefined = this.rest.length > 0 ? this.rest : (await this.samples?.next())?.value;
      if (!value) break;
      const piece = value.subarray(0, room.length - length);
      room.set(piece, length);
      length += piece.length;
      this.rest = value.subarray(piece.length);
    }
    [this.held, this.first] = [room.subarray(0, length), start];
  }
}
