/** `POST /v1/audio/transcriptions` and `/v1/audio/translations`. */
import { randomUUID } from 'node:crypto';
import { z } from 'zod';
import type { Segment } from '../../engine/types.js';
import { HexlingError } from '../../errors.js';
import {
  booleanField,
  choiceField,
  listField,
  numberField,
  section,
  textField,
  validate,
} from '../../protocol/fields.js';
import type { TranscriptMessage } from '../../protocol/messages.js';
import { formatTranscript } from '../../protocol/subtitles.js';
import { addAudio, checkTextSize, type Media } from '../tasks/question.js';
import { answerCall, type RouteCall, sendEvent } from './call.js';
import { sendJson } from './errors.js';

const formSchema = section({
  file: z.instanceof(Blob, { error: 'must be an audio file, sent with a file name' }),
  model: textField().optional(),
  language: textField().optional(),
  prompt: textField().optional(),
  response_format: choiceField(['json', 'text', 'srt', 'vtt', 'verbose_json']).default('json'),
  stream: booleanField().optional(),
  user: textField().optional(),
  timestamp_granularities: listField(z.literal('segment', 'must be "segment": words have no times')).optional(),
  // Taken for OpenAI's sake. The decoder chooses both itself.
  temperature: numberField(0, 1).optional(),
  chunking_strategy: z.unknown().optional(),
  include: z.never('is not supported').optional(),
});

/** A list comes as several entries of `name[]`, and an object as `name[key]`. An empty text counts as absent. */
function fieldsOf(form: FormData): Record<string, unknown> {
  const fields = new Map<string, unknown>();
  for (const [key, value] of form) {
    const [name] = key.split('[');
    if (key.endsWith('[]') && fields.has(name)) fields.set(name, `${fields.get(name)},${value}`);
    else if (value !== '') fields.set(name, value);
  }
  return Object.fromEntries(fields);
}

function verbose(
  { text, language, duration }: TranscriptMessage,
  segments: readonly Segment[],
  translate: boolean,
): object {
  const name = language && new Intl.DisplayNames('en', { type: 'language' }).of(language)?.toLowerCase();
  return {
    task: translate ? 'translate' : 'transcribe',
    language: translate ? 'english' : (name ?? ''),
    duration,
    text,
    segments: segments.map((segment, id) => ({
      id,
      seek: Math.round(100 * segment.start),
      start: segment.start,
      end: segment.end,
      text: segment.text,
      tokens: segment.tokens,
      temperature: segment.temperature,
      avg_logprob: segment.meanLogprob,
      compression_ratio: segment.compressionRatio,
      no_speech_prob: segment.noSpeech,
    })),
  };
}

export async function createTranscript(call: RouteCall, translate: boolean): Promise<void> {
  const { bodies, response } = call;
  const form = validate(formSchema, fieldsOf(await bodies.form('transcribe', call)), 'The form', 'invalid_request');
  const { file, model, language, prompt, user, stream, response_format: format } = form;
  checkTextSize(Buffer.byteLength([model, language, prompt, user].join('')), bodies.limits);
  if (stream && format !== 'json' && format !== 'text') {
    throw new HexlingError(
      'invalid_request',
      `The format ${format} cannot be streamed. Use json, or leave out stream.`,
    );
  }
  const media: Media = new Map();
  const audio = addAudio(media, new Uint8Array(await file.arrayBuffer()), bodies.limits);
  const question = { task: 'transcribe', prompt: { audio, model, language, prompt, user, translate } } as const;
  const segments: Segment[] = [];
  const done = await answerCall<TranscriptMessage>(
    call,
    `transcribe-${randomUUID()}`,
    { question, media },
    {
      onSegment(segment) {
        const delta = segments.push(segment) === 1 ? segment.text.trimStart() : segment.text;
        if (stream) sendEvent(call, { type: 'transcript.text.delta', delta });
      },
    },
  );
  if (stream) {
    sendEvent(call, { type: 'transcript.text.done', text: done.text });
    return void response.end('data: [DONE]\n\n');
  }
  if (format === 'json') return sendJson(response, 200, { text: done.text });
  if (format === 'verbose_json') return sendJson(response, 200, verbose(done, segments, translate));
  response.writeHead(200, { 'content-type': 'text/plain; charset=utf-8' });
  response.end(format === 'text' ? `${done.text}\n` : formatTranscript(format, segments));
}
