/** Asks through a client, and prints the answer as it comes. */
import { randomUUID } from 'node:crypto';
import { answerChanged } from '../operator/client/answer-text.js';
import type { AskOptions, HexlingClient, Prompt } from '../operator/client/client.js';
import type { DoneMessage } from '../protocol/messages.js';
import { printNote, printText } from './output.js';
import { printToolCalls, requireWhole, thoughtPrinter } from './reply-options.js';

export async function printAnswer(
  client: HexlingClient,
  prompt: Exclude<Prompt, string>,
  options: AskOptions,
): Promise<DoneMessage> {
  const id = prompt.id ?? randomUUID();
  let printed = '';
  const { onReasoning, end: endThought } = thoughtPrinter();
  const onText = (text: string): void => {
    endThought();
    printed += text;
    printText(text);
  };
  const endLine = (): void => {
    endThought();
    if (printed && !printed.endsWith('\n')) printText('\n');
    printed = '';
  };
  const onRestart = (part: 'text' | 'reasoning'): void => {
    // What has gone into a pipe cannot be taken back.
    if (part === 'text' && !process.stdout.isTTY) throw answerChanged(id);
    if (part === 'text') endLine();
    printNote(`\nThe ${part} broke off. This is all of it:`);
  };
  const done = await client.ask({ ...prompt, id }, { ...options, onText, onReasoning, onRestart }).finally(endLine);
  printToolCalls(done.tool_calls);
  if (typeof prompt !== 'string') requireWhole(prompt, done.finish_reason);
  return done;
}

export function describeSpeed({ usage, timings, device, model, finish_reason }: DoneMessage): string {
  const ending = { length: ', cut at the limit', cancelled: ', cancelled', stop: '', tool_calls: '' }[finish_reason];
  const speed = `${timings.decode_tps} tokens/s, the first after ${Math.round(timings.first_token_ms)} ms`;
  return `${usage.completion_tokens} tokens${ending}; ${speed} (${model} on ${device})`;
}
