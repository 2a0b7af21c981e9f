/**
 * The thermal governor's second half, also pure: how many layers each accelerator may hold. `wantedMove` names a step,
 * the planner prices it, and it is taken unless there is an objection. The planner chooses where displaced layers go.
 */
import type { Unit } from '../backend/backend.js';
import { sum } from '../util/sum.js';
import { eventOf, type Heat, rangeOf, type ThermalEvent, type UnitState } from './governor.js';
import type { Rules } from './governor-rules.js';

/** Layers leave in four steps and return in eight. */
const STEPS = { off: 4, back: 8 };
/** The CPU takes what is left, so layers are never moved off it. */
const ACCELERATORS = ['npu', 'gpu'] as const;
/** A move must win back the time that it takes within this, or within the dwell if that is longer. */
const PAYBACK_SECONDS = 120;

type Accelerator = (typeof ACCELERATORS)[number];
type LayerCounts = Readonly<Partial<Record<Unit, number>>>;
/** By kind of back end. */
type Units = ReadonlyMap<string, Unit>;

interface Hold {
  /** Most layers on the unit. Undefined is no limit. */
  readonly cap?: number;
  /** How many it had before the first move. */
  readonly home: number;
  readonly decidedAt: number;
  /** Steps in a row that were not worth their cost, and which way. Each makes the next one larger. */
  readonly declined?: { readonly direction: Move['direction']; readonly times: number };
}

export type Holds = Readonly<Partial<Record<Accelerator, Hold>>>;

export interface Move {
  readonly unit: Accelerator;
  readonly direction: 'off' | 'back';
  readonly cap?: number;
  readonly home: number;
  /** The unit's state that called for it. */
  readonly cause: UnitState;
  /** Layers by unit, before it. */
  readonly from: LayerCounts;
}

/** The planner's answer to a move. */
export interface Price {
  readonly layers: LayerCounts;
  readonly msPerToken: number;
  readonly currentMsPerToken: number;
  readonly moveMs: number;
}

const layersOn = (unit: Accelerator, layers: LayerCounts): number => layers[unit] ?? 0;

export function layersByUnit(byKind: Readonly<Record<string, number>>, units: Units): LayerCounts {
  const counts: Partial<Record<Unit, number>> = {};
  for (const [kind, unit] of units) counts[unit] = (counts[unit] ?? 0) + (byKind[kind] ?? 0);
  return counts;
}

export function idleUnits(layers: LayerCounts): Accelerator[] {
  return ACCELERATORS.filter((unit) => layersOn(unit, layers) === 0);
}

/** By kind of back end, as the engine takes them; with `move`, as they would be after it. */
export function capsOf(holds: Holds, units: Units, move?: Move): Record<string, number> {
  const after: Partial<Record<Unit, { readonly cap?: number }>> = { ...holds, ...(move && { [move.unit]: move }) };
  const caps = [...units].map(([kind, unit]) => [kind, after[unit]?.cap]);
  return Object.fromEntries(caps.filter(([, cap]) => cap !== undefined));
}

function timesDeclined(hold: Hold | undefined, direction: Move['direction']): number {
  return hold?.declined?.direction === direction ? hold.declined.times : 0;
}

/** The way out of a pause when an accelerator's sensor is lost: all its layers leave, whatever that costs. */
export function evacuation(holds: Holds, heat: Heat, from: LayerCounts, rules: Rules, now: number): Move | undefined {
  for (const unit of ACCELERATORS) {
    const [hold, cause, held] = [holds[unit], heat[unit], layersOn(unit, from)];
    if (cause?.sensor !== 'lost' || cause.duty > 0 || held === 0) continue;
    if (hold && now - hold.decidedAt < rules.dwellSeconds) continue;
    return { unit, direction: 'off', cap: 0, home: hold?.cap === undefined ? held : hold.home, cause, from };
  }
  return undefined;
}

/** At most one, the NPU's first: once it is capped, the GPU's layers cannot land on a hot NPU. */
export function wantedMove(holds: Holds, heat: Heat, from: LayerCounts, rules: Rules, now: number): Move | undefined {
  for (const unit of ACCELERATORS) {
    const [hold, cause] = [holds[unit], heat[unit]];
    const range = cause && rangeOf(cause, rules.samples);
    if (!range || (hold && now - hold.decidedAt < rules.dwellSeconds)) continue;
    // Thresholds that a policy has withdrawn hold nothing back.
    const [cool, hot] = rules.units[unit].move ?? [Number.POSITIVE_INFINITY, Number.POSITIVE_INFINITY];
    // A new engine may not have taken over the cap yet.
    const held = Math.min(layersOn(unit, from), hold?.cap ?? Number.POSITIVE_INFINITY);
    const home = hold?.cap === undefined ? held : hold.home;
    const step = (direction: Move['direction']): number =>
      Math.max(1, Math.ceil(home / STEPS[direction])) * (1 + timesDeclined(hold, direction));
    if (range.least >= hot && hold?.cap !== 0) {
      return { unit, direction: 'off', cap: Math.max(0, held - step('off')), home, cause, from };
    }
    // Layers on a silent unit freeze its speed, so that recovers first.
    if (range.most <= cool && hold?.cap !== undefined && (cause.sensor !== 'off' || cause.duty === 1)) {
      const cap = hold.cap + step('back');
      return { unit, direction: 'back', cap: cap < home ? cap : undefined, home, cause, from };
    }
  }
  return undefined;
}

/** Leaving gains the time that the hot unit no longer works; returning gains the time that answers save. */
function gainShare({ unit, direction, from }: Move, price: Price): number {
  if (direction === 'back') return 1 - price.msPerToken / price.currentMsPerToken;
  return (layersOn(unit, from) - layersOn(unit, price.layers)) / sum(Object.values(from));
}

export interface Verdict {
  readonly holds: Holds;
  readonly events: ThermalEvent[];
}

/** Leaves the layers where they are for a dwell. Only the first of a run of these is an event. */
export function decline(holds: Holds, move: Move, reason: string, now: number): Verdict {
  const { unit, direction, home, cause } = move;
  const times = 1 + timesDeclined(holds[unit], direction);
  const event = eventOf('thermal_move_declined', unit, cause, `layers stay where they are, as ${reason}`);
  const hold = { cap: holds[unit]?.cap, home, decidedAt: now, declined: { direction, times } };
  return { holds: { ...holds, [unit]: hold }, events: times === 1 ? [event] : [] };
}

/** Layers return to a placement that the operator wrote whether or not that is faster, and an empty unit loses none. */
export function needsPrice({ unit, direction, from, cause }: Move, isFixed: boolean): boolean {
  return direction === 'back' ? !isFixed : layersOn(unit, from) > 0 && cause.sensor !== 'lost';
}

export function objectionTo(move: Move, price: Price, rules: Rules): string | undefined {
  const { unit, direction, from } = move;
  const isUnmeasured = price.currentMsPerToken === 0;
  if (layersOn(unit, from) === layersOn(unit, price.layers)) return undefined;
  if (direction === 'back' && isUnmeasured) return undefined;
  const gainMs = 1000 * Math.max(PAYBACK_SECONDS, rules.dwellSeconds) * gainShare(move, price);
  if (gainMs > price.moveMs) return undefined;
  return `moving would take ${Math.round(price.moveMs)} ms and gain ${Math.round(gainMs)}`;
}

/** The dwell runs from `now`, the end of the move. */
export function taken(holds: Holds, move: Move, to: LayerCounts, now: number): Verdict {
  const { unit, direction, cap, home, cause, from } = move;
  const [before, layers] = [layersOn(unit, from), layersOn(unit, to)];
  const outcome = `its layers go from ${before} to ${layers}, and their cap is ${cap ?? 'lifted'}`;
  const event = eventOf(direction === 'off' ? 'thermal_hot' : 'thermal_cool', unit, cause, outcome);
  return {
    holds: { ...holds, [unit]: { cap, home, decidedAt: now } },
    events: [{ ...event, cap: cap ?? null, layers, layers_before: before }],
  };
}
