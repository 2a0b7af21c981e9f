/** What an op is given when its layer loads, and what it leaves. */
import type { OpState, SessionOptions } from '../../../agent/backend/backend.js';
import type { Layer, Weight } from '../../../agent/model/ops.js';
import type { Gpu } from '../gpu.js';
import type { Scratch } from '../scratch.js';
import type { Step } from '../step.js';
import type { Variant } from '../variants.js';
import type { Part } from '../weights/matrices.js';

/** What it allocates is freed when the layer is dropped. */
export interface Loading {
  readonly gpu: Gpu;
  readonly scratch: Scratch;
  readonly session: SessionOptions;
  readonly variant: Variant;
  readonly layer: Layer;
  /** The most rows that the layer runs on at once. */
  readonly rows: number;
  allocate(bytes: number, what: string): GPUBuffer;
  /** A buffer with these values. Without them, a stub. */
  vector(values?: Float32Array): GPUBuffer;
  matrix(weight: Weight): Promise<readonly Part[]>;
}

/** What an op remembers of each slot. */
export interface State {
  copy(step: Step, from: number, to: number, length: number): void;
  /** Before a save: applies the speculative rows before the position of the step's one empty span. */
  settle?(step: Step): void;
  save(slot: number, length: number): Promise<OpState>;
  restore(slot: number, length: number, bytes: Uint8Array): void;
}

/** Adds an op's launches to a step. */
export type Encode = (step: Step) => void;

export interface StatefulOp {
  readonly encode: Encode;
  readonly state: State;
}
