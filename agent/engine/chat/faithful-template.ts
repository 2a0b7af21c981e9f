/**
 * A chat template that shows every message, or fails. It first renders an outline of the conversation, with a label
 * in place of each text, call and tool, and rewrites the conversation until all labels come out.
 */
import { HexlingError } from '../../errors.js';
import type { ChatTemplate } from '../../model/chat-template.js';
import { JsonText, MarkedText } from '../../model/jinja/import.js';
import {
  type CallWriter,
  type Chat,
  callersOf,
  chooseRewrites,
  type Message,
  type Piece,
  rewrite,
} from './rewrites.js';
import type { Tool, ToolCall } from './types.js';

type Variables = Readonly<Record<string, unknown>>;

/** It has a message's index and that of the piece or call in it, or a tool's index. */
const LABEL = /label_(\d+|tool)_\d+_/g;

function outlineOf(message: Message, index: number): Message {
  let count = 0;
  const label = (): string => `label_${index}_${count++}_`;
  return {
    ...message,
    reasoning: message.reasoning && '?',
    pieces: message.pieces.map((piece) => (typeof piece === 'string' ? label() : {})),
    toolCalls: message.toolCalls.map(({ id }) => ({ id, name: label(), arguments: '{}' })),
  };
}

function labelsIn({ pieces, toolCalls }: Message): string[] {
  return [...pieces.filter((piece) => typeof piece === 'string'), ...toolCalls.map(({ name }) => name)];
}

function partForTemplate(piece: Piece): object {
  return typeof piece === 'string' ? { type: 'text', text: new MarkedText(piece) } : { type: 'image' };
}

function callForTemplate({ id, name, arguments: written }: ToolCall): object {
  return { id, type: 'function', function: { name, arguments: new JsonText(written) } };
}

function toolForTemplate({ name, description, parameters }: Tool): object {
  return { type: 'function', function: { name, description, parameters } };
}

// Templates ask whether a key is there, so one without a value is left out.
function messagesForTemplate(messages: readonly Message[], asLists: boolean): object[] {
  const callers = callersOf(messages);
  return messages.map(({ role, name, pieces, reasoning, toolCalls, toolCallId }, at) => {
    const isText = !asLists && pieces.every((piece) => typeof piece === 'string');
    const calls = messages[callers[at] ?? -1]?.toolCalls;
    return {
      role,
      content: isText ? new MarkedText(pieces.join('')) : (pieces.length > 0 ? pieces : ['']).map(partForTemplate),
      ...(reasoning && { reasoning_content: reasoning, thinking: reasoning }),
      ...(toolCalls.length > 0 && { tool_calls: toolCalls.map(callForTemplate) }),
      ...(toolCallId && { tool_call_id: toolCallId }),
      name: name ?? calls?.find(({ id }) => id === toolCallId)?.name,
    };
  });
}

interface Form {
  /** Some templates take only lists of parts, and show nothing of a string. */
  readonly asLists: boolean;
  /** Those made for tools fail on None. */
  readonly noTools: null | [];
}

const FORMS: readonly Form[] = [
  { asLists: false, noTools: null },
  { asLists: true, noTools: null },
  { asLists: false, noTools: [] },
];

export class FaithfulTemplate {
  private readonly form: Form;

  constructor(
    readonly template: ChatTemplate,
    private readonly write: CallWriter,
  ) {
    const question = { messages: [outlineOf({ role: 'user', pieces: ['?'], toolCalls: [] }, 0)], tools: [] };
    this.form = FORMS.find((form) => !this.faultOf(question, () => this.run(question, {}, form))) ?? FORMS[0];
  }

  /** With marks. */
  render(chat: Chat, variables: Variables): string {
    const outline = {
      messages: chat.messages.map(outlineOf),
      tools: chat.tools.map((tool, at) => ({ ...tool, name: `label_tool_${at}_` })),
    };
    // Most rewrites change nothing in a given conversation, and need no render.
    const faults = new Map<string, unknown>();
    const rewrites = chooseRewrites((tried) => {
      const rewritten = rewrite(outline, tried, this.write);
      const key = JSON.stringify(rewritten);
      if (!faults.has(key))
        faults.set(
          key,
          this.faultOf(outline, () => this.run(rewritten, variables)),
        );
      return !faults.get(key);
    });
    if (!rewrites) throw [...faults.values()][0];
    return this.run(rewrite(chat, rewrites, this.write), variables);
  }

  private run({ messages, tools }: Chat, variables: Variables, { asLists, noTools } = this.form): string {
    const offered = tools.length > 0 ? tools.map(toolForTemplate) : noTools;
    return this.template.renderMarked(messagesForTemplate(messages, asLists), {
      tools: offered,
      // The only name that SmolLM3's first template knows.
      xml_tools: offered,
      ...variables,
    });
  }

  private faultOf(outline: Chat, render: () => string): unknown {
    try {
      const shown = new Set(render().match(LABEL));
      const lost = outline.messages.findIndex((message) => labelsIn(message).some((label) => !shown.has(label)));
      if (lost < 0 && outline.tools.every(({ name }) => shown.has(name))) return undefined;
      const cause = `the model's chat template would leave out ${lost < 0 ? 'the tools' : `messages[${lost}]`}`;
      return new HexlingError('invalid_request', `${cause}; change the request, or use another model`);
    } catch (error) {
      return error;
    }
  }
}
