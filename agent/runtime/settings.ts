/** What can be changed in a running engine, in mid-answer too. */
import type { PowerMode, Unit } from '../backend/backend.js';
import { type ErrorCode, HexlingError, messageOf } from '../errors.js';
import type { LayerCaps } from '../placement/placement.js';

export const SPECULATION_MODES = ['off', 'ngram', 'mtp', 'auto'] as const;

export interface EngineSettings {
  readonly placement?: string;
  /** Overrides `placement` for prompts. */
  readonly prefillPlacement?: string;
  /** The kinds of back end that may be given layers. The CPU takes what is left, listed or not. */
  readonly backends?: readonly string[];
  readonly power?: PowerMode;
  readonly activations?: 'int8' | 'f32';
  readonly threads?: number;
  /** Of weights, state and working memory, on all back ends together. */
  readonly memoryMb?: number;
  /** Of weights and state that are read, prompts included. */
  readonly bytesPerSecond?: number;
  /** Generated tokens, of all requests together. */
  readonly tokensPerSecond?: number;
  readonly speculation?: (typeof SPECULATION_MODES)[number];
}

/** A refusal of settings. The message gives the reason and does not repeat the key. */
export class SettingError extends HexlingError {
  constructor(
    readonly key: keyof EngineSettings,
    code: ErrorCode,
    reason: string,
    options?: ErrorOptions,
  ) {
    super(code, reason, options);
  }
}

/** Runs `work`, and lays an expected failure of it at the door of one setting. */
export async function blaming<T>(key: keyof EngineSettings, work: () => T | Promise<T>): Promise<T> {
  try {
    return await work();
  } catch (error) {
    if (error instanceof SettingError || !(error instanceof HexlingError) || error.code === 'unavailable') throw error;
    throw new SettingError(key, error.code, messageOf(error), { cause: error });
  }
}

/** The best placement under some caps, beside the one in force. */
export interface Proposal {
  /** Layers by kind of back end. */
  readonly layers: Readonly<Record<string, number>>;
  /** Predicted milliseconds per generated token, with its share of the prompt. Per token read, if none are generated. */
  readonly msPerToken: number;
  readonly currentMsPerToken: number;
  readonly movedLayers: number;
  /** Predicted time that the move takes. */
  readonly moveMs: number;
}

/** Caps and duty outlast `Engine.configure`, and bind the models that are loaded later too. */
export interface ThermalLevers {
  /** The unit that each kind of back end heats. */
  readonly units: ReadonlyMap<string, Unit>;
  /** Layers by kind of back end, as they run now. */
  layers(): Readonly<Record<string, number>>;
  /** Moves nothing. The first call may take seconds, to start and profile other back ends; answers go on meanwhile. */
  propose(caps: LayerCaps): Promise<Proposal>;
  /** Replaces the caps, and resolves when the layers have moved. They bind a fixed placement too. `{}` lifts them. */
  cap(caps: LayerCaps): Promise<Proposal>;
  /** The share of the time in which the device computes: 1 is full speed, and 0 holds every answer where it is. */
  setDuty(duty: number): void;
}
