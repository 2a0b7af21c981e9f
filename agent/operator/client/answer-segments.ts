/** Makes one series of segments from messages that may be repeated, lost, or come from several runs. */
import type { SegmentMessage } from '../../protocol/messages.js';

export interface Segment {
  /** In seconds. */
  readonly start: number;
  readonly end: number;
  readonly text: string;
}

const isSame = (one: Segment, other?: Segment): boolean =>
  one.start === other?.start && one.end === other.end && one.text === other.text;

export class AnswerSegments {
  private readonly passedOn: Segment[] = [];
  /** By run: how many of its first segments are those that have been passed on. */
  private readonly agreed = new Map<string, number>();

  /** Without `onSegment` nobody reads along, and nothing is passed on. */
  constructor(private readonly onSegment?: (segment: Segment) => void) {}

  /** A run that has a gap, or that says something else, is not mixed in. */
  add(message: SegmentMessage): void {
    const { device, attempt, seq } = message;
    const run = `${device} ${attempt}`;
    if (seq !== (this.agreed.get(run) ?? 0)) return;
    if (seq === this.passedOn.length) this.passOn(message);
    if (isSame(message, this.passedOn[seq])) this.agreed.set(run, seq + 1);
  }

  /** Passes on the rest. If the whole is not what was begun, it calls `restart` and passes on all of it. */
  finish(whole: readonly Segment[], restart: () => void): void {
    if (!this.passedOn.every((segment, index) => isSame(segment, whole[index]))) {
      restart();
      this.passedOn.length = 0;
    }
    for (const segment of whole.slice(this.passedOn.length)) this.passOn(segment);
  }

  private passOn({ start, end, text }: Segment): void {
    if (!this.onSegment) return;
    this.passedOn.push({ start, end, text });
    this.onSegment({ start, end, text });
  }
}
