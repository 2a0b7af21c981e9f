// The generated requests, on their way from the wire to a prompt's text.
import { createHash } from 'node:crypto';
import { Conversations } from '../../../../agent/engine/chat/conversation.js';
import { ChatTemplate } from '../../../../agent/model/chat-template.js';
import { loadTokenizer } from '../../../../agent/model/tokenizer/tokenizer.js';
import { promptSchema } from '../../../../agent/protocol/prompt.js';
import { chatMessagesOf, replyOptionsOf } from '../../../../agent/service/tasks/reply-options.js';
import { smallMetadata } from '../../../support/vocabularies.js';

/** The generator's. */
export const DAY = new Date(2030, 0, 2, 12);

export const hashOf = (text: string) => createHash('sha256').update(text).digest('hex').slice(0, 8);

/** Every tag that the template spells is a control token. */
export function rendererFor(source: string) {
  const tags = source.match(/<\|[\w"]+\|?>|<\w+\|>|<\/?(?:think|tool_\w+|\w+_of_\w+)>|\[\/?[A-Z_]{4,}\]/g) ?? [];
  const tokenizer = loadTokenizer(smallMetadata([], [...new Set(tags)]));
  const conversations = new Conversations(new ChatTemplate(source, tokenizer));
  const parts = (request: object) => {
    const prompt = promptSchema.parse(request);
    return conversations.render(chatMessagesOf(prompt, []), replyOptionsOf(prompt));
  };
  const text = (request: object) =>
    parts(request)
      .map((part) => (typeof part === 'number' ? tokenizer.spellingOf(part) : part))
      .join('');
  return { conversations, parts, text };
}
