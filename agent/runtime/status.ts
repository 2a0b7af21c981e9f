/** What a device and its loaded models report. */
import type { FaultKind } from '../backend/fault.js';

/** A transition worth telling an operator, such as a back end's fault. Its keys are published as they are. */
export interface EngineEvent {
  readonly type: string;
  readonly message: string;
  readonly [detail: string]: unknown;
}

export type EventListener = (event: EngineEvent) => void;

export interface BackendStatus {
  readonly name: string;
  readonly device: string;
  readonly emulated: boolean;
  readonly busyMs: number;
  readonly counters: Readonly<Record<string, number>>;
  /** SHA-256 of a plugin's executable. */
  readonly binaryHash?: string;
  /** Why it gets no layers of some kinds. */
  readonly refused?: readonly string[];
}

export interface QuarantineStatus {
  readonly backend: string;
  readonly cause: FaultKind;
  readonly reason: string;
  readonly faults: number;
  /** Its restarts are used up, so it stays out until it is cleared. */
  readonly permanent: boolean;
}

/** Of weights and state. */
export interface Traffic {
  /** Since the model was loaded. */
  readonly bytesRead: number;
  /** Of those, by batches with rows of a prompt. */
  readonly promptBytes: number;
  /** Over the latest tokens, without their prompts. */
  readonly bytesPerToken: number;
  /** Over the last ten seconds. */
  readonly bytesPerSecond: number;
}

export interface ModelStatus {
  /** What really runs, as ranges. */
  readonly placement: string;
  /** Only where prompts run elsewhere. */
  readonly prefillPlacement?: string;
  /** `boundaries` is how often a token passes between back ends. */
  readonly traffic: Traffic & { readonly boundaries: number };
  readonly backends: readonly BackendStatus[];
  readonly quarantined: readonly QuarantineStatus[];
  /** With one sequence. It cannot be loaded under a lower limit. */
  readonly leastBytes: number;
}
