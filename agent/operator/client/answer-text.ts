/** Makes one stream of text from deltas that may be repeated, reordered, lost, or come from several runs. */
import { HexlingError } from '../../errors.js';
import type { DeltaMessage } from '../../protocol/messages.js';

interface Run {
  text: string;
  next: number;
  readonly early: Map<number, string>;
}

export function answerChanged(id: string): HexlingError {
  const cause = 'The answer broke off, and a second run said something else';
  return new HexlingError('answer_changed', `${cause}. Discard what has come, and ask again with the id ${id}.`);
}

export class AnswerText {
  passedOn = '';
  private readonly runs = new Map<string, Run>();

  /** Without `onText` nobody reads along, and nothing is passed on. */
  constructor(private readonly onText?: (text: string) => void) {}

  add({ device, attempt, seq, text }: DeltaMessage): void {
    const key = `${device} ${attempt}`;
    const run = this.runs.get(key) ?? { text: '', next: 0, early: new Map<number, string>() };
    this.runs.set(key, run);
    if (seq >= run.next) run.early.set(seq, text);
    for (; run.early.has(run.next); run.early.delete(run.next++)) run.text += run.early.get(run.next);
    this.extendTo(run.text);
  }

  /** Passes on the rest of the final text. If that is not what was begun, it calls `restart` and passes on all of it. */
  finish(whole: string, restart: () => void): void {
    if (!whole.startsWith(this.passedOn)) {
      restart();
      this.passedOn = '';
    }
    this.extendTo(whole);
  }

  /** Passes on what `whole` adds. Nothing is said twice, and a run that says something else is not mixed in. */
  private extendTo(whole: string): void {
    if (!this.onText || whole.length <= this.passedOn.length || !whole.startsWith(this.passedOn)) return;
    const added = whole.slice(this.passedOn.length);
    this.passedOn = whole;
    this.onText(added);
  }
}
