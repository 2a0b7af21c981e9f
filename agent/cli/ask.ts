import { buffer } from 'node:stream/consumers';
import type { Command } from 'commander';
import { RANGES } from '../engine/request.js';
import { decodeText } from '../util/text.js';
import {
  addBrokerOptions,
  addTargetOptions,
  type BrokerFlags,
  connectOptionsFrom,
  type TargetFlags,
} from './broker-options.js';
import { decimal, inRange, jsonOption, wholeNumber } from './options.js';
import { printJson, printNote } from './output.js';
import { describeSpeed, printAnswer } from './print-answer.js';
import { addReplyOptions, type ReplyFlags, replyFieldsFrom } from './reply-options.js';

interface AskFlags extends BrokerFlags, TargetFlags, ReplyFlags {
  readonly model?: string;
  readonly system?: string;
  readonly maxTokens?: number;
  readonly temperature?: number;
  readonly seed?: number;
  readonly id?: string;
  readonly timeout?: number;
  readonly wait: number;
  readonly json?: boolean;
}

const CANCEL_GRACE_MS = 2000;

async function readStdin(): Promise<string> {
  return decodeText(await buffer(process.stdin), 'Standard input')
    .replaceAll('\r\n', '\n')
    .trim();
}

async function ask(words: string[], flags: AskFlags): Promise<void> {
  const { cancelledElsewhere, HexlingClient } = await import('../operator/client/client.js');
  const typed = words.join(' ');
  const content = typed === '-' ? await readStdin() : typed;
  const user = { role: 'user', content } as const;
  const prompt = {
    ...(await replyFieldsFrom(flags)),
    id: flags.id,
    model: flags.model,
    ...(flags.system ? { messages: [{ role: 'system' as const, content: flags.system }, user] } : { prompt: content }),
    max_tokens: flags.maxTokens,
    temperature: flags.temperature,
    seed: flags.seed,
    timeout_ms: flags.timeout && Math.ceil(flags.timeout * 1000),
    stream: !flags.json,
  };
  const client = await HexlingClient.connect(await connectOptionsFrom(flags));
  const interrupt = new AbortController();
  process.once('SIGINT', () => {
    interrupt.abort();
    setTimeout(() => client.close(), CANCEL_GRACE_MS).unref();
  });
  const { device, group } = flags;
  const options = { device, group, waitMs: Math.ceil(flags.wait * 1000), signal: interrupt.signal };
  try {
    const done = await (flags.json ? client.ask(prompt, options) : printAnswer(client, prompt, options));
    if (flags.json) printJson(done);
    else printNote(describeSpeed(done));
    if (done.finish_reason === 'cancelled' && !interrupt.signal.aborted) throw cancelledElsewhere();
  } finally {
    await client.close();
  }
  if (interrupt.signal.aborted) process.exitCode = 1;
}

export function register(program: Command): void {
  const command = program
    .command('ask')
    .description('send a prompt over MQTT and print the answer as it comes')
    .argument('<text...>', 'the prompt, or - to read it from stdin')
    .option('--model <name>', "which of the devices' models answers (default: the first)")
    .option('--system <text>', 'a system message')
    .option('--max-tokens <n>', 'the longest answer', wholeNumber(1))
    .option('--temperature <t>', '0 always takes the likeliest token', inRange(RANGES.temperature))
    .option('--seed <n>', 'makes sampling repeatable', inRange(RANGES.seed))
    .option('--id <id>', 'the request id; asking again with it gives the stored answer')
    .option('--timeout <seconds>', 'how long the device may take', decimal(0.001, 86_400))
    .option('--wait <seconds>', 'how long to wait for a device to take the prompt', decimal(0.001, 86_400), 10)
    .addOption(jsonOption());
  addBrokerOptions(addTargetOptions(addReplyOptions(command))).action(ask);
}
