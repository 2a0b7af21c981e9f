/**
 * Renders messages with the model's own Jinja template.
 *
 * Escaping a message cannot keep control tokens out: the template may trim, split and join messages into one. So we
 * mark the other side. Each control token in the template's own literals gets a mark that no message can contain, and
 * only a marked one becomes a token. Messages reach the template unchanged.
 */
import { HexlingError, messageOf } from '../errors.js';
import type { Metadata } from './gguf/metadata.js';
import { importValue, MarkedText } from './jinja/import.js';
import { renderTemplate } from './jinja/interpreter.js';
import { type Block, parseTemplate } from './jinja/syntax.js';
import { ANY_MARK, MARKS, unmarked } from './jinja/text.js';
import { type Part, TokenMatcher } from './tokenizer/special-tokens.js';
import type { Tokenizer } from './tokenizer/tokenizer.js';

export const TEMPLATE_KEY = 'tokenizer.chat_template';
/** Lists the templates that have a name, each of which is under `TEMPLATE_KEY.NAME`. */
export const TEMPLATE_NAMES_KEY = 'tokenizer.chat_templates';

/** A control token starts at the first. At the second, a literal ends with the start of one, as in `'<|' + role + '|>'`. */
const [WHOLE, OPENING] = MARKS;

/** The only tokens that a message may complete. The role `end` must not make `<|end|>`. */
const ROLE_TOKEN = /^[^a-z]*(system|developer|user|assistant|tool)[^a-z]*$/i;

const TAG = /^[<[].+[>\]]$/;
const TOOL_TAG = /tool|function/i;
const THOUGHT_TAG = /^.\/?think.$/i;

const WITHOUT_TEMPLATE = 'write the prompt in its format yourself (generate --raw), or use an instruct model';

function summary(error: unknown): string {
  return unmarked(messageOf(error)).replace(/\s+/g, ' ').slice(0, 200);
}

/**
 * Vocabularies list these as ordinary words, but they frame turns, calls and results, so a message must not write them.
 * It may write a thought's tags, so that an answer which is sent back reads as the model wrote it.
 */
function framingTags({ special }: Tokenizer, source: string): [string, number][] {
  const frames = (tag: string): boolean => TOOL_TAG.test(tag) || (source.includes(tag) && !THOUGHT_TAG.test(tag));
  return [...special.added.ids].filter(([tag]) => TAG.test(tag) && frames(tag));
}

export class ChatTemplate {
  private readonly template: Block;
  private readonly tags: TokenMatcher;
  private readonly reserved: TokenMatcher;
  /** Both have the longest first. */
  private readonly roleTokens: readonly string[];
  private readonly lengths: readonly number[];

  constructor(
    readonly source: string,
    private readonly tokenizer: Tokenizer,
  ) {
    this.tags = new TokenMatcher(new Map(framingTags(tokenizer, source)));
    this.reserved = new TokenMatcher(new Map([...tokenizer.special.control.ids, ...this.tags.ids]));
    const tokens = [...this.reserved.ids.keys()].sort((a, b) => b.length - a.length);
    this.roleTokens = tokens.filter((token) => ROLE_TOKEN.test(token));
    this.lengths = [...new Set(tokens.map(({ length }) => length))];
    try {
      this.template = parseTemplate(source, (text) => this.mark(text));
    } catch (cause) {
      const message = `the model's chat template cannot be read (${summary(cause)}); ${WITHOUT_TEMPLATE}`;
      throw new HexlingError('unsupported_model', message, { cause });
    }
  }

  /** The conversation, up to where the assistant speaks. `variables` are such as `tools` and `enable_thinking`. */
  render(messages: readonly object[], variables: Readonly<Record<string, unknown>> = {}): Part[] {
    return this.splitAtMarks(this.renderMarked(messages, variables));
  }

  /** The same as one text, with the marks. */
  renderMarked(messages: readonly object[], variables: Readonly<Record<string, unknown>> = {}): string {
    const { bos, eos } = this.tokenizer.special;
    const spelled = (id?: number): MarkedText =>
      new MarkedText(id === undefined ? '' : this.mark(this.tokenizer.spellingOf(id)));
    const given = Object.entries({
      add_generation_prompt: true,
      tools: null,
      documents: null,
      ...variables,
      messages,
      bos_token: spelled(bos),
      eos_token: spelled(eos),
    });
    try {
      return renderTemplate(
        this.template,
        given.map(([name, value]) => [name, importValue(value)]),
      );
    } catch (cause) {
      const message = `the model's chat template refused the messages (${summary(cause)}); change them, or use another model`;
      throw new HexlingError('invalid_request', message, { cause });
    }
  }

  /** Lets the control tokens in a text become tokens. It must hold nothing of a user's. */
  mark(literal: string): string {
    const parts = [...this.reserved.split(literal)];
    const last = parts[parts.length - 1];
    if (typeof last === 'string') parts[parts.length - 1] = this.markOpening(last);
    return parts.map((part) => (typeof part === 'number' ? WHOLE + this.tokenizer.spellingOf(part) : part)).join('');
  }

  splitAtMarks(rendered: string): Part[] {
    const parts: Part[][] = [];
    let text = '';
    let done = 0;
    for (const { 0: mark, index } of rendered.matchAll(ANY_MARK)) {
      text += rendered.slice(done, index);
      done = index + 1;
      const spellings = this.lengths.map((length) => rendered.slice(done, done + length));
      const token = spellings.find((each) => this.reserved.ids.has(each));
      if (token === undefined || (mark === OPENING && !ROLE_TOKEN.test(token))) continue;
      parts.push(this.asText(text), [this.reserved.ids.get(token) as number]);
      text = '';
      done += token.length;
    }
    return [...parts, this.asText(text + rendered.slice(done))].flat().filter((part) => part !== '');
  }

  private markOpening(text: string): string {
    for (let start = Math.max(0, text.length - (this.roleTokens[0]?.length ?? 0)); start < text.length; start++) {
      const tail = text.slice(start);
      if (this.roleTokens.some((token) => token.startsWith(tail))) return text.slice(0, start) + OPENING + tail;
    }
    return text;
  }

  /** Cut inside each tag, since no token spans two parts. */
  private asText(text: string): string[] {
    const cuts = [0, ...Array.from(this.tags.find(text), ({ index }) => index + 1)];
    return cuts.map((start, at) => text.slice(start, cuts[at + 1]));
  }
}

function sourceOf(metadata: Metadata, name?: string): string | undefined {
  const source = metadata.string(name === undefined ? TEMPLATE_KEY : `${TEMPLATE_KEY}.${name}`, '');
  return source.trim() === '' ? undefined : source;
}

/** The default one, or else any that has a name. */
export function loadChatTemplate(metadata: Metadata, tokenizer: Tokenizer): ChatTemplate {
  const names = metadata.has(TEMPLATE_NAMES_KEY) ? [...metadata.strings(TEMPLATE_NAMES_KEY)] : [];
  const source = [undefined, 'default', ...names, 'tool_use'].map((name) => sourceOf(metadata, name)).find(Boolean);
  if (source) return new ChatTemplate(source, tokenizer);
  const ofOllama = 'Ollama keeps its templates outside the file, so pull such a model from the hub';
  throw new HexlingError('unsupported_model', `the model has no chat template; ${WITHOUT_TEMPLATE}. ${ofOllama}`);
}

/** Some models have a template of its own for tools. */
export function loadToolTemplate(metadata: Metadata, tokenizer: Tokenizer): ChatTemplate | undefined {
  const source = sourceOf(metadata, 'tool_use');
  return source === undefined ? undefined : new ChatTemplate(source, tokenizer);
}
