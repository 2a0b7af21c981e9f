/** The families that we run, by their `general.architecture`. */
import { HexlingError } from '../../errors.js';
import { quoted } from '../gguf/format.js';
import type { Metadata } from '../gguf/metadata.js';
import type { Family } from './block.js';
import { gemma3 } from './gemma3.js';
import { gemma4 } from './gemma4.js';
import { granite } from './granite.js';
import { lfm2 } from './lfm2.js';
import { llama } from './llama.js';
import { mistral3 } from './mistral3.js';
import { phi3 } from './phi3.js';
import { qwen2 } from './qwen2.js';
import { qwen3 } from './qwen3.js';
import { qwen35 } from './qwen35.js';
import { unsupported } from './settings.js';
import { smollm3 } from './smollm3.js';

/** The decoders. */
export const FAMILIES = {
  llama,
  qwen2,
  qwen3,
  phi3,
  qwen35,
  gemma3,
  gemma4,
  granite,
  lfm2,
  smollm3,
  mistral3,
} satisfies Record<string, Family>;

export type FamilyName = keyof typeof FAMILIES;

export type Architecture = FamilyName | 'bert' | 'whisper';

export const FAMILY_NAMES = Object.keys(FAMILIES) as readonly FamilyName[];

const ARCHITECTURES: readonly Architecture[] = [...FAMILY_NAMES, 'bert', 'whisper'];

export function familyOf(metadata: Metadata): Architecture {
  const kind = metadata.string('general.type', 'model');
  if (kind === 'adapter') {
    const remedy = "merge it into its base model with llama.cpp's llama-export-lora";
    throw new HexlingError('unsupported_model', `${metadata.path} is a LoRA adapter file, not a model; ${remedy}`);
  }
  // A key outside the architecture's prefix, which would otherwise pass as a description.
  const rotated = [...metadata.keys()].find((key) => /(^|\.)hadamard\./.test(key));
  if (rotated !== undefined) {
    throw unsupported(metadata.path, `its weights are stored under a Hadamard rotation (${quoted(rotated)})`);
  }
  if (['imatrix', 'mmproj', 'clip-vision'].includes(kind)) {
    const remedy = "use the model's main GGUF file";
    throw new HexlingError('unsupported_model', `${metadata.path} is a model's ${kind} file, not a model; ${remedy}`);
  }
  const name = metadata.string('general.architecture');
  const family = ARCHITECTURES.find((each) => each === name);
  if (family) return family;
  throw new HexlingError(
    'unsupported_model',
    `${metadata.path}: unknown model family ${quoted(name)}; use a model of one of ${ARCHITECTURES.join(', ')}`,
  );
}
