/** Policies of several targets, laid over each other key by key. */
import { isRecord } from '../../util/values.js';
import { type Directives, type Policy, PolicyError } from './schema.js';

export interface Layer {
  readonly target: string;
  readonly policy: Policy;
  /** Keys that this device cannot follow at present, with the reason. */
  readonly setAside?: readonly PolicyError[];
}

/** If the key at fault is one of the configuration's, these are what it can be at odds with. */
const SUSPECTS = ['backends', 'limits.memory_mb', 'placement', 'prefill_placement'];

export function leavesOf(section: object, prefix = ''): [key: string, value: unknown][] {
  return Object.entries(section).flatMap(([name, value]) =>
    isRecord(value) ? leavesOf(value, `${prefix}${name}.`) : [[prefix + name, value]],
  );
}

function keysOf({ policy: { version, ...directives }, setAside = [] }: Layer): Map<string, unknown> {
  return new Map(leavesOf(directives).filter(([key]) => !setAside.some((error) => error.key === key)));
}

/** For each key in force, the target whose policy sets it. */
export function sourcesOf(layers: readonly Layer[]): Record<string, string> {
  return Object.fromEntries(layers.flatMap((layer) => [...keysOf(layer).keys()].map((key) => [key, layer.target])));
}

/** `layers` run from the weakest to the strongest. A list is one value. */
export function merge(layers: readonly Layer[]): Directives {
  const merged: Record<string, unknown> = {};
  for (const [key, value] of layers.flatMap((layer) => [...keysOf(layer)])) {
    const path = key.split('.');
    let section = merged;
    for (const name of path.slice(0, -1)) {
      section[name] ??= {};
      section = section[name] as Record<string, unknown>;
    }
    section[path[path.length - 1]] = value;
  }
  return merged;
}

/**
 * For policies that were good once, until a new model or a withdrawal: sets aside one key after another until `attempt`
 * succeeds, so that a placement that no longer fits does not take the limits with it.
 */
export async function salvage<T>(
  layers: readonly Layer[],
  attempt: (directives: Directives) => Promise<T>,
): Promise<{ layers: readonly Layer[]; result: T }> {
  try {
    return { layers, result: await attempt(merge(layers)) };
  } catch (error) {
    if (!(error instanceof PolicyError)) throw error;
    for (const key of [error.key ?? '', ...SUSPECTS]) {
      const index = layers.findLastIndex((layer) => keysOf(layer).has(key));
      if (index < 0) continue;
      const setAside = [...(layers[index].setAside ?? []), new PolicyError(key, error.message, error.code)];
      return salvage(layers.with(index, { ...layers[index], setAside }), attempt);
    }
    throw error;
  }
}
