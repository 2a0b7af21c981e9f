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

  /** Without `onSegment` nobody reads along, and nothing is passed on. */
  constructor(private readonly onSegment?: (segment: Segment) => void) {}

  /** Those after a gap wait for the end. */
  add(message: SegmentMessage): void {
    if (message.seq === this.passedOn.length) this.passOn(message);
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
