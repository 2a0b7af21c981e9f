/** A request's messages, tools and thinking switch as a prompt, and where in its reply that leaves the model. */
import { HexlingError } from '../../errors.js';
import type { ChatTemplate } from '../../model/chat-template.js';
import { importValue, JsonText, wellFormed } from '../../model/jinja/import.js';
import { toJson } from '../../model/jinja/print.js';
import type { Part } from '../../model/tokenizer/special-tokens.js';
import { isRecord, nestsDeeperThan, parseOrNothing } from '../../util/values.js';
import { MAX_NESTING } from '../request.js';
import type { ChatMessage } from '../types.js';
import { FaithfulTemplate } from './faithful-template.js';
import { joinPieces, type Message } from './rewrites.js';
import { type ThoughtFormat, thoughtFormatOf } from './thought-formats.js';
import { type ToolFormat, tagsOf, toolFormatOf, writeCalls } from './tool-formats.js';
import type { ReplyOptions, ToolCall } from './types.js';

/** Whether the model may begin a thought, or the prompt has done that for it. */
export type Thinking = 'never' | 'possible' | 'begun';

export interface Opening {
  readonly thinking: Thinking;
  /** The beginning of the answer, which the prompt ends with. */
  readonly text: string;
}

/** Shows where a continued message ends. It is transformers' word, which some templates look for. */
const CONTINUE_HERE = 'CONTINUE_FINAL_MESSAGE_TAG';
/** A noncharacter. */
const WEDGE = '\ufdd0';

function refuse(message: string): never {
  throw new HexlingError('invalid_request', message);
}

function checkedCall(call: ToolCall): ToolCall {
  if (call.arguments.trim() === '') return { ...call, arguments: '{}' };
  const values = parseOrNothing(call.arguments);
  if (isRecord(values) && !nestsDeeperThan(values, MAX_NESTING)) return call;
  const name = JSON.stringify(call.name.slice(0, 64));
  return refuse(`the arguments of the earlier call of ${name} are not a JSON object; send the call back as it came`);
}

function messageOf({ content, parts = [content], toolCalls = [], ...rest }: ChatMessage): Message {
  const pieces = parts.map((part) => (typeof part === 'string' ? wellFormed(part) : part));
  return { ...rest, pieces: joinPieces(pieces, '\n'), toolCalls: toolCalls.map(checkedCall) };
}

/** And without the white space after it. */
function withoutEnding(text: string, ending: string): string {
  return text.trimEnd().endsWith(ending) ? text.slice(0, text.lastIndexOf(ending)) : text;
}

/** An assistant's last message, unless it has calls: those end its turn. */
function unfinishedOf(messages: readonly ChatMessage[]): ChatMessage | undefined {
  const last = messages.at(-1);
  return last?.role === 'assistant' && !last.toolCalls?.length ? last : undefined;
}

/** Whether the reply goes on from something that the assistant has written. */
export function continuesLastMessage(messages: readonly ChatMessage[]): boolean {
  const { content, reasoning } = unfinishedOf(messages) ?? {};
  return Boolean(content || reasoning);
}

export class Conversations {
  readonly thoughtFormat?: ThoughtFormat;
  private readonly plain: FaithfulTemplate;
  private loaded?: FaithfulTemplate;

  /** `loadForTools` is called only once tools are used, so a fault in that template spares other requests. */
  constructor(
    template: ChatTemplate,
    private readonly loadForTools: () => ChatTemplate | undefined = () => undefined,
  ) {
    this.thoughtFormat = thoughtFormatOf(template.source);
    this.plain = new FaithfulTemplate(template, (calls) => this.write(calls));
  }

  requireToolFormat(): ToolFormat {
    const remedy =
      'use a Qwen, Llama 3, Gemma 4, Granite, LFM2, Ministral or SmolLM3 model, or ask for JSON with response_format';
    const format = toolFormatOf(this.forTools.template.source);
    return format ?? refuse(`this model's chat template has no known format for tools; ${remedy}`);
  }

  render(messages: readonly ChatMessage[], options: ReplyOptions): Part[] {
    const { template } = this.templateFor(messages, options);
    return template.splitAtMarks(this.prompt(messages, options).marked);
  }

  opening(messages: readonly ChatMessage[], options: ReplyOptions): Opening {
    const roles = messages.map(({ role }) => role);
    const [first, last] = [roles.indexOf('user'), roles.lastIndexOf('user')];
    // The turns in between have no say in how the prompt ends. The first stays, as a template may take the last for a result.
    const ends = messages.filter(({ role }, at) => at >= last || at === first || (at === 0 && role === 'system'));
    // Nor do the tools, beyond there being any.
    const { thinking, text } = this.prompt(ends, { ...options, tools: options.tools?.slice(0, 1) });
    return { thinking, text };
  }

  private get forTools(): FaithfulTemplate {
    if (this.loaded) return this.loaded;
    const own = this.loadForTools();
    this.loaded = own ? new FaithfulTemplate(own, (calls) => this.write(calls)) : this.plain;
    return this.loaded;
  }

  private templateFor(messages: readonly ChatMessage[], { tools = [], toolChoice }: ReplyOptions): FaithfulTemplate {
    const offers = toolChoice !== 'none' && tools.length > 0;
    if (!offers && !messages.some(({ toolCalls }) => toolCalls?.length)) return this.plain;
    this.requireToolFormat();
    return this.forTools;
  }

  private prompt(messages: readonly ChatMessage[], options: ReplyOptions): Opening & { marked: string } {
    const faithful = this.templateFor(messages, options);
    const tools = options.toolChoice === 'none' ? [] : (options.tools ?? []);
    const render = (said: readonly Message[], opensTurn: boolean): string =>
      faithful.render(
        { messages: said, tools },
        { ...options.templateVariables, enable_thinking: options.thinking, add_generation_prompt: opensTurn },
      );

    const unfinished = unfinishedOf(messages);
    const earlier = (unfinished ? messages.slice(0, -1) : messages).map(messageOf);
    const thought = unfinished && this.openThoughtOf(unfinished);
    if (!unfinished || thought !== undefined || (unfinished.content === '' && !unfinished.parts)) {
      const prompt = render(earlier.length > 0 ? earlier : [messageOf({ role: 'user', content: '' })], true);
      return { ...this.withThought(prompt, thought, faithful.template, options), text: '' };
    }
    const last = messageOf(unfinished);
    const marked = render([...earlier, { ...last, pieces: joinPieces([...last.pieces, CONTINUE_HERE], '') }], false);
    const end = marked.lastIndexOf(CONTINUE_HERE);
    if (end < 0) refuse("the model's chat template cannot continue the last message; end with the user's");
    return { marked: marked.slice(0, end), thinking: 'never', text: this.afterThought(unfinished.content) };
  }

  /** Clients begin an answer with an empty thought to skip the thinking. */
  private afterThought(content: string): string {
    const { open, close } = this.thoughtFormat ?? {};
    if (!open || !close || !content.trimStart().startsWith(open) || !content.includes(close)) return content;
    return content.slice(content.indexOf(close) + close.length).trimStart();
  }

  /** The thought in which a message breaks off, if it does. */
  private openThoughtOf({ content, reasoning }: ChatMessage): string | undefined {
    if (!this.thoughtFormat) return undefined;
    if (content === '') return reasoning ? `\n${reasoning.trimStart()}` : undefined;
    const { open, label, close } = this.thoughtFormat;
    const isOpen = content.trimStart().startsWith(open + label) && !content.includes(close);
    return isOpen ? content.trimStart().slice((open + label).length) : undefined;
  }

  /** `prompt` ends where the assistant speaks. A `thought` is added to it, and left open. */
  private withThought(
    prompt: string,
    thought: string | undefined,
    template: ChatTemplate,
    { thinking }: ReplyOptions,
  ): { marked: string; thinking: Thinking } {
    if (!this.thoughtFormat) return { marked: prompt, thinking: 'never' };
    const { open, label, close } = this.thoughtFormat;
    const opens = template.mark(open) + label;
    const closed = prompt.trimEnd().endsWith(template.mark(close));
    let marked = prompt;
    if (thought !== undefined) {
      // The template's own thought, open or empty, makes way.
      const before = [template.mark(close), opens].reduce(withoutEnding, prompt);
      marked = before + opens + wellFormed(thought);
    } else if (!prompt.trimEnd().endsWith(opens)) {
      return { marked, thinking: closed ? 'never' : 'possible' };
    }
    // Some templates have no switch, and always begin a thought.
    if (thinking === false) return { marked: `${marked}\n${template.mark(close)}\n\n`, thinking: 'never' };
    return { marked, thinking: 'begun' };
  }

  /** The format's tags become tokens. A wedge in each that the arguments hold keeps that one text. */
  private write(calls: readonly ToolCall[]): string {
    const format = this.requireToolFormat();
    const tags = tagsOf(format);
    const wedge = (text: string): string =>
      tags.reduce((done, tag) => done.replaceAll(tag, tag[0] + WEDGE + tag.slice(1)), text);
    const plainly = (json: string): string => toJson(importValue(new JsonText(json)));
    const written = writeCalls(
      format,
      calls.map((call) => ({ name: wedge(wellFormed(call.name)), arguments: wedge(plainly(call.arguments)) })),
    );
    const { template } = this.forTools;
    return tags.reduce((done, tag) => done.replaceAll(tag, () => template.mark(tag)), written).replaceAll(WEDGE, '');
  }
}
