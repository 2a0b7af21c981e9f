/**
 * The thermal governor's first half: from temperatures to a speed. Pure: state in, state and events out.
 * governor-moves.ts decides from the same state where layers go. Times are seconds on a monotonic clock.
 */
import type { ThermalUnit } from '../device/thermal.js';
import type { Rules, UnitRules } from './governor-rules.js';

/** How far under a threshold a unit must fall before the speed rises again. */
const MARGIN_CELSIUS = 5;
/** After this long, a silent sensor is lost. */
export const SILENCE_SECONDS = 30;
const SLOWEST_DUTY = 1 / 8;

export type Temperatures = Readonly<Partial<Record<ThermalUnit, number>>>;

export interface UnitState {
  /** The latest readings, oldest first. */
  readonly recent: readonly number[];
  readonly seenAt: number;
  /** `off` is lost, on a unit that has no work and so is likely powered down. Only that counts as cool. */
  readonly sensor: 'reading' | 'silent' | 'lost' | 'off';
  /** The share of the time in which this unit lets the engine compute. */
  readonly duty: number;
  readonly dutyChangedAt: number;
}

export type Heat = Readonly<Partial<Record<ThermalUnit, UnitState>>>;

export interface ThermalEvent {
  readonly type: `thermal_${string}`;
  readonly message: string;
  readonly unit: ThermalUnit;
  readonly celsius?: number;
  readonly [detail: string]: unknown;
}

const UNSEEN: UnitState = { recent: [], seenAt: 0, sensor: 'silent', duty: 1, dutyChangedAt: Number.NEGATIVE_INFINITY };

const isLost = ({ sensor }: UnitState): boolean => sensor === 'lost' || sensor === 'off';

/** What all of the last `samples` readings agree on. Undefined while they are too few, or the sensor is silent. */
export function rangeOf({ recent, sensor }: UnitState, samples: number): { least: number; most: number } | undefined {
  if (sensor === 'off') return { least: Number.NEGATIVE_INFINITY, most: Number.NEGATIVE_INFINITY };
  if (sensor !== 'reading' || recent.length < samples) return undefined;
  return { least: Math.min(...recent), most: Math.max(...recent) };
}

export function eventOf(
  type: ThermalEvent['type'],
  unit: ThermalUnit,
  state: UnitState,
  outcome: string,
): ThermalEvent {
  const celsius = state.recent.at(-1);
  const name = { cpu: 'CPU', gpu: 'GPU', npu: 'NPU', memory: 'memory', other: 'board' }[unit];
  const cause = celsius === undefined ? 'gives no temperature' : `is at ${celsius.toFixed(1)} °C`;
  return { type, unit, celsius, message: `The ${name} ${cause}: ${outcome}.` };
}

/** A gap neither counts as a sample nor breaks a run of them, so a flaky sensor still protects. */
function record(
  state: UnitState,
  celsius: number | undefined,
  now: number,
  samples: number,
  isIdle: boolean,
): UnitState {
  if (celsius !== undefined) {
    return { ...state, recent: [...state.recent, celsius].slice(-samples), seenAt: now, sensor: 'reading' };
  }
  return now - state.seenAt < SILENCE_SECONDS
    ? { ...state, sensor: 'silent' }
    : { ...state, recent: [], sensor: isIdle ? 'off' : 'lost' };
}

/** The first slowdown and the pause wait for no dwell. */
function nextDuty(state: UnitState, { slow: [throttle, critical] }: UnitRules, rules: Rules, now: number): number {
  const { duty } = state;
  const range = rangeOf(state, rules.samples);
  if (!range) return duty;
  if (range.least >= critical) return 0;
  if (range.least >= throttle && duty === 1) return 1 / 2;
  if (now - state.dutyChangedAt < rules.dwellSeconds) return duty;
  const isCool = range.most <= throttle - MARGIN_CELSIUS;
  if (duty === 0) {
    if (range.most > critical - MARGIN_CELSIUS) return 0;
    return isCool && state.sensor === 'reading' ? 1 : SLOWEST_DUTY;
  }
  if (range.least >= throttle) return Math.max(duty / 2, SLOWEST_DUTY);
  return isCool ? Math.min(2 * duty, 1) : duty;
}

function dutyEvent(unit: ThermalUnit, state: UnitState, before: number): ThermalEvent {
  const { duty } = state;
  const speed = duty === 1 ? 'full speed' : `1/${1 / duty} of full speed`;
  if (duty === 0) return { ...eventOf('thermal_paused', unit, state, 'pausing until it has cooled'), duty };
  const type = before === 0 ? 'thermal_resumed' : duty === 1 ? 'thermal_unthrottled' : 'thermal_throttled';
  return { ...eventOf(type, unit, state, `it allows ${speed}`), duty };
}

/** `idle` names the accelerators that hold no layers. */
export function observe(
  heat: Heat,
  celsius: Temperatures,
  rules: Rules,
  now: number,
  idle: readonly ThermalUnit[],
): { heat: Heat; events: ThermalEvent[] } {
  const hasKnownUnit = Object.keys({ ...heat, ...celsius }).some((unit) => unit !== 'other');
  // If every sensor is silent, the driver has failed, and no unit is known to be powered down.
  const hasReading = Object.keys(celsius).length > 0;
  const next: Partial<Record<ThermalUnit, UnitState>> = {};
  const events: ThermalEvent[] = [];
  for (const unit of Object.keys({ ...heat, ...celsius }) as ThermalUnit[]) {
    const before = heat[unit] ?? UNSEEN;
    const isHeeded = unit !== 'other' || rules.heedsOther || !hasKnownUnit;
    const state = record(before, celsius[unit], now, rules.samples, hasReading && idle.includes(unit));
    if (isHeeded && isLost(state) !== isLost(before)) {
      events.push(
        isLost(state)
          ? eventOf('thermal_sensor_lost', unit, state, 'its limits stay while it may be working')
          : eventOf('thermal_sensor_back', unit, state, 'its sensor is back'),
      );
    }
    const duty = isHeeded ? nextDuty(state, rules.units[unit], rules, now) : 1;
    next[unit] = duty === state.duty ? state : { ...state, duty, dutyChangedAt: now };
    if (duty !== state.duty) events.push(dutyEvent(unit, { ...state, duty }, state.duty));
  }
  // One unit's verdict may be overruled by another's.
  return { heat: next, events: events.map((event) => ({ ...event, device_duty: dutyOf(next) })) };
}

/** The unit that allows least decides. 0 is a pause. */
export function dutyOf(heat: Heat): number {
  return Math.min(1, ...Object.values(heat).map(({ duty }) => duty));
}
