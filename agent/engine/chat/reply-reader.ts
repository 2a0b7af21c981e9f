/** Divides what a model writes into its thinking, its text and its calls, passing on the first two as they come. */
import type { Completion } from '../types.js';
import { checkReply, readCalls, refuseAnswer } from './reply-calls.js';
import type { Calling, ReplyShape } from './reply-shape.js';
import type { Call } from './tool-formats.js';

export type Stage = 'opening' | 'thinking' | 'answering' | 'calling';

export interface Listeners {
  readonly onText?: (text: string) => void;
  readonly onReasoning?: (text: string) => void;
}

/** Text that stops looking like calls this near its end may only be in the middle of a tag. */
const LONGEST_TAG = 24;

/** How much of `text` cannot belong to `marker`, or to the white space before it. */
function settledLength(text: string, marker: string): number {
  const whole = text.indexOf(marker);
  const last = text.lastIndexOf(marker[0]);
  const begun = last >= 0 && marker.startsWith(text.slice(last)) ? last : text.length;
  return text.slice(0, whole >= 0 ? whole : begun).trimEnd().length;
}

export class ReplyReader {
  stage: Stage;
  private held = '';
  private reasoning = '';
  private text = '';
  /** What may still come between the opening tag and the thought. */
  private label = '';
  /** Calls with which the thought ended. They count if nothing follows; otherwise they were a draft. */
  private draft = '';

  constructor(
    private readonly shape: ReplyShape,
    private readonly listeners: Listeners,
  ) {
    this.stage = shape.thought?.isBegun ? 'thinking' : shape.thought ? 'opening' : 'answering';
  }

  /** Tags that came as tokens are marked. */
  push(piece: string): void {
    this.held += piece;
    if (this.stage === 'opening') this.readOpening();
    if (this.stage === 'thinking') this.readThought();
    if (this.stage === 'answering') this.readText();
  }

  /** A call that was cut short stays in the text. Rejects with `invalid_answer` if what is whole breaks its schema. */
  async finish(completion: Completion): Promise<Completion> {
    const { calls } = this.shape;
    const stopped = completion.finishReason === 'stop';
    if (this.stage === 'thinking') this.endThought(this.take(this.held.length));
    if (!stopped) this.think(this.draft);
    const made = calls ? this.readAllCalls(calls, stopped) : [];
    this.say(this.take(this.held.trimEnd().length));
    const toolCalls = await checkReply(this.shape, made, stopped ? this.text : undefined);
    const called = toolCalls.length > 0;
    return {
      ...completion,
      text: this.text,
      ...(this.reasoning && { reasoning: this.reasoning }),
      ...(called && { toolCalls }),
      finishReason: called && stopped ? 'tool_calls' : completion.finishReason,
    };
  }

  private readOpening(): void {
    const { tags, thought } = this.shape;
    const open = tags.marked(thought?.open ?? '');
    this.held = this.held.trimStart();
    if (this.held.startsWith(open)) {
      this.take(open.length);
      this.label = thought?.label ?? '';
      this.stage = 'thinking';
    } else if (!open.startsWith(this.held)) {
      this.stage = 'answering';
    }
  }

  private readThought(): void {
    const { tags, thought } = this.shape;
    if (this.held.startsWith(this.label)) this.take(this.label.length);
    else if (this.label.startsWith(this.held)) return;
    this.label = '';
    const close = tags.marked(thought?.close ?? '');
    const end = this.held.indexOf(close);
    if (end < 0) {
      const settled = Math.min(settledLength(this.held, close), this.beforeCalls(this.held, LONGEST_TAG));
      this.think(this.take(settled));
    } else {
      this.endThought(this.take(end + close.length).slice(0, end));
      this.stage = 'answering';
    }
  }

  private endThought(rest: string): void {
    const thought = rest.trimEnd();
    const length = this.beforeCalls(thought, 0);
    this.think(thought.slice(0, length));
    this.draft = thought.slice(length);
  }

  /** The length of a thought without the calls that end it: whole ones, or with `slack`, what may yet become some. */
  private beforeCalls(thought: string, slack: number): number {
    const { calls, tags } = this.shape;
    if (!calls || calls.format.head) return thought.length;
    const marker = tags.marked(calls.format.open);
    for (let at = thought.indexOf(marker); at >= 0; at = thought.indexOf(marker, at + 1)) {
      const { length, reached } = readCalls(thought.slice(at), calls, tags);
      if (at + (slack > 0 ? reached + slack : length) >= thought.length) return thought.slice(0, at).trimEnd().length;
    }
    const begun = thought.lastIndexOf(marker[0]);
    const isOpening = slack > 0 && begun >= 0 && marker.startsWith(thought.slice(begun));
    return isOpening ? thought.slice(0, begun).trimEnd().length : thought.length;
  }

  private readText(): void {
    const { calls, schema, tags, begun } = this.shape;
    const atStart = this.text === '' && begun === '';
    if (atStart) this.held = this.held.trimStart();
    if (this.held === '') return;
    this.think(this.draft);
    this.draft = '';
    const marker = calls ? tags.marked(calls.format.open) : '';
    if (calls && !calls.format.head && !schema && !calls.required) {
      this.say(this.take(settledLength(this.held, marker)));
      if (this.held.trimStart().startsWith(marker)) this.stage = 'calling';
    } else if (!calls || !atStart) {
      this.say(this.take(this.held.length));
    } else if (calls.required || this.held.startsWith(marker) || (calls.format.head && this.held[0] === '{')) {
      this.stage = 'calling';
    } else if (!marker.startsWith(this.held)) {
      this.say(this.take(this.held.length));
    }
  }

  private readAllCalls(calling: Calling, stopped: boolean): Call[] {
    const { tags } = this.shape;
    const { format, several } = calling;
    if (this.draft) return stopped ? readCalls(this.draft, calling, tags).calls.slice(0, several ? undefined : 1) : [];
    const made: Call[] = [];
    const marker = tags.marked(format.open);
    while (this.stage === 'calling' && this.held.trim() !== '') {
      const { calls, length } = readCalls(this.held, calling, tags);
      if (calls.length === 0 && stopped && !format.head) refuseAnswer('the model wrote a malformed call');
      if (calls.length === 0) break;
      made.push(...calls);
      this.take(length);
      const next = this.held.indexOf(marker);
      const between = this.take(next < 0 ? this.held.length : next).trim();
      if (between) this.say(this.text ? `\n${between}` : between);
    }
    return made;
  }

  private take(length: number): string {
    const taken = this.held.slice(0, length);
    this.held = this.held.slice(length);
    return taken;
  }

  private think(marked: string): void {
    const printed = this.shape.tags.printed(marked);
    const text = this.reasoning === '' && !this.shape.continues ? printed.trimStart() : printed;
    this.reasoning += text;
    if (text !== '') this.listeners.onReasoning?.(text);
  }

  private say(marked: string): void {
    const text = this.shape.tags.printed(marked);
    this.text += text;
    if (text !== '') this.listeners.onText?.(text);
  }
}
