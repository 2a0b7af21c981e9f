/** Folds every kind of RoPE scaling into one frequency per pair and one magnitude. */
import { HexlingError } from '../../errors.js';
import { quoted } from '../gguf/format.js';
import { damaged } from '../gguf/metadata.js';
import { type Settings, unsupported } from './settings.js';
import type { Tensors } from './tensors.js';

export interface Rotation {
  readonly frequencies: Float32Array;
  readonly magnitude: number;
}

interface Scaling {
  /** What multiplies a pair's frequency. */
  scale(pair: number): number;
  readonly magnitude: number;
}

const UNSCALED: Scaling = { scale: () => 1, magnitude: 1 };

/** The context before any scaling stretched it. */
export function originalContext(settings: Settings): number {
  const trained = settings.count('context_length', undefined, 1, 2 ** 31);
  // Old converters wrote 0 for "not given".
  return settings.count('rope.scaling.original_context_length', 0, 0, 2 ** 31) || trained;
}

function stretch(settings: Settings): number {
  const key = settings.has('rope.scaling.factor') ? 'rope.scaling.factor' : 'rope.scale_linear';
  return settings.number(key, 0) === 0 ? 1 : settings.positive(key);
}

/** The longest context that the model was trained for. A YaRN model's file often states only the one before scaling. */
export function trainedContext(settings: Settings): number {
  const stated = settings.count('context_length', undefined, 1, 2 ** 31);
  const isYarn = settings.string('rope.scaling.type', '') === 'yarn';
  if (!isYarn || !settings.has('rope.scaling.original_context_length')) return stated;
  return Math.max(stated, Math.min(2 ** 31, Math.floor(originalContext(settings) * stretch(settings))));
}

/**
 * Converters write two config keys to this one: a factor of YaRN's usual magnitude, and a replacement of it. The file
 * does not say which, so only two values are clear: the usual magnitude itself, and the factor that cancels it.
 */
function yarnMagnitude(settings: Settings, usual: number): number {
  const key = 'rope.scaling.yarn_attn_factor';
  const value = settings.positive(key, usual);
  if (Math.abs(value / usual - 1) < 1e-3) return usual;
  if (Math.abs(value * usual - 1) < 1e-3) return 1;
  throw new HexlingError(
    'unsupported_model',
    `${settings.path}: ${key} (${Number(value.toPrecision(6))}) may multiply YaRN's magnitude or replace it, and a guess would spoil the answers; make the file from its safetensors with \`hexling convert\``,
  );
}

/** YaRN's usual magnitude, with its logarithm multiplied by `weight`. */
export function yarnGrowth(settings: Settings, weight = 1): number {
  return 1 + 0.1 * weight * Math.log(Math.max(1, stretch(settings)));
}

/** Pairs that turn often within the original context keep their speed, slow ones are stretched, and the rest blend. */
function yarn(settings: Settings, dimensions: number, base: number): Scaling {
  const factor = stretch(settings);
  const pairTurning = (turns: number) =>
    (dimensions * Math.log(originalContext(settings) / (2 * Math.PI * turns))) / (2 * Math.log(base));
  const [down, up] = settings.boolean('rope.scaling.yarn_truncate', true) ? [Math.floor, Math.ceil] : [Number, Number];
  const low = Math.max(0, down(pairTurning(settings.positive('rope.scaling.yarn_beta_fast', 32))));
  const high = Math.min(dimensions - 1, up(pairTurning(settings.positive('rope.scaling.yarn_beta_slow', 1))));
  return {
    scale(pair) {
      const stretched = Math.min(1, Math.max(0, (pair - low) / Math.max(0.001, high - low)));
      return 1 - stretched + stretched / factor;
    },
    magnitude: yarnMagnitude(settings, yarnGrowth(settings)),
  };
}

function readScaling(settings: Settings, dimensions: number, base: number): Scaling {
  const type = settings.string('rope.scaling.type', 'linear');
  if (type === 'yarn') return yarn(settings, dimensions, base);
  if (type === 'longrope') return UNSCALED;
  const factor = stretch(settings);
  if (type === 'none') return UNSCALED;
  if (type === 'linear') return { scale: () => 1 / factor, magnitude: 1 };
  throw unsupported(settings.path, `the model uses RoPE scaling of the type ${quoted(type)}`);
}

/** What divides each frequency: Llama 3's factors, or long RoPE's, which are chosen once, by the configured context. */
function divisors(settings: Settings, tensors: Tensors, pairs: number, context: number): Float32Array | undefined {
  if (tensors.has('rope_freqs.weight')) return tensors.vector('rope_freqs.weight', pairs);
  if (!tensors.has('rope_factors_long.weight') && settings.string('rope.scaling.type', '') !== 'longrope') return;
  const long = tensors.vector('rope_factors_long.weight', pairs);
  const short = tensors.vector('rope_factors_short.weight', pairs);
  return context > originalContext(settings) ? long : short;
}

function rotatedDimensions(settings: Settings, key: string, headSize: number): number {
  const dimensions = settings.count(key, headSize, 2, headSize);
  if (dimensions % 2 !== 0) throw settings.invalid(key, `is ${dimensions}, which is odd`);
  return dimensions;
}

/** Of the blocks that have a window. They see near positions only, and so are never scaled. */
export function windowRotation(settings: Settings, headSize: number): Rotation {
  const pairs = rotatedDimensions(settings, 'rope.dimension_count_swa', headSize) / 2;
  const base = settings.positive('rope.freq_base_swa', 10_000);
  return { frequencies: Float32Array.from({ length: pairs }, (_, pair) => base ** (-pair / pairs)), magnitude: 1 };
}

export async function readRotation(
  settings: Settings,
  tensors: Tensors,
  headSize: number,
  context: number,
): Promise<Rotation> {
  const dimensions = rotatedDimensions(settings, 'rope.dimension_count', headSize);
  const base = settings.positive('rope.freq_base', 10_000);
  const scaling = readScaling(settings, dimensions, base);
  const factors = divisors(settings, tensors, dimensions / 2, context);
  await tensors.fillVectors();
  const frequencies = Float32Array.from(
    { length: dimensions / 2 },
    (_, pair) => (base ** ((-2 * pair) / dimensions) * scaling.scale(pair)) / (factors?.[pair] ?? 1),
  );
  if (!frequencies.every(Number.isFinite)) throw damaged(settings.path, 'its RoPE settings give no finite frequencies');
  return { frequencies, magnitude: scaling.magnitude * settings.positive('rope.scaling.attn_factor', 1) };
}
