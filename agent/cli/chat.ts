/** A conversation on a terminal. */
import { createInterface } from 'node:readline';
import { HexlingError } from '../errors.js';
import type { HexlingClient } from '../operator/client/client.js';
import type { DoneMessage } from '../protocol/messages.js';
import { printError, printNote } from './output.js';
import { describeSpeed, printAnswer } from './print-answer.js';

interface Turn {
  readonly role: 'user' | 'assistant';
  readonly content: string;
}

export class Conversation {
  private history: Turn[] = [];

  constructor(
    private readonly client: HexlingClient,
    private readonly settings: { readonly max_tokens?: number; readonly temperature: number },
  ) {}

  /** Prints the answer and its speed. The oldest turns make way when the context is full. */
  async ask(question: string, signal?: AbortSignal): Promise<void> {
    const whole: Turn[] = [...this.history, { role: 'user', content: question }];
    const { sent, done } = await this.send(whole, signal);
    const kept = sent.slice(done.truncated_messages ?? 0);
    const forgotten = (whole.length - kept.length) / 2;
    printNote(`\n${describeSpeed(done)}`);
    if (forgotten > 0) {
      const turns = forgotten === 1 ? 'the oldest turn' : `the ${forgotten} oldest turns`;
      printNote(`The context is full, so the model no longer sees ${turns}.`);
    }
    this.history = [...kept, { role: 'assistant', content: done.text }];
  }

  /** A large context holds more than a payload does. Each such refusal halves the turns. */
  private async send(messages: Turn[], signal?: AbortSignal): Promise<{ sent: Turn[]; done: DoneMessage }> {
    try {
      const done = await printAnswer(this.client, { ...this.settings, messages, truncation: 'auto' }, { signal });
      return { sent: messages, done };
    } catch (error) {
      if (!(error instanceof HexlingError && error.code === 'payload_too_large') || messages.length === 1) throw error;
      return this.send(messages.slice(2 * Math.ceil((messages.length - 1) / 4)), signal);
    }
  }
}

/** Ctrl-C stops an answer, and leaves when there is none. So does Ctrl-D. */
export async function chat(conversation: Conversation): Promise<void> {
  const terminal = createInterface({ input: process.stdin, output: process.stdout, prompt: '\n> ' });
  let answering: AbortController | undefined;
  let open = true;
  terminal.on('SIGINT', () => (answering ? answering.abort() : terminal.close()));
  terminal.on('close', () => {
    open = false;
  });
  printNote('\nAsk something else, or press Ctrl-D to leave.');
  terminal.prompt();
  for await (const line of terminal) {
    answering = new AbortController();
    if (line.trim()) await conversation.ask(line, answering.signal).catch((error) => printError(error.message));
    answering = undefined;
    if (open) terminal.prompt();
  }
  printNote('');
}
