// An engine whose model wants to say a given text. The template, the constraint and the reading are the real ones.
import { setImmediate as nextTurn } from 'node:timers/promises';
import { planReply } from '../../agent/engine/chat/reply.js';
import { withoutMarks } from '../../agent/engine/grammar/symbols.js';
import { PromptEncoder } from '../../agent/engine/prompt-encoder.js';
import { TextStream } from '../../agent/engine/text-stream.js';
import type { Completion, GenerationRequest } from '../../agent/engine/types.js';
import { type GgufValue, ggufValue, Metadata } from '../../agent/model/gguf/metadata.js';
import { tokenizerMetadata } from './generated-metadata.js';
import { ScriptedEngine } from './scripted-engine.js';

const turns = (call: string, opening = '') =>
  `{% if tools %}<|im_start|>system\n{{ tools | tojson }}<|im_end|>{% endif %}{% for m in messages %}<|im_start|>{{ m.role }}
{{ m.content }}{% if m.tool_calls %}{% for c in m.tool_calls %}${call}{% endfor %}{% endif %}<|im_end|>{% endfor %}<|im_start|>assistant
${opening}`;
const switched = (otherwise: string) =>
  `{% if enable_thinking is false %}<think></think>{% else %}${otherwise}{% endif %}`;
const ARGUMENTS = '{{ c.function.arguments | tojson }}';

/** The least that shows each family's way with calls and thinking. */
export const TEMPLATES = {
  qwen3: turns(`<tool_call>{{ c.function.name }} ${ARGUMENTS}</tool_call>`, switched('')),
  qwen35: turns('<tool_call><function={{ c.function.name }}><parameter=></tool_call>', switched('<think>')),
  llama3: turns(`{"name": "{{ c.function.name }}", "parameters": ${ARGUMENTS} }`),
  alwaysThinking: turns('', '<think>'),
  plain: turns(''),
};

export function encoderFor(
  template: string,
  vocabulary: Iterable<[string, GgufValue]> = Object.entries(tokenizerMetadata(600)),
): PromptEncoder {
  const metadata = new Metadata(new Map([...vocabulary, ['tokenizer.chat_template', ggufValue.string(template)]]), 't');
  return new PromptEncoder({ gguf: { metadata }, context: 8192, vocabSize: Infinity });
}

export class RecitingEngine extends ScriptedEngine {
  /** The last request's prompt, control tokens included. */
  prompt = '';

  constructor(
    readonly prompts: PromptEncoder,
    public wanted = '',
  ) {
    super();
  }

  /** Fails where the constraint forbids the wanted text. */
  override async generate(asked: GenerationRequest): Promise<Completion> {
    this.requests.push(asked);
    const { request, tags, finish } = await planReply(asked, this.prompts);
    const { tokenizer } = this.prompts;
    const promptTokens = this.prompts.encode(request.prompt, request);
    this.prompt = promptTokens.map((id) => tokenizer.spellingOf(id)).join('');
    const wanted = [...tokenizer.encodeParts(tokenizer.special.control.split(this.wanted)), tokenizer.special.eos];
    const tokens = wanted.slice(0, request.maxTokens);
    const stream = new TextStream([]);
    let text = '';
    for (const token of tokens) {
      await (request.constraint?.ready() ?? nextTurn());
      const logits = new Float32Array(tokenizer.size);
      logits[token] = 1;
      request.constraint?.mask(logits);
      if (logits[token] < 0) throw new Error(`forbidden after ${JSON.stringify(withoutMarks(text))}`);
      request.constraint?.accept(token);
      const piece = tags?.get(token) ?? stream.push(tokenizer.bytesOf(token));
      text += piece;
      if (piece) request.onText?.(piece);
      if (request.signal?.aborted) break;
    }
    const timings = { queueMs: 0, firstTokenMs: 1, prefillTps: 1, decodeTps: 1, totalMs: 1 };
    const finishReason = tokens.length < wanted.length ? 'length' : 'stop';
    return finish({ text, tokens, promptTokens, finishReason, timings });
  }
}
