/** Which token may come next in a window's text. These are the rules that Whisper's authors decode with. */
import type { Tokenizer } from '../../../model/tokenizer/tokenizer.js';
import type { WhisperTokens } from '../../../model/whisper/tokens.js';

/** One second. */
const LATEST_FIRST_TIMESTAMP = 50;
/** A token so far below the likeliest adds nothing to a sum. */
const NEGLIGIBLE = 20;

/** Subtitles mark speakers, music and noises with these, and Whisper learned from subtitles. */
const MARKS = [
  ...'"#()*+/:;<=>@[\\]^_`{|}~「」『』',
  ...`<< >> <<< >>> -- --- -( -[ (' (" (( )) ((( ))) [[ ]] {{ }} ♪♪ ♪♪♪`.split(' '),
];
/** Each is several tokens, of which the first is enough. */
const NOTES = [...'♩♪♫♬♭♮♯'];

export function nonSpeechTokens(tokenizer: Tokenizer): number[] {
  const spellings = (marks: readonly string[]) => marks.flatMap((mark) => [mark, ` ${mark}`]);
  const whole = [...spellings(MARKS), ' -', " '"]
    .map((text) => tokenizer.encode(text))
    .filter((ids) => ids.length === 1);
  return [...new Set([...whole, ...spellings(NOTES).map((text) => tokenizer.encode(text))].map(([id]) => id))];
}

function highestOf(logits: Float32Array): number {
  let highest = -Infinity;
  for (let id = 0; id < logits.length; id++) if (logits[id] > highest) highest = logits[id];
  return highest;
}

export function logSumExp(logits: Float32Array): number {
  const highest = highestOf(logits);
  let sum = 0;
  for (let id = 0; id < logits.length; id++)
    if (logits[id] > highest - NEGLIGIBLE) sum += Math.exp(logits[id] - highest);
  return highest + Math.log(sum);
}

/** Sets the logits of the tokens that may not follow `written` to -Infinity. A segment is `<start> text <end>`. */
export function applyRules(
  logits: Float32Array,
  written: readonly number[],
  { end, firstTimestamp }: WhisperTokens,
  nonSpeech: readonly number[],
): void {
  const forbid = (from: number, to?: number) => logits.fill(-Infinity, from, to);
  for (const id of nonSpeech) logits[id] = -Infinity;
  forbid(end + 1, firstTimestamp);
  if (written.length === 0) {
    forbid(0, firstTimestamp);
    forbid(firstTimestamp + LATEST_FIRST_TIMESTAMP + 1);
    return;
  }
  const isTimestamp = (token = firstTimestamp): boolean => token >= firstTimestamp;
  const hasClosed = isTimestamp(written.at(-1)) && !isTimestamp(written.at(-2));
  if (hasClosed) forbid(0, end);
  else if (isTimestamp(written.at(-1))) forbid(firstTimestamp);
  // Time never runs back, and a segment takes some.
  forbid(firstTimestamp, (written.findLast(isTimestamp) as number) + (hasClosed ? 0 : 1));
  // The chance of a timestamp is spread over many tokens, so they count together.
  if (logSumExp(logits.subarray(firstTimestamp)) > highestOf(logits.subarray(0, firstTimestamp))) {
    forbid(0, firstTimestamp);
  }
}
