/** Asks through a client, and prints the answer as it comes. */
import type { AskOptions, HexlingClient, Prompt } from '../control/client/client.js';
import type { DoneMessage } from '../control/protocol/messages.js';
import { printNote, printText } from './output.js';
import { printToolCalls, requireWhole, thoughtPrinter } from './reply-options.js';

export async function printAnswer(client: HexlingClient, prompt: Prompt, options: AskOptions): Promise<DoneMessage> {
  let printed = '';
  const { onReasoning, end: endThought } = thoughtPrinter();
  const onText = (text: string): void => {
    endThought();
    printed += text;
    printText(text);
  };
  const done = await client.ask(prompt, { ...options, onText, onReasoning }).finally(() => {
    endThought();
    if (printed && !printed.endsWith('\n')) printText('\n');
  });
  if (printed !== done.text) {
    printNote('The first answer broke off. This is the whole one:');
    printText(`${done.text}\n`);
  }
  printToolCalls(done.tool_calls);
  if (typeof prompt !== 'string') requireWhole(prompt, done.finish_reason);
  return done;
}

export function describeSpeed({ usage, timings, device, model, finish_reason }: DoneMessage): string {
  const ending = { length: ', cut at the limit', cancelled: ', cancelled', stop: '', tool_calls: '' }[finish_reason];
  const speed = `${timings.decode_tps} tokens/s, the first after ${Math.round(timings.first_token_ms)} ms`;
  return `${usage.completion_tokens} tokens${ending}; ${speed} (${model} on ${device})`;
}
