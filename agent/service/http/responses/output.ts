/** Builds the items of a response's `output` as the answer comes, and tells each step as OpenAI's event for it. */
import { randomUUID } from 'node:crypto';
import type { TextLogprob } from '../../../engine/types.js';
import { type Logprobs, logprobsOf } from '../../../protocol/logprobs.js';
import type { ToolCallMessage } from '../../../protocol/tools.js';

export type Status = 'in_progress' | 'completed' | 'incomplete';

export interface Item {
  readonly id: string;
  readonly type: 'reasoning' | 'message' | 'function_call';
  readonly [key: string]: unknown;
}

/** The thought or text that is still growing. */
interface Open {
  readonly id: string;
  readonly type: 'reasoning' | 'message';
  text: string;
  readonly logprobs: Logprobs['content'];
}

export const newId = (prefix: string): string => `${prefix}_${randomUUID().replaceAll('-', '')}`;

/** A thought is given as a summary, since most clients read no other kind. */
const KINDS = {
  reasoning: { prefix: 'rs', part: 'reasoning_summary_part', text: 'reasoning_summary_text', index: 'summary_index' },
  message: { prefix: 'msg', part: 'content_part', text: 'output_text', index: 'content_index' },
} as const;

function partOf({ type, text, logprobs }: Open): object {
  return type === 'message' ? { type: 'output_text', text, annotations: [], logprobs } : { type: 'summary_text', text };
}

function itemOf(open: Open, status: Status): Item {
  const { id, type, text } = open;
  const parts = status === 'in_progress' ? [] : [partOf(open)];
  if (type === 'message') return { id, type, role: 'assistant', status, content: parts };
  return { id, type, summary: parts, ...(parts.length > 0 && { content: [{ type: 'reasoning_text', text }] }) };
}

export class Output {
  /** Those that are finished. */
  readonly items: Item[] = [];
  private open?: Open;

  constructor(private readonly emit: (type: string, fields: object) => void) {}

  write(type: Open['type'], delta: string, scores: readonly TextLogprob[] = []): void {
    const open = this.open?.type === type ? this.open : this.begin(type);
    const { content: logprobs } = logprobsOf(scores);
    open.text += delta;
    open.logprobs.push(...logprobs);
    if (delta !== '')
      this.emitPart(open, `${KINDS[type].text}.delta`, { delta, ...(type === 'message' && { logprobs }) });
  }

  addCall({ id: call_id, function: { name, arguments: written } }: ToolCallMessage): void {
    this.close('completed');
    const call = { id: newId('fc'), type: 'function_call', call_id, name } as const;
    this.emitItem('output_item.added', { item: { ...call, arguments: '', status: 'in_progress' } });
    this.emitItem('function_call_arguments.delta', { item_id: call.id, delta: written });
    this.emitItem('function_call_arguments.done', { item_id: call.id, name, arguments: written });
    this.finish({ ...call, arguments: written, status: 'completed' });
  }

  close(status: Status): void {
    const { open } = this;
    if (!open) return;
    const { type, text, logprobs } = open;
    this.emitPart(open, `${KINDS[type].text}.done`, { text, ...(type === 'message' && { logprobs }) });
    this.emitPart(open, `${KINDS[type].part}.done`, { part: partOf(open) });
    this.finish(itemOf(open, status));
    this.open = undefined;
  }

  private begin(type: Open['type']): Open {
    this.close('completed');
    const open = { id: newId(KINDS[type].prefix), type, text: '', logprobs: [] };
    this.emitItem('output_item.added', { item: itemOf(open, 'in_progress') });
    this.emitPart(open, `${KINDS[type].part}.added`, { part: partOf(open) });
    this.open = open;
    return open;
  }

  private finish(item: Item): void {
    this.emitItem('output_item.done', { item });
    this.items.push(item);
  }

  private emitItem(event: string, fields: object): void {
    this.emit(`response.${event}`, { output_index: this.items.length, ...fields });
  }

  private emitPart({ id, type }: Open, event: string, fields: object): void {
    this.emitItem(event, { item_id: id, [KINDS[type].index]: 0, ...fields });
  }
}
