/** `hexling transcribe`: speech to text. */
import { basename } from 'node:path';
import { type Command, Option } from 'commander';
import type { Segment, TranscriptionRequest } from '../engine/types.js';
import { HexlingError } from '../errors.js';
import { formatHeader, formatSegment, TRANSCRIPT_FORMATS, type TranscriptFormat } from '../protocol/subtitles.js';
import { audioFileFrom } from './audio-input.js';
import { addEngineOptions, type EngineFlags, engineOptionsFrom, jsonOption, oneOf } from './options.js';
import { printJson, printNote, printText } from './output.js';
import { withProgressBar } from './progress-bar.js';

interface Flags extends EngineFlags, Pick<TranscriptionRequest, 'language' | 'translate' | 'prompt'> {
  readonly format?: TranscriptFormat;
  readonly json?: boolean;
}

type Cue = Pick<Segment, 'start' | 'end' | 'text'>;

interface Listeners extends Pick<TranscriptionRequest, 'onProgress'> {
  readonly onSegment: (segment: Cue) => void;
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

async function print(file: string, { format = 'text', json }: Flags, transcriber: Transcriber): Promise<void> {
  let printed = 0;
  const { text, language, seconds, segments } = await withProgressBar((report, clear) =>
    transcriber({
      onSegment(segment) {
        if (json) return;
        clear();
        printText((printed === 0 ? formatHeader(format) : '') + formatSegment(format, segment, printed++));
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

async function transcribe(file: string, flags: Flags): Promise<void> {
  if (flags.model === undefined) throw new HexlingError('usage', 'name a speech model, as in --model whisper-base');
  const { language, translate, prompt } = flags;
  const request = { audio: await audioFileFrom(file), language, translate, prompt };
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
    .description('turn speech into text')
    .argument('<file>', 'WAV, FLAC, MP3 or Ogg Opus; - for stdin')
    .option('--language <code>', 'the language that is spoken, such as de (default: detected)')
    .option('--translate', 'write it in English')
    .option('--prompt <text>', 'names and terms to expect, spelled as you want them')
    .addOption(
      new Option('--format <format>', `${TRANSCRIPT_FORMATS.join(', ')} (default: text)`)
        .argParser(oneOf(TRANSCRIPT_FORMATS))
        .conflicts('json'),
    );
  addEngineOptions(command).addOption(jsonOption()).action(transcribe);
}
