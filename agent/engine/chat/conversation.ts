/** Messages, tools and the thinking switch in the form that chat templates expect, and what a template can do. */
import { HexlingError } from '../../errors.js';
import type { ChatTemplate } from '../../model/chat-template.js';
import type { Part } from '../../model/tokenizer/special-tokens.js';
import { isRecord, nestsDeeperThan, parseOrNothing } from '../../util/values.js';
import { MAX_NESTING } from '../request.js';
import type { ChatMessage } from '../types.js';
import { type ToolFormat, toolFormatOf } from './tool-formats.js';
import type { ReplyOptions, Tool, ToolCall } from './types.js';

export const [THINK, END_THINK] = ['<think>', '</think>'];

/** Whether the model may begin with `<think>`, or the prompt has written that for it. */
export type Thinking = 'never' | 'possible' | 'begun';

function callForTemplate({ id, name, arguments: written }: ToolCall): object {
  const values = written.trim() === '' ? {} : parseOrNothing(written);
  if (isRecord(values) && !nestsDeeperThan(values, MAX_NESTING)) {
    return { id, type: 'function', function: { name, arguments: values } };
  }
  const cause = `the arguments of the earlier call of ${JSON.stringify(name.slice(0, 64))} are not a JSON object`;
  throw new HexlingError('invalid_request', `${cause}; send the call back as it came`);
}

// Templates ask whether a key is there, so one without a value is left out.
function messageForTemplate({ role, content, reasoning, toolCalls, toolCallId }: ChatMessage): object {
  return {
    role,
    content,
    ...(reasoning && { reasoning_content: reasoning }),
    ...(toolCalls?.length && { tool_calls: toolCalls.map(callForTemplate) }),
    ...(toolCallId && { tool_call_id: toolCallId }),
  };
}

function toolForTemplate({ name, description, parameters }: Tool): object {
  return {
    type: 'function',
    function: { name, ...(description && { description }), ...(parameters && { parameters }) },
  };
}

function endsWith(parts: readonly Part[], tag: string): boolean {
  const last = parts.at(-1);
  return typeof last === 'string' && last.trimEnd().endsWith(tag);
}

export class Conversations {
  private readonly toolFormat?: ToolFormat;
  private readonly thinkingBySwitch = new Map<boolean | undefined, Thinking>();

  constructor(private readonly template: ChatTemplate) {
    this.toolFormat = toolFormatOf(template.source);
  }

  requireToolFormat(): ToolFormat {
    if (this.toolFormat) return this.toolFormat;
    const remedy = 'use a Qwen or Llama 3 instruct model, or ask for JSON with response_format';
    throw new HexlingError('invalid_request', `this model's chat template has no known format for tools; ${remedy}`);
  }

  render(messages: readonly ChatMessage[], { tools = [], toolChoice, thinking }: ReplyOptions): Part[] {
    const offered = toolChoice === 'none' ? [] : tools;
    if (offered.length > 0 || messages.some(({ toolCalls }) => toolCalls?.length)) this.requireToolFormat();
    const parts = this.template.render(messages.map(messageForTemplate), {
      ...(offered.length > 0 && { tools: offered.map(toolForTemplate) }),
      ...(thinking !== undefined && { enable_thinking: thinking }),
    });
    // Some templates have no switch, and always begin a thought.
    return thinking === false && endsWith(parts, THINK) ? [...parts, `\n${END_THINK}\n\n`] : parts;
  }

  thinking(enabled: boolean | undefined): Thinking {
    const thinking = this.thinkingBySwitch.get(enabled) ?? this.probe(enabled);
    this.thinkingBySwitch.set(enabled, thinking);
    return thinking;
  }

  private probe(thinking: boolean | undefined): Thinking {
    if (!this.template.source.includes(END_THINK) && !this.template.source.includes(THINK)) return 'never';
    const parts = this.render([{ role: 'user', content: '?' }], { thinking });
    if (endsWith(parts, THINK)) return 'begun';
    return endsWith(parts, END_THINK) ? 'never' : 'possible';
  }
}
