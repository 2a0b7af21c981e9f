/** From a question of any task to its `done` message. */
import type { AnyDone } from '../../protocol/messages.js';
import type { Config } from '../config/schema.js';
import { answerChat } from './chat.js';
import { answerEmbed } from './embed.js';
import type { Question } from './question.js';
import type { Run } from './run.js';
import { answerTranscribe } from './transcribe.js';

export function timeoutOf({ prompt }: Question, { timeout_seconds }: Config['prompts']): number | undefined {
  return prompt.timeout_ms ?? (timeout_seconds && Math.ceil(timeout_seconds * 1000));
}

export function answer(question: Question, run: Run): Promise<AnyDone> {
  if (question.task === 'embed') return answerEmbed(question.prompt, question.texts, run);
  if (question.task === 'transcribe') return answerTranscribe(question.prompt, run);
  return answerChat(question.prompt, run);
}
