/** Whisper's control tokens. They follow the text tokens in one order, so the vocabulary's size gives their ids. */

/** In the order of their tokens. The last came with large-v3. */
export const LANGUAGES: readonly string[] = [
  'en zh de es ru ko fr ja pt tr pl ca nl ar sv it id hi fi vi he uk el ms cs ro da hu ta no th ur hr bg lt la mi',
  'ml cy sk te fa lv bn sr az sl kn et mk br eu is hy ne mn bs kk sq sw gl mr pa si km sn yo so af oc ka be tg sd',
  'gu am yi lo uz fo ht ps tk nn mt sa lb my bo tl mg as tt haw ln ha ba jw su yue',
].flatMap((line) => line.split(' '));

/** From 0 to 30 seconds. */
export const TIMESTAMPS = 1501;
export const FRAMES_PER_TIMESTAMP = 2;

const AFTER_LANGUAGES = ['translate', 'transcribe', 'startoflm', 'startofprev', 'nospeech', 'notimestamps'];

/** Text tokens and languages, by the vocabulary's size. The English models have language tokens, but never use them. */
const LAYOUTS = new Map([
  [51_864, { end: 50_256, languages: 99, isMultilingual: false }],
  [51_865, { end: 50_257, languages: 99, isMultilingual: true }],
  [51_866, { end: 50_257, languages: 100, isMultilingual: true }],
]);

export const VOCABULARY_SIZES = [...LAYOUTS.keys()];

export interface WhisperTokens {
  /** Ends a window's text. Every token below it is text. */
  readonly end: number;
  readonly start: number;
  /** By code. Empty for a model of English alone. */
  readonly languages: ReadonlyMap<string, number>;
  readonly translate: number;
  readonly transcribe: number;
  /** Comes before a prompt. */
  readonly previous: number;
  readonly noSpeech: number;
  readonly firstTimestamp: number;
  /** Of all the tokens from `end` on. */
  readonly spellings: readonly string[];
}

/** Undefined for a size that no Whisper has. */
export function whisperTokens(size: number): WhisperTokens | undefined {
  const layout = LAYOUTS.get(size);
  if (!layout) return undefined;
  const codes = LANGUAGES.slice(0, layout.languages);
  const names = ['endoftext', 'startoftranscript', ...codes, ...AFTER_LANGUAGES];
  const times = Array.from({ length: TIMESTAMPS }, (_, step) => (step / 50).toFixed(2));
  const idOf = (name: string): number => layout.end + names.indexOf(name);
  return {
    end: layout.end,
    start: idOf('startoftranscript'),
    languages: new Map(layout.isMultilingual ? codes.map((code) => [code, idOf(code)]) : []),
    translate: idOf('translate'),
    transcribe: idOf('transcribe'),
    previous: idOf('startofprev'),
    noSpeech: idOf('nospeech'),
    firstTimestamp: layout.end + names.length,
    spellings: [...names, ...times].map((name) => `<|${name}|>`),
  };
}
