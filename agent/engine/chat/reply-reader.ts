/** Divides what a model writes into its thinking, its text and its calls, passing on the first two as they come. */
import { randomBytes } from 'node:crypto';
import type { Completion } from '../types.js';
import { END_THINK, THINK, type Thinking } from './conversation.js';
import type { ToolFormat, ToolSyntax } from './tool-formats.js';
import type { ToolCall } from './types.js';

export interface ReplyShape {
  readonly thinking: Thinking;
  /** Absent if no call may be made. */
  readonly calls?: { readonly format: ToolFormat; readonly tools: readonly ToolSyntax[] };
  /** The text is JSON, so a marker further in is part of a string. */
  readonly isJson?: boolean;
}

export type Stage = 'opening' | 'thinking' | 'answering' | 'calling';

export interface Listeners {
  readonly onText?: (text: string) => void;
  readonly onReasoning?: (text: string) => void;
}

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

  constructor(
    private readonly shape: ReplyShape,
    private readonly listeners: Listeners,
  ) {
    this.stage = ({ never: 'answering', possible: 'opening', begun: 'thinking' } as const)[shape.thinking];
  }

  push(piece: string): void {
    this.held += piece;
    if (this.stage === 'opening') this.readOpening();
    if (this.stage === 'thinking') this.readThought();
    if (this.stage === 'answering') this.readText();
  }

  /** A call that was cut short stays in the text. */
  finish(completion: Completion): Completion {
    const toolCalls = this.stage === 'calling' ? this.readCalls() : [];
    if (this.stage === 'thinking') this.think(this.held.trimEnd().length);
    else this.say(this.held.trimEnd().length);
    const called = toolCalls.length > 0;
    return {
      ...completion,
      text: this.text,
      ...(this.reasoning && { reasoning: this.reasoning }),
      ...(called && { toolCalls }),
      finishReason: called && completion.finishReason === 'stop' ? 'tool_calls' : completion.finishReason,
    };
  }

  private readOpening(): void {
    this.held = this.held.trimStart();
    if (this.held.startsWith(THINK)) {
      this.take(THINK.length);
      this.stage = 'thinking';
    } else if (!THINK.startsWith(this.held)) {
      this.stage = 'answering';
    }
  }

  private readThought(): void {
    if (this.reasoning === '') this.held = this.held.trimStart();
    this.think(settledLength(this.held, END_THINK));
    const end = this.held.indexOf(END_THINK);
    if (end < 0) return;
    this.take(end + END_THINK.length);
    this.stage = 'answering';
  }

  private readText(): void {
    const { calls, isJson } = this.shape;
    const atStart = this.text === '';
    if (atStart) this.held = this.held.trimStart();
    const anywhere = calls?.format.marker !== undefined && !isJson;
    const marker = calls?.format.marker ?? '{';
    const mayBeCall = calls && atStart && marker.startsWith(this.held.slice(0, marker.length));
    if (anywhere) this.say(settledLength(this.held, marker));
    else if (!mayBeCall) this.say(this.held.length);
    if (this.held.trimStart().startsWith(marker)) this.stage = 'calling';
  }

  private readCalls(): ToolCall[] {
    const toolCalls: ToolCall[] = [];
    for (;;) {
      const rest = this.held.trimStart();
      const call = this.shape.calls?.tools.map((tool) => tool.read(rest)).find((each) => each !== undefined);
      if (!call) return toolCalls;
      toolCalls.push({ id: `call_${randomBytes(12).toString('hex')}`, name: call.name, arguments: call.arguments });
      this.held = rest.slice(call.length);
    }
  }

  private take(length: number): string {
    const taken = this.held.slice(0, length);
    this.held = this.held.slice(length);
    return taken;
  }

  private think(length: number): void {
    const text = this.take(length);
    this.reasoning += text;
    if (text !== '') this.listeners.onReasoning?.(text);
  }

  private say(length: number): void {
    const text = this.take(length);
    this.text += text;
    if (text !== '') this.listeners.onText?.(text);
  }
}
