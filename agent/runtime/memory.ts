/** What a model needs and what the device has left. One that would not fit is refused: the kernel's refusal is a kill. */
import type { SessionOptions } from '../backend/backend.js';
import { cpuMemoryBytes } from '../backend/cpu/support.js';
import { type MemoryRoom, readMemoryRoom } from '../device/memory.js';
import { HexlingError } from '../errors.js';
import { stateBytes } from '../model/layer.js';
import type { Model } from '../model/model.js';
import type { Layer } from '../model/ops.js';
import { formatBytes } from '../model/progress.js';
import { sum } from '../util/sum.js';
import { type EngineSettings, SettingError } from './settings.js';

/** For the JavaScript heap's growth, logits in flight and a plugin's process. */
const HEADROOM_BYTES = 64e6;
const SMALLEST_CONTEXT = 2;

/** The cause of a refusal that unloading other models would not change. */
const TOO_LARGE = Symbol('too large');

export function neverFits(error: unknown): boolean {
  return error instanceof Error && (error.cause === TOO_LARGE || neverFits(error.cause));
}

export function outOfMemory(message: string, isTooLarge: boolean): HexlingError {
  return new HexlingError('out_of_memory', message, { cause: isTooLarge ? TOO_LARGE : undefined });
}

/** `taken` is what other models may have come to use. */
export interface Room extends MemoryRoom {
  readonly taken?: number;
}

type Subject = Pick<Model, 'name' | 'layers' | 'whisper'> & { readonly hostBytes?: number };

/** Counts every layer as on the CPU: a board's accelerators share its memory, and a fault moves their layers there. */
export function memoryNeed({ layers, hostBytes = 0 }: Subject, session: SessionOptions): number {
  return cpuMemoryBytes(layers, session) + hostBytes + HEADROOM_BYTES;
}

function largestContext(model: Subject, session: SessionOptions, bytes: number): number {
  let [fits, tooLarge] = [0, session.context];
  while (tooLarge - fits > 1) {
    const context = Math.floor((fits + tooLarge) / 2);
    if (memoryNeed(model, { ...session, context }) <= bytes) fits = context;
    else tooLarge = context;
  }
  return fits;
}

export function requireMemory(model: Subject, session: SessionOptions, room: Room): void {
  const need = memoryNeed(model, session);
  if (need <= room.availableBytes) return;
  const cache = session.slots * model.layers.reduce((sum, layer) => sum + stateBytes(layer, session.context), 0);
  const parts = `${formatBytes(need - cache)} of weights and working memory, ${formatBytes(cache)} of cache`;
  const whose = room.limitFile
    ? `the ${formatBytes(room.limitBytes)} that ${room.limitFile} allows`
    : `this machine's ${formatBytes(room.limitBytes)}`;
  const context = largestContext(model, session, room.availableBytes);
  const remedy =
    context >= SMALLEST_CONTEXT && !model.whisper
      ? `the largest context that fits is ${context} (--context ${context})`
      : `no context fits, so ${room.limitFile ? 'raise that limit' : 'free some memory'} or use a smaller model or weight type`;
  throw outOfMemory(
    `${model.name} needs ${formatBytes(need)} with a context of ${session.context} (${parts}), but ${formatBytes(room.availableBytes)} is free of ${whose}; ${remedy}`,
    need > room.availableBytes + (room.taken ?? Infinity),
  );
}

/** What each loaded model may come to use. The kernel's figures do not show it, as a slot takes memory only as it fills. */
export class MemoryLedger {
  readonly reserved = new Map<object, number>();
  /** What was free before any model was loaded. */
  private capacity = 0;

  /** For a further model. */
  async room(): Promise<Room> {
    const room = await readMemoryRoom();
    if (this.reserved.size === 0 || room.availableBytes > this.capacity) this.capacity = room.availableBytes;
    const availableBytes = Math.max(0, Math.min(room.availableBytes, this.capacity - this.takenBeside()));
    return { ...room, availableBytes, taken: this.takenBeside() };
  }

  /** What a further model may take, of `room` and under the limit in its settings. */
  async available(options: Pick<EngineSettings, 'memoryMb'> & { settings?: EngineSettings }): Promise<number> {
    const memoryMb = options.settings?.memoryMb ?? options.memoryMb ?? Number.POSITIVE_INFINITY;
    return Math.min((await this.room()).availableBytes, 1e6 * memoryMb - this.takenBeside());
  }

  shareOf(holder?: object): MemoryShare {
    return { capacity: this.capacity, taken: this.takenBeside(holder) };
  }

  private takenBeside(holder?: object): number {
    return sum([...this.reserved].map(([each, bytes]) => (each === holder ? 0 : bytes)));
  }
}

/** The bytes that all models have, and those that the others have taken. */
export interface MemoryShare {
  readonly capacity: number;
  readonly taken: number;
}

export interface Budget {
  /** For one copy of the model. */
  readonly needBytes: number;
  readonly spareBytes: number;
  /** Fewer than the session's under a low memory limit, which keeps the model on the CPU. */
  readonly usableSlots: number;
  /** Whether the layers that draft have room too. */
  readonly drafts: boolean;
}

/**
 * The CPU pays only for the sequences in use, so there a low limit leaves fewer. An accelerator allocates them all when
 * it loads a layer.
 */
export function budgetOf(
  model: Subject & { readonly draftLayers?: readonly Layer[] },
  session: SessionOptions,
  { capacity, taken }: MemoryShare,
  memoryMb = Number.POSITIVE_INFINITY,
  accelerated = true,
): Budget {
  const limit = 1e6 * memoryMb - taken;
  const drafting = { ...model, layers: [...model.layers, ...(model.draftLayers ?? [])] };
  const drafts = memoryNeed(drafting, { ...session, slots: accelerated ? session.slots : 1 }) <= limit;
  const needOf = (slots: number): number => memoryNeed(drafts ? drafting : model, { ...session, slots });
  let usableSlots = session.slots;
  while (!accelerated && usableSlots > 1 && needOf(usableSlots) > limit) usableSlots--;
  const needBytes = needOf(usableSlots);
  const spareBytes = Math.max(0, Math.min(limit, capacity - taken) - needBytes);
  if (needBytes <= limit) return { needBytes, spareBytes, usableSlots, drafts };
  const sequences = usableSlots > 1 ? `${usableSlots} sequences` : 'a context';
  const beside = taken > 0 ? ` beside ${Math.ceil(taken / 1e6)} MB of other models` : '';
  const reason = `${model.name} needs ${Math.ceil(needBytes / 1e6)} MB with ${sequences} of ${session.context} tokens${beside}, not ${memoryMb}; allow that much, or use a smaller model or context`;
  const cause = needBytes > 1e6 * memoryMb ? TOO_LARGE : undefined;
  throw new SettingError('memoryMb', 'out_of_memory', reason, { cause });
}
