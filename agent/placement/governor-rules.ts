/** The thermal governor's thresholds, from what a policy says and the defaults for what it leaves out. */
import type { ThermalUnit } from '../device/thermal.js';

export interface Thresholds {
  readonly hot_celsius?: number;
  readonly cool_celsius?: number;
  readonly throttle_celsius?: number;
  readonly critical_celsius?: number;
}

export interface ThermalPolicy extends Thresholds, Readonly<Partial<Record<ThermalUnit, Thresholds>>> {
  readonly samples?: number;
  readonly dwell_seconds?: number;
}

type Band = readonly [low: number, high: number];

export interface UnitRules {
  /** Cool and hot. Without them, the unit's layers stay. */
  readonly move?: Band;
  /** Throttle and critical. */
  readonly slow: Band;
}

export interface Rules {
  readonly units: Readonly<Record<ThermalUnit, UnitRules>>;
  /** Zones such as the radio's are hot for reasons of their own: they count on request, or for want of any other. */
  readonly heedsOther: boolean;
  readonly samples: number;
  readonly dwellSeconds: number;
}

const GAP_CELSIUS = 10;

/** An end that is left out is inherited, and gives way if the written one has passed it. */
function band(low: number | undefined, high: number | undefined, inherited?: Band): Band | undefined {
  if (low !== undefined) return [low, high ?? (inherited && inherited[1] > low ? inherited[1] : low + GAP_CELSIUS)];
  if (high !== undefined) return [inherited && inherited[0] < high ? inherited[0] : high - GAP_CELSIUS, high];
  return inherited;
}

function over(inherited: UnitRules, own: Thresholds = {}): UnitRules {
  return {
    move: band(own.cool_celsius, own.hot_celsius, inherited.move),
    slow: band(own.throttle_celsius, own.critical_celsius, inherited.slow) ?? inherited.slow,
  };
}

export function rulesOf(policy: ThermalPolicy = {}): Rules {
  const general = over({ move: [50, 60], slow: [85, 95] }, policy);
  const { slow } = general;
  return {
    units: {
      gpu: over(general, policy.gpu),
      npu: over({ slow }, policy.npu),
      cpu: over({ slow }, policy.cpu),
      memory: over({ slow }, policy.memory),
      other: over({ slow }, policy.other),
    },
    heedsOther: Object.keys(policy.other ?? {}).length > 0,
    samples: policy.samples ?? 3,
    dwellSeconds: policy.dwell_seconds ?? 30,
  };
}
