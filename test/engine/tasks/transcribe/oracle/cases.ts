// What the oracle and the test both run.
import type { TranscriptionRequest } from '../../../../../agent/engine/types.js';
import { SPEECH } from '../../../../support/audio.js';
import { publicData } from '../../../../support/requirements.js';

/** For whisper-tiny. A recording that is missing has no path. */
export const RECORDINGS: Record<string, { path?: string } & Pick<TranscriptionRequest, 'translate' | 'prompt'>> = {
  jfk: { path: publicData('audio/jfk.wav') },
  english: { path: SPEECH.english.path },
  prompted: { path: SPEECH.english.path, prompt: 'VALVE. PRESSURE. MAIN TANK.' },
  german: { path: SPEECH.german.path },
  translated: { path: SPEECH.german.path, translate: true },
};

/** For the generated models. */
export const TOKENS = [50_258, 50_300, 50_400, 17, 4000];

/** Of the encoder's output and of the logits, every so many values are kept. Both are primes. */
export const STRIDES = { encoder: 1153, logits: 521 };
