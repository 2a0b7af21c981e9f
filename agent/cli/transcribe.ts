/** `hexling transcribe`: speech to text, here or on the fleet. */
import { basename } from 'node:path';
import { type Command, Option } from 'commander';
import type { Segment, TranscriptionRequest } from '../engine/types.js';
import { HexlingError } from '../errors.js';
import { formatHeader, formatSegment, TRANSCRIPT_FORMATS, type TranscriptFormat } from '../protocol/subtitles.js';
import { addFleetOptions, askFleet, type FleetFlags, recordingFrom, requestFieldsFrom, runsHere } from './ask-fleet.js';
import { audioFileFrom } from './audio-input.js';
import { addEngineOptions, type EngineFlags, engineOptionsFrom, jsonOption, oneOf } from './options.js';
import { printJson, printNote, printText } from './output.js';
import { withProgressBar } from './progress-bar.js';

interface Flags extends EngineFlags, FleetFlags, Pick<TranscriptionRequest, 'language' | 'translate' | 'prompt'> {
  readonly format?: TranscriptFormat;
  readonly json?: boolean;
}

type Cue = Pick<Segment, 'start' | 'end' | 'text'>;

interface Listeners extends Pick<TranscriptionRequest, 'onProgress'> {
  readonly onSegment: (segment: Cue) => void;
  readonly onUpload: (done: number, total: number) => void;
}

interface Result {
  readonly text: string;
  readonly language?: string;
  readonly seconds: number;
  readonly segments: readonly Cue[];
}

type Transcriber = (listeners: Listeners) => Promise<Result>;

/** A shorter recording is heard in one go. */
const LEAST_PROGRESS_SECONDS = 30;
const LEAST_PROGRESS_BYTES = 1_000_000;

async function print(file: string, { format = 'text', json }: Flags, transcriber: Transcriber): Promise<void> {
  let printed = 0;
  const { text, language, seconds, segments } = await withProgressBar((report, clear) =>
    transcriber({
      onSegment(segment) {
        if (json) return;
        clear();
        printText((printed === 0 ? formatHeader(format) : '') + formatSegment(format, segment, printed++));
      },
      onUpload(done, total) {
        if (total > LEAST_PROGRESS_BYTES) report({ stage: 'upload', subject: basename(file), done, total });
      },
      onProgress(done, total) {
        if (total > LEAST_PROGRESS_SECONDS) report({ stage: 'transcribe', subject: basename(file), done, total });
      },
    }),
  );
  if (json) {
    const cues = segments.map((each) => ({ start: each.start, end: each.end, text: each.text }));
    printJson({ text, language: language ?? null, duration: seconds, segments: cues });
  } else if (segments.length === 0) {
    printText(formatHeader(format));
    printNote('No speech was heard.');
  }
}

async function transcribeOnFleet(file: string, flags: Flags): Promise<void> {
  const { language, translate, prompt, json } = flags;
  const recording = { ...requestFieldsFrom(flags), audio: await recordingFrom(file), language, translate, prompt };
  await print(file, flags, async ({ onSegment, onProgress, onUpload }) => {
    const listeners = { onSegment: json ? undefined : onSegment, onProgress, onUpload };
    const done = await askFleet(flags, (client, options) => client.transcribe(recording, { ...options, ...listeners }));
    if (done.finish_reason === 'cancelled') throw new HexlingError('interrupted', 'The transcript is cut short.');
    return { ...done, language: done.language ?? undefined, seconds: done.duration };
  });
}

async function transcribeHere(file: string, flags: Flags): Promise<void> {
  const { language, translate, prompt } = flags;
  const request = {
    audio: await audioFileFrom(file),
    language,
    translate,
    prompt,
    timeoutMs: requestFieldsFrom(flags).timeout_ms,
  };
  const { openEngine } = await import('../engine/engine.js');
  const engine = await openEngine({ ...(await engineOptionsFrom(flags)), task: 'transcribe' });
  try {
    await print(file, flags, (listeners) => engine.transcribe({ ...request, ...listeners }));
  } finally {
    await engine.close();
  }
}

export function register(program: Command): void {
  const command = program
    .command('transcribe')
    .description('turn speech into text: here with --model, and otherwise on the fleet')
    .argument('<file>', 'WAV, FLAC, MP3 or Ogg Opus; - for stdin')
    .option('--language <code>', 'the language that is spoken, such as de (default: detected)')
    .option('--translate', 'write it in English')
    .option('--prompt <text>', 'names and terms to expect, spelled as you want them')
    .addOption(
      new Option('--format <format>', `${TRANSCRIPT_FORMATS.join(', ')} (default: text)`)
        .argParser(oneOf(TRANSCRIPT_FORMATS))
        .conflicts('json'),
    );
  addFleetOptions(addEngineOptions(command))
    .addOption(jsonOption())
    .action((file: string, flags: Flags) => (runsHere(command) ? transcribeHere : transcribeOnFleet)(file, flags));
}
