/** How many sequences an engine keeps. What the user did not ask for gives way when memory is short. */
import { MAX_SPECULATIVE_ROWS, type SessionOptions } from '../backend/backend.js';
import { isRecurrent } from '../model/layer.js';
import type { Model } from '../model/model.js';
import type { Layer } from '../model/ops.js';
import { memoryNeed } from './memory.js';

export const DEFAULT_PARALLEL = 4;
/** Beyond those of running requests, for prefixes and rollbacks. */
const MOST_SPARE_SLOTS = 4;
const MOST_SLOTS = 64;
const DEFAULT_BUDGET_BYTES = 2000e6;
/** Of the memory that the model leaves free. The rest is for the board's other programs. */
const DEFAULT_SHARE = 0.25;

export interface SlotPlan extends Pick<SessionOptions, 'slots' | 'maxOutputs'> {
  readonly parallel: number;
  /** Whether the layers that draft have room too. */
  readonly drafts: boolean;
}

export interface SlotOptions {
  /** Requests that run at once. By default 4, or as many as `cacheMb` has room for. */
  readonly parallel?: number;
  /** Memory for sequences beyond the first: running requests, kept prefixes and a recurrent model's rollbacks. */
  readonly cacheMb?: number;
  readonly prefixReuse?: boolean;
}

/** Only what was asked for by name. */
export function leanestPlan({ parallel = 1 }: SlotOptions): SlotPlan {
  return { slots: parallel, maxOutputs: parallel, parallel, drafts: false };
}

export function planSlots(
  model: Pick<Model, 'name' | 'layers'>,
  draftLayers: readonly Layer[],
  session: Omit<SessionOptions, 'slots' | 'maxOutputs'>,
  availableBytes: number,
  options: SlotOptions,
): SlotPlan {
  const lean = leanestPlan(options);
  const maxOutputs = Math.max(1 + MAX_SPECULATIVE_ROWS, lean.maxOutputs);
  const need = (extra: readonly Layer[], slots: number): number =>
    memoryNeed({ ...model, layers: [...model.layers, ...extra] }, { ...session, slots, maxOutputs });
  if (need([], lean.slots) > availableBytes) return lean;

  const drafts = draftLayers.length > 0 && need(draftLayers, lean.slots) <= availableBytes;
  const extra = drafts ? draftLayers : [];
  const first = need(extra, 1);
  const free = availableBytes - first;
  const byDefault = options.cacheMb === undefined;
  const budget = Math.min(
    free,
    byDefault ? Math.min(DEFAULT_BUDGET_BYTES, DEFAULT_SHARE * free) : 1e6 * options.cacheMb,
  );
  const running = options.parallel ?? DEFAULT_PARALLEL;
  const forPrefixes = byDefault ? running + MOST_SPARE_SLOTS : MOST_SLOTS;
  const most = options.prefixReuse === false ? running * (model.layers.some(isRecurrent) ? 2 : 1) : forPrefixes;
  let { slots } = lean;
  while (slots < most && need(extra, slots + 1) - first <= budget) slots++;
  return { slots, maxOutputs, parallel: options.parallel ?? Math.min(DEFAULT_PARALLEL, slots), drafts };
}
