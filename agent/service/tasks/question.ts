/** What a request asks, however it came: from its bytes to checked fields, with its media set apart. */
import { createHash } from 'node:crypto';
import { HexlingError } from '../../errors.js';
import { checkAudio } from '../../model/media/audio.js';
import { checkPicture } from '../../model/media/picture-file.js';
import type { Task } from '../../model/task.js';
import { validate } from '../../protocol/fields.js';
import { encodedBytes } from '../../protocol/media.js';
import { checkSize, parseExactly } from '../../protocol/payload.js';
import { audioPartsOf, imagePartsOf, type PromptMessage, promptSchema } from '../../protocol/prompt.js';
import { EXACT_KEYS } from '../../protocol/prompt-dialects.js';
import { type EmbedMessage, embedSchema, type TranscribeMessage, transcribeSchema } from '../../protocol/tasks.js';
import { sum } from '../../util/sum.js';
import { decodeText } from '../../util/text.js';
import type { Need } from '../models/pick.js';

/** In `prompt`, the SHA-256 of each medium stands in place of its base64. */
export type Question =
  | { readonly task?: undefined; readonly prompt: PromptMessage }
  | { readonly task: 'transcribe'; readonly prompt: TranscribeMessage }
  /** `texts` is the medium that holds the JSON of a long `input`. */
  | { readonly task: 'embed'; readonly prompt: EmbedMessage; readonly texts?: string };

/** By SHA-256. */
export type Media = Map<string, Uint8Array>;

export interface Asked {
  readonly question: Question;
  readonly media: Media;
}

export interface Limits {
  readonly textBytes: number;
  readonly mediaBytes: number;
  /** The key that sets `mediaBytes`. */
  readonly mediaKey: string;
  /** What messages call the request. */
  readonly subject: string;
}

// The second finds UTF-16 in either byte order.
const MEDIA_MARKS = ['input_audio', 'image_url'].flatMap((mark) => [
  Buffer.from(mark),
  Buffer.from(mark, 'utf16le').subarray(0, -1),
]);
const TOKEN_IDS = /"input"\s*:\s*\[[\s[]*\d/;

export const mostPayloadBytes = ({ textBytes, mediaBytes }: Limits): number => textBytes + encodedBytes(mediaBytes);

export function checkTextSize(bytes: number, { textBytes, subject }: Limits): void {
  checkSize(bytes, textBytes, subject, 'Shorten it, or raise prompts.max_bytes.');
}

export function checkAudioSize(bytes: number, { mediaBytes, mediaKey }: Limits): void {
  checkSize(bytes, mediaBytes, 'The audio', `Compress it, as to Opus or MP3, or raise ${mediaKey}.`);
}

/** Refuses by the size alone what cannot be within the limits. */
export function checkPayloadSize(task: Task, bytes: number, limits: Limits): void {
  const { mediaBytes, mediaKey, subject } = limits;
  if (task === 'embed') checkSize(bytes, mediaBytes, subject, `Send fewer texts at once, or raise ${mediaKey}.`);
  else if (bytes > mostPayloadBytes(limits)) {
    const taken = `${limits.textBytes} bytes of text and ${mediaBytes} of media`;
    const message = `${subject} has at least ${bytes} bytes, and this device takes ${taken}.`;
    throw new HexlingError('payload_too_large', `${message} Shorten or compress it, or raise ${mediaKey}.`);
  }
}

export function textOf(task: Task, payload: Buffer, limits: Limits): string {
  if (task === 'chat' && !MEDIA_MARKS.some((mark) => payload.includes(mark))) checkTextSize(payload.length, limits);
  checkPayloadSize(task, payload.length, limits);
  return decodeText(payload, limits.subject);
}

export function jsonOf(task: Task, text: string, { subject }: Limits): unknown {
  // Before parsing, which would refuse a long list only for its number of values.
  if (task === 'embed' && TOKEN_IDS.test(text)) {
    const remedy = "Send the texts: with LangChain's OpenAIEmbeddings, set check_embedding_ctx_length=False.";
    throw new HexlingError('invalid_request', `${subject} has the token ids of another model as its input. ${remedy}`);
  }
  return parseExactly(text, subject, EXACT_KEYS);
}

/** Gives the name under which `media` has it. */
export function addMedium(media: Media, bytes: Uint8Array): string {
  const sha256 = createHash('sha256').update(bytes).digest('hex');
  media.set(sha256, bytes);
  return sha256;
}

/** Refuses what its header shows to be no recording, before it takes a place in a queue or on the disk. */
export function addAudio(media: Media, bytes: Uint8Array, limits: Limits): string {
  checkAudioSize(bytes.length + sum([...media.values()].map(({ length }) => length)), limits);
  checkAudio(bytes);
  return addMedium(media, bytes);
}

/** The same for a picture. A conversation may show one many times, and it counts once. */
function addPicture(media: Media, bytes: Uint8Array, { mediaBytes, mediaKey }: Limits): string {
  checkPicture(bytes);
  const sha256 = addMedium(media, bytes);
  const total = sum([...media.values()].map(({ length }) => length));
  checkSize(
    total,
    mediaBytes,
    media.size > 1 ? 'The media of the prompt' : 'The picture',
    `Scale it down, or raise ${mediaKey}.`,
  );
  return sha256;
}

/** `payloadBytes` is the size of what `body` was read from. */
export function readQuestion(task: Task, body: unknown, payloadBytes: number, limits: Limits): Asked {
  const media: Media = new Map();
  const { subject } = limits;
  if (task === 'embed') {
    return { question: { task, prompt: validate(embedSchema, body, subject, 'invalid_request') }, media };
  }
  const setApart = (base64: string): string => addAudio(media, Buffer.from(base64, 'base64'), limits);
  let question: Question;
  if (task === 'transcribe') {
    const prompt = validate(transcribeSchema, body, subject, 'invalid_request');
    question = { task, prompt: { ...prompt, audio: setApart(prompt.audio) } };
  } else {
    question = { prompt: validate(promptSchema, body, subject, 'invalid_request') };
    for (const audio of audioPartsOf(question.prompt)) audio.data = setApart(audio.data);
    for (const image of imagePartsOf(question.prompt))
      image.url = addPicture(media, Buffer.from(image.url, 'base64'), limits);
  }
  checkTextSize(Math.min(payloadBytes, Buffer.byteLength(JSON.stringify(question.prompt))), limits);
  return { question, media };
}

/** The models that it takes to answer. */
export function needsOf({ task, prompt }: Question): Need[] {
  if (task) return [{ task, name: prompt.model }];
  const chat: Need = { task: 'chat', name: prompt.model };
  return audioPartsOf(prompt).length > 0 ? [chat, { task: 'transcribe' }] : [chat];
}
