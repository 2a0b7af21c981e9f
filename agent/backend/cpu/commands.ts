/** What the back end and its threads say to each other. */
import type { ErrorCode } from '../../errors.js';
import type { Layer } from '../../model/ops.js';
import type { LayerState, RunRequest, SessionOptions } from '../backend.js';
import type { Pace } from './jobs.js';
import type { Variant } from './variants.js';

export interface ThreadSetup {
  readonly thread: number;
  readonly counters: Int32Array;
  readonly session: SessionOptions;
}

export type Command =
  | { readonly call: 'choose'; readonly modules: ReadonlyMap<Variant, WebAssembly.Module> }
  | {
      readonly call: 'attach';
      readonly arena: number;
      readonly memory: WebAssembly.Memory;
      readonly module: WebAssembly.Module;
    }
  | { readonly call: 'detach'; readonly arena: number }
  | { readonly call: 'load'; readonly layer: Layer; readonly arena: number; readonly base: number }
  | { readonly call: 'drop'; readonly layer: number }
  | ({ readonly call: 'run'; readonly pace?: Pace } & Omit<RunRequest, 'input' | 'bytesPerSecond'>)
  | { readonly call: 'copy'; readonly from: number; readonly to: number; readonly length: number }
  | { readonly call: 'save'; readonly layer: number; readonly slot: number; readonly length: number }
  | { readonly call: 'restore'; readonly layer: number; readonly slot: number; readonly state: LayerState };

export type Reply = { readonly value: unknown } | { readonly code: ErrorCode; readonly message: string };
