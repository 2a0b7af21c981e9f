import type { Command } from 'commander';
import { RANGES } from '../engine/request.js';
import { HexlingError } from '../errors.js';
import { imagePart } from '../operator/client/image-part.js';
import type { PromptMessage } from '../protocol/prompt.js';
import { addFleetOptions, askFleet, type FleetFlags, recordingFrom, requestFieldsFrom } from './ask-fleet.js';
import { addImageOptions, type ImageFlags, imagesFrom } from './image-input.js';
import { inRange, jsonOption, wholeNumber } from './options.js';
import { oneLine, printJson, printNote } from './output.js';
import { describeSpeed, printAnswer } from './print-answer.js';
import { addReplyOptions, type ReplyFlags, replyFieldsFrom } from './reply-options.js';
import { readStdin } from './text-input.js';

interface AskFlags extends FleetFlags, ReplyFlags, ImageFlags {
  readonly system?: string;
  readonly audio?: string;
  readonly maxTokens?: number;
  readonly temperature?: number;
  readonly seed?: number;
  readonly json?: boolean;
}

async function messagesFrom(words: string[], flags: AskFlags): Promise<PromptMessage> {
  const { system, audio, image = [] } = flags;
  if (words.length === 0 && audio === undefined && image.length === 0)
    throw new HexlingError('usage', 'there is no prompt; give text, --audio or --image');
  const typed = words.join(' ');
  if ([typed, audio, ...image].filter((name) => name === '-').length > 1)
    throw new HexlingError('usage', 'stdin can be the text or the audio or one picture, not both');
  const text = typed === '-' ? await readStdin() : typed;
  const instructions = system ? [{ role: 'system', content: system } as const] : [];
  const shown = (await imagesFrom(flags)).map(({ data, detail }) => imagePart(data, detail));
  if (audio === undefined && shown.length === 0)
    return system ? { messages: [...instructions, { role: 'user', content: text }] } : { prompt: text };
  const data = audio === undefined ? undefined : (await recordingFrom(audio)).toString('base64');
  const spoken = data === undefined ? [] : [{ type: 'input_audio', input_audio: { data } } as const];
  const written = text ? [{ type: 'text', text } as const] : [];
  return { messages: [...instructions, { role: 'user', content: [...shown, ...written, ...spoken] }] };
}

async function ask(words: string[], flags: AskFlags): Promise<void> {
  const prompt = {
    ...(await messagesFrom(words, flags)),
    ...(await replyFieldsFrom(flags)),
    ...requestFieldsFrom(flags),
    max_tokens: flags.maxTokens,
    temperature: flags.temperature,
    seed: flags.seed,
    stream: !flags.json,
  };
  await askFleet(flags, async (client, options) => {
    const done = await (flags.json ? client.ask(prompt, options) : printAnswer(client, prompt, options));
    if (flags.json) printJson(done);
    else
      printNote([...(done.transcripts ?? []).map((text) => `Heard: ${oneLine(text)}`), describeSpeed(done)].join('\n'));
    return done;
  });
}

export function register(program: Command): void {
  const command = program
    .command('ask')
    .description('send a prompt over MQTT and print the answer as it comes')
    .argument('[text...]', 'the prompt, or - to read it from stdin')
    .option('--model <name>', "which of the devices' models answers (default: the first)")
    .option('--system <text>', 'a system message')
    .option('--audio <file>', 'a recording that is the prompt, or follows its text; - for stdin')
    .option('--max-tokens <n>', 'the longest answer', wholeNumber(1))
    .option('--temperature <t>', '0 always takes the likeliest token', inRange(RANGES.temperature))
    .option('--seed <n>', 'makes sampling repeatable', inRange(RANGES.seed))
    .addOption(jsonOption());
  addFleetOptions(addReplyOptions(addImageOptions(command))).action(ask);
}
