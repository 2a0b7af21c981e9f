/** Turns each form of prompt into token ids, and refuses one that leaves no room for an answer. */
import { HexlingError } from '../errors.js';
import { loadChatTemplate, loadToolTemplate } from '../model/chat-template.js';
import type { Metadata } from '../model/gguf/metadata.js';
import type { Model } from '../model/model.js';
import type { Part } from '../model/tokenizer/special-tokens.js';
import { hasVocabulary, loadTokenizer, type Tokenizer } from '../model/tokenizer/tokenizer.js';
import { Conversations } from './chat/conversation.js';
import { truncate } from './chat/truncation.js';
import type { ReplyOptions } from './chat/types.js';
import { DEFAULTS, NO_LIMIT } from './request.js';
import type { ChatMessage, GenerationRequest, Prompt } from './types.js';
import { expandImages, type Measured } from './vision/prompt-images.js';

const SHORT_LIST = 256;

/** `measured` is for messages with images. */
type EncodeOptions = ReplyOptions & { readonly measured?: Measured };
type Lengths = Pick<GenerationRequest, 'maxTokens' | 'answerTokens'>;

export class PromptEncoder {
  readonly tokenizer?: Tokenizer;
  private readonly metadata: Metadata;
  private readonly context: number;
  private loaded?: Conversations;

  constructor({ gguf, context, vocabSize }: Model) {
    this.metadata = gguf.metadata;
    this.context = context;
    if (hasVocabulary(gguf.metadata)) this.tokenizer = loadTokenizer(gguf.metadata, vocabSize);
  }

  /** Not at start: a model whose template is missing or broken still continues text. */
  get conversations(): Conversations {
    const [metadata, tokenizer] = [this.metadata, this.requireTokenizer()];
    this.loaded ??= new Conversations(loadChatTemplate(metadata, tokenizer), () =>
      loadToolTemplate(metadata, tokenizer),
    );
    return this.loaded;
  }

  requireTokenizer(): Tokenizer {
    if (this.tokenizer) return this.tokenizer;
    throw new HexlingError('unsupported_model', 'the model has no vocabulary; give it token ids');
  }

  encode(prompt: Prompt, options: EncodeOptions = {}): number[] {
    const ids = 'tokens' in prompt ? [...prompt.tokens] : this.encodeText(prompt, options);
    if (ids.length === 0) throw new HexlingError('invalid_request', 'the prompt is empty; give some text to continue');
    if (ids.length >= this.context) throw this.tooLong(ids.length, '', options);
    return ids;
  }

  /** Without the oldest turns, as far as that leaves room for the answer, which is given half the context at most. */
  truncate(messages: readonly ChatMessage[], options: EncodeOptions & Lengths): readonly ChatMessage[] {
    const { answerTokens = DEFAULTS.maxTokens, maxTokens = answerTokens } = options;
    // "No limit" asks for whatever room there is.
    const room = Math.min(maxTokens === NO_LIMIT ? answerTokens : maxTokens, this.context >> 1);
    return truncate(messages, this.context - room, (kept) => {
      try {
        return this.encode({ messages: kept }, options).length;
      } catch (error) {
        if (error instanceof HexlingError && error.counts) return error.counts.prompt_tokens;
        throw error;
      }
    });
  }

  /** The lengths at which a prompt's messages end, and last its own. No message can hold the tokens that mark them. */
  messageEnds(ids: readonly number[]): number[] {
    const { endOfTurn, control } = this.tokenizer?.special ?? {};
    // Some templates have no end of turn before the first answer, only the next role's token.
    const marks = ids.some((id) => endOfTurn?.has(id)) ? endOfTurn : new Set(control?.ids.values());
    return ids.flatMap((id, at) => ((at > 0 && marks?.has(id)) || at === ids.length - 1 ? at + 1 : []));
  }

  private encodeText(prompt: Exclude<Prompt, { tokens: unknown }>, options: EncodeOptions): number[] {
    const tokenizer = this.requireTokenizer();
    let parts: Part[];
    if ('text' in prompt) {
      parts = [...tokenizer.special.control.split(prompt.text)];
    } else {
      this.refuseEarly(prompt.messages, options);
      parts = this.conversations.render(prompt.messages, options);
      if (options.measured) parts = expandImages(parts, prompt.messages, options.measured, tokenizer);
    }

    // This runs on the event loop, so the work is bounded by the context and not by the prompt.
    const limit = 2 * this.context;
    const bytes = parts.reduce<number>(
      (sum, part) => sum + (typeof part === 'string' ? Buffer.byteLength(part) : 0),
      0,
    );
    const fewest = Math.ceil(bytes / tokenizer.longestToken);
    if (fewest >= this.context) throw this.tooLong(fewest, 'at least ');
    const whole = parts.map((part) => (typeof part === 'string' ? tokenizer.withStandIns(part) : part));
    const ids = tokenizer.encodeParts(whole, limit);
    if (ids.length > limit) throw this.tooLong(ids.length, 'at least ', options);
    return tokenizer.withBos(ids);
  }

  /** Some templates take time by the square of the messages, so a long list's later half is tried first. */
  private refuseEarly(messages: readonly ChatMessage[], options: EncodeOptions): void {
    const { length } = messages;
    if (length <= SHORT_LIST) return;
    // Each message costs at least a token.
    const fewest =
      length >= this.context ? length : this.encodeText({ messages: messages.slice(length >> 1) }, options).length;
    if (fewest >= this.context) throw this.tooLong(fewest, 'at least ');
  }

  private tooLong(count: number, bound: string, { measured }: EncodeOptions = {}): HexlingError {
    const remedy = measured ? 'shorten the prompt, send fewer images or lower their detail,' : 'shorten the prompt';
    return new HexlingError(
      'context_exceeded',
      `the prompt has ${bound}${count} tokens, and the context of ${this.context} must hold the answer too; ${remedy} or raise the context`,
      { counts: { prompt_tokens: count, context_tokens: this.context } },
    );
  }
}
