/** The log lines for the start and the end of a prompt. */
import type { Logger } from 'pino';
import type { FinalMessage } from '../../protocol/messages.js';
import type { Question } from '../tasks/question.js';

// The messages of other errors may quote the prompt.
const SAFE_TO_LOG = ['backend_failed', 'out_of_memory', 'io_failed', 'internal'];

export function logAccepted(log: Logger, id: string, { task, prompt }: Question, withText: boolean): void {
  log.debug({ id, task }, 'Accepted a prompt');
  if (withText && !task) log.info({ id, prompt: prompt.messages ?? prompt.prompt }, 'Prompt');
}

export function logFinal(log: Logger, final: FinalMessage, withText: boolean): void {
  const { id } = final;
  if (final.type === 'done') {
    const { task, finish_reason, usage, timings } = final;
    log.info({ id, task, finish_reason, usage, timings, text: withText ? final.text : undefined }, 'Answered');
  } else {
    const reason = withText || SAFE_TO_LOG.includes(final.code) ? final.message : undefined;
    log.warn({ id, code: final.code, reason }, 'A prompt failed');
  }
}
