/** The circumstances of a benchmark: how hot the device was, and whether it had the machine to itself. */
import { setTimeout as sleep } from 'node:timers/promises';
import { findThermalZones, hottestByUnit, readThermalZones, type ThermalZone } from '../../device/thermal.js';
import { othersCpuSeconds } from '../../device/usage.js';

export const COOL_CELSIUS = 45;
export const COOL_WAIT_SECONDS = 120;
/** Cores' worth of other work above which a run says more about the neighbours than about us. */
const CONTAMINATING_CORES = 0.15;
const SAMPLE_MS = 500;

export type Condition = 'cold' | 'warm' | 'contaminated' | 'unknown';
type Temperatures = Record<string, number>;

export interface CoolingOptions {
  readonly sysfsRoot?: string;
  readonly coolCelsius?: number;
  readonly coolWaitSeconds?: number;
  readonly signal?: AbortSignal;
  /** Called once, if the device is too warm to begin. */
  readonly onCooling?: (celsius: number) => void;
}

export interface Conditions {
  readonly condition: Condition;
  /** By unit. */
  readonly temperatures: { readonly start: Temperatures; readonly peak: Temperatures; readonly end: Temperatures };
  readonly cool_celsius: number;
  readonly waited_seconds: number;
  readonly other_load_cores: number | null;
}

/** -Infinity when nothing was read. */
function hottest(temperatures: Temperatures): number {
  return Math.max(...Object.values(temperatures));
}

export function labelRun(start: Temperatures, coolCelsius: number, otherLoadCores: number | null): Condition {
  if (otherLoadCores !== null && otherLoadCores > CONTAMINATING_CORES) return 'contaminated';
  if (otherLoadCores === null || Object.keys(start).length === 0) return 'unknown';
  return hottest(start) <= coolCelsius ? 'cold' : 'warm';
}

async function read(zones: readonly ThermalZone[]): Promise<Temperatures> {
  return hottestByUnit(await readThermalZones(zones));
}

/** Waits for the device to cool, for a limited time, then runs `work` under observation. */
export async function observe(options: CoolingOptions, work: () => Promise<void>): Promise<Conditions> {
  const { coolCelsius = COOL_CELSIUS, coolWaitSeconds = COOL_WAIT_SECONDS, signal } = options;
  const zones = await findThermalZones(options.sysfsRoot);
  let start = await read(zones);
  let waitedMs = 0;
  for (; hottest(start) > coolCelsius && waitedMs < 1000 * coolWaitSeconds; waitedMs += SAMPLE_MS) {
    if (waitedMs === 0) options.onCooling?.(hottest(start));
    await sleep(SAMPLE_MS, undefined, { signal });
    start = await read(zones);
  }

  const peak = { ...start };
  const sample = async (): Promise<Temperatures> => {
    const now = await read(zones);
    for (const [unit, celsius] of Object.entries(now)) peak[unit] = Math.max(peak[unit] ?? celsius, celsius);
    return now;
  };
  const [before, startedAt] = [await othersCpuSeconds(), performance.now()];
  const timer = setInterval(sample, SAMPLE_MS);
  await work().finally(() => clearInterval(timer));
  const [after, seconds] = [await othersCpuSeconds(), (performance.now() - startedAt) / 1000];
  const load = before === undefined || after === undefined ? null : Math.max(0, after - before) / seconds;
  return {
    condition: labelRun(start, coolCelsius, load),
    temperatures: { start, end: await sample(), peak },
    cool_celsius: coolCelsius,
    waited_seconds: waitedMs / 1000,
    other_load_cores: load,
  };
}
