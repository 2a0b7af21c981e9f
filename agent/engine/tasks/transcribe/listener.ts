/** One recording's way through the model: its language, each window's segments, and where the next window starts. */
import { recycleOutput } from '../../../backend/output-buffer.js';
import { HexlingError } from '../../../errors.js';
import { quoted } from '../../../model/gguf/format.js';
import { activeFrames } from '../../../model/media/activity.js';
import { FRAMES_PER_SECOND } from '../../../model/media/log-mel.js';
import type { Window } from '../../../model/media/windows.js';
import type { WhisperTokens } from '../../../model/whisper/tokens.js';
import type { Segment } from '../../types.js';
import { SLACK, seamOf } from './seam.js';
import { logSumExp } from './token-rules.js';
import { type Decoder, decodeWindow, type Vocabulary } from './window-decoder.js';

export interface Wish {
  /** Detected if absent. */
  readonly language?: string;
  readonly translate: boolean;
  /** Text that every window is heard after. */
  readonly prompt: readonly number[];
}

/** Where today's codes differ from Whisper's. */
const ALIASES = new Map(Object.entries({ jv: 'jw', nb: 'no', fil: 'tl', iw: 'he' }));

/** Whisper's code for a tag such as `pt-BR`, or undefined for `auto`. */
export function languageOf(tag: string, { languages }: WhisperTokens, model: string): string | undefined {
  const [given] = tag.trim().toLowerCase().split(/[-_]/);
  const code = ALIASES.get(given) ?? given;
  if (code === '' || code === 'auto') return undefined;
  if (code === 'en' || languages.has(code)) return code;
  const remedy =
    languages.size > 0
      ? 'give a code such as en, de or zh, or leave it out to have it detected'
      : 'it knows only English, so use a multilingual model';
  throw new HexlingError('invalid_request', `${model} does not know the language ${quoted(tag)}; ${remedy}`);
}

export class Listener {
  /** Once it is known. The first window with speech decides. */
  language?: string;
  private overlap: readonly number[] = [];
  /** The frame at which the last segment ended. */
  private reached = 0;

  constructor(
    private readonly vocabulary: Vocabulary,
    private readonly wish: Wish,
  ) {
    this.language = vocabulary.tokens.languages.size === 0 ? 'en' : wish.language;
  }

  /** `next` is the frame of the recording at which the next window starts. */
  async listen(window: Window, decoder: Decoder): Promise<{ segments: Segment[]; next: number }> {
    const { tokens } = this.vocabulary;
    const { start, rise } = window;
    const opening = await decoder([tokens.start]);
    const noSpeech = Math.exp(opening[tokens.noSpeech] - logSumExp(opening));
    const language =
      this.language ??
      [...tokens.languages].reduce((best, each) => (opening[each[1]] > opening[best[1]] ? each : best))[0];
    recycleOutput(opening);
    const attempt = await decodeWindow(
      decoder,
      this.vocabulary,
      { prefix: this.prefix(language), overlap: this.overlap },
      noSpeech,
    );
    const { kept, next, overlap } = seamOf(attempt?.phrases ?? [], window, this.vocabulary.mostTokens / 2);
    this.overlap = overlap;
    if (!attempt) return { segments: [], next: start + next };

    const secondsAt = (frame: number): number => {
      this.reached = Math.max(this.reached, start + Math.min(frame, rise.length));
      return this.reached / FRAMES_PER_SECOND;
    };
    const { temperature, meanLogprob, compressionRatio } = attempt;
    const quality = { temperature, meanLogprob, compressionRatio, noSpeech };
    const segments = kept
      // What is said to lie in silence was not said.
      .filter(
        ({ text, start: from, end = rise.length }) => text.trim() && activeFrames(rise, from - SLACK, end + SLACK) > 0,
      )
      .map(({ start: from, end = rise.length, ...said }) => ({
        start: secondsAt(from),
        end: secondsAt(end),
        ...said,
        ...quality,
      }));
    if (segments.length > 0) this.language = language;
    return { segments, next: start + next };
  }

  private prefix(language: string): number[] {
    const { tokens } = this.vocabulary;
    const { prompt, translate } = this.wish;
    const languageToken = tokens.languages.get(language);
    const task = languageToken === undefined ? [] : [languageToken, translate ? tokens.translate : tokens.transcribe];
    return [...(prompt.length > 0 ? [tokens.previous, ...prompt] : []), tokens.start, ...task];
  }
}
