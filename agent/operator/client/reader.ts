/** Passes what a device streams on to the application's listeners, and completes it from the `done` message. */
import type { AnyDone, ResponseMessage } from '../../protocol/messages.js';
import { AnswerSegments, type Segment } from './answer-segments.js';
import { AnswerText, answerChanged } from './answer-text.js';

export interface Listeners {
  /** Gets each piece of the answer once, in order. */
  readonly onText?: (text: string) => void;
  /** The same, for a reasoning model's thinking. */
  readonly onReasoning?: (text: string) => void;
  /** The same, for a transcript. */
  readonly onSegment?: (segment: Segment) => void;
  /** In seconds of audio, or in texts. */
  readonly onProgress?: (done: number, total: number) => void;
  /** In bytes, of a request that is too large for one packet. */
  readonly onUpload?: (done: number, total: number) => void;
  /**
   * A second run said something else: what `onText`, `onSegment` or `onReasoning` has had is void, and it gets the whole
   * next. Without this, the request then fails with `answer_changed`.
   */
  readonly onRestart?: (part: 'text' | 'reasoning') => void;
}

export class AnswerReader {
  private readonly text: AnswerText;
  private readonly reasoning: AnswerText;
  private readonly segments: AnswerSegments;

  constructor(private readonly listeners: Listeners) {
    this.text = new AnswerText(listeners.onText);
    this.reasoning = new AnswerText(listeners.onReasoning);
    this.segments = new AnswerSegments(listeners.onSegment);
  }

  add(message: ResponseMessage): void {
    if (message.type === 'delta') this.text.add(message);
    if (message.type === 'reasoning') this.reasoning.add(message);
    if (message.type === 'segment') this.segments.add(message);
    if (message.type === 'progress') this.listeners.onProgress?.(message.done, message.total);
  }

  /** After the application's own cancel, a second run may not have come as far as what the reader has. */
  finish(done: AnyDone, isOwnCancel: boolean): void {
    const { onRestart } = this.listeners;
    const restart = (part: 'text' | 'reasoning') => (): void => {
      if (!onRestart) throw answerChanged(done.id);
      onRestart(part);
    };
    if (done.task === 'transcribe' && !isOwnCancel) this.segments.finish(done.segments, restart('text'));
    if (done.task) return;
    if (isOwnCancel && !done.text.startsWith(this.text.passedOn)) {
      done.text = this.text.passedOn;
    } else {
      this.reasoning.finish(done.reasoning_content ?? '', restart('reasoning'));
      this.text.finish(done.text, restart('text'));
    }
  }
}
