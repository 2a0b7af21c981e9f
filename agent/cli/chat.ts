/** A conversation on a terminal. */
import { createInterface } from 'node:readline';
import { HexlingError } from '../errors.js';
import type { HexlingClient } from '../operator/client/client.js';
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
    private readonly settings: { readonly max_tokens: number; readonly temperature: number },
  ) {}

  /** Prints the answer and its speed. The oldest turns make way when the context is full. */
  async ask(question: string, signal?: AbortSignal): Promise<void> {
    for (let forgotten = 0; ; forgotten += 2) {
      const messages: Turn[] = [...this.history.slice(forgotten), { role: 'user', content: question }];
      try {
        const done = await printAnswer(this.client, { ...this.settings, messages }, { signal });
        printNote(`\n${describeSpeed(done)}`);
        if (forgotten > 0) printNote('The context is full, so the model no longer sees the oldest turns.');
        this.history = [...messages, { role: 'assistant', content: done.text }];
        return;
      } catch (error) {
        const tooLong = error instanceof HexlingError && ['context_exceeded', 'payload_too_large'].includes(error.code);
        if (!tooLong || messages.length === 1) throw error;
      }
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
