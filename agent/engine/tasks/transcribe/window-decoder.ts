/** Turns a window that the encoder has heard into text: greedily, and again with some chance if that loops or makes no sense. */
import { deflateSync } from 'node:zlib';
import { recycleOutput } from '../../../backend/output-buffer.js';
import type { Tokenizer } from '../../../model/tokenizer/tokenizer.js';
import { FRAMES_PER_TIMESTAMP, type WhisperTokens } from '../../../model/whisper/tokens.js';
import { Sampler } from '../../sampling.js';
import { applyRules, logSumExp } from './token-rules.js';

export interface Vocabulary {
  readonly tokenizer: Pick<Tokenizer, 'decode'>;
  readonly tokens: WhisperTokens;
  readonly nonSpeech: readonly number[];
  /** Half of the decoder's context. The other half is for a prompt. */
  readonly mostTokens: number;
}

/** Gives the logits after the last of the tokens. */
export type Decoder = (tokens: readonly number[]) => Promise<Float32Array>;

/** What the decoder reads before it writes. */
export interface Opening {
  /** A prompt, the start, the language and the task. */
  readonly prefix: readonly number[];
  /** Text that the window is known to start with. It is left out of the phrases. */
  readonly overlap: readonly number[];
}

/** Text between two timestamps, which count frames from the window's start. */
export interface Phrase {
  readonly start: number;
  /** Undefined if the text broke off. */
  readonly end?: number;
  readonly text: string;
  readonly tokens: readonly number[];
}

export interface Attempt {
  readonly phrases: readonly Phrase[];
  readonly temperature: number;
  readonly meanLogprob: number;
  readonly compressionRatio: number;
  /** The model stopped by itself, and not at the limit. */
  readonly isWhole: boolean;
}

const TEMPERATURES = [0, 0.2, 0.4, 0.6, 0.8, 1];
/** Text that deflates by more than this repeats itself. */
const MOST_COMPRESSION = 2.4;
const LEAST_LOGPROB = -1;
/** Above this chance of no speech, text counts only if the model is sure of it. */
const DOUBTFUL_NO_SPEECH = 0.6;
const SURE_LOGPROB = -0.5;

const PLAIN_DRAW = { topK: 0, topP: 1, minP: 0, repeatPenalty: 1, presencePenalty: 0, frequencyPenalty: 0 };

function compressionOf(text: string): number {
  return Buffer.byteLength(text) / deflateSync(text).length;
}

function phrasesOf(written: readonly number[], { tokenizer, tokens: { firstTimestamp } }: Vocabulary): Phrase[] {
  const frameOf = (token: number): number => FRAMES_PER_TIMESTAMP * (token - firstTimestamp);
  const stamps = [...written.keys()].filter((at) => written[at] >= firstTimestamp);
  return stamps.flatMap((from, index) => {
    const to = stamps.at(index + 1);
    const tokens = written.slice(from + 1, to);
    const end = to === undefined ? undefined : frameOf(written[to]);
    // An overlap leaves its times behind.
    return tokens.length > 0 || (from === 0 && end !== undefined)
      ? { start: frameOf(written[from]), end, text: tokenizer.decode(tokens), tokens }
      : [];
  });
}

async function attempt(decoder: Decoder, vocabulary: Vocabulary, { prefix, overlap }: Opening, temperature: number) {
  // The seed is fixed, so that a request which is run again after a restart gives the same segments.
  const sampler = new Sampler({ ...PLAIN_DRAW, temperature, seed: 10 * temperature }, []);
  const tokens = overlap.length > 0 ? [vocabulary.tokens.firstTimestamp, ...overlap] : [];
  const given = tokens.length;
  let [logprob, isWhole] = [0, false];
  while (!isWhole && tokens.length < vocabulary.mostTokens) {
    const logits = await decoder([...prefix, ...tokens]);
    applyRules(logits, tokens, vocabulary.tokens, vocabulary.nonSpeech);
    const token = sampler.next(logits);
    logprob += logits[token] - logSumExp(logits);
    recycleOutput(logits);
    isWhole = token === vocabulary.tokens.end;
    if (!isWhole) tokens.push(token);
  }
  const phrases = phrasesOf(tokens.toSpliced(1, overlap.length), vocabulary);
  const compressionRatio = compressionOf(phrases.map(({ text }) => text).join(''));
  return { phrases, temperature, meanLogprob: logprob / (tokens.length - given + 1), compressionRatio, isWhole };
}

/** When every attempt is poor. People do repeat themselves, but then the text ends, where a loop runs to the limit. */
function leastBad(attempts: readonly Attempt[]): Attempt {
  const sane = attempts.filter(({ isWhole, compressionRatio }) => isWhole || compressionRatio <= MOST_COMPRESSION);
  if (sane.length > 0) return sane.reduce((best, each) => (each.meanLogprob > best.meanLogprob ? each : best));
  const [first] = attempts;
  const loopsAt = first.phrases.findIndex(
    ({ text, end }, at) =>
      end === undefined || compressionOf(text) > MOST_COMPRESSION || text === first.phrases[at - 1]?.text,
  );
  return { ...first, phrases: first.phrases.slice(0, loopsAt < 0 ? undefined : loopsAt) };
}

/** Undefined if the window holds no speech. `noSpeech` is the chance of that, as the model gave it. */
export async function decodeWindow(
  decoder: Decoder,
  vocabulary: Vocabulary,
  opening: Opening,
  noSpeech: number,
): Promise<Attempt | undefined> {
  const attempts: Attempt[] = [];
  for (const temperature of TEMPERATURES) {
    const made = await attempt(decoder, vocabulary, opening, temperature);
    const loops = made.compressionRatio > MOST_COMPRESSION;
    if (noSpeech > DOUBTFUL_NO_SPEECH && (loops || made.meanLogprob < SURE_LOGPROB)) return undefined;
    if (!loops && made.meanLogprob >= LEAST_LOGPROB) return made;
    attempts.push(made);
  }
  return leastBad(attempts);
}
