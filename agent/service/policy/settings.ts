/** Between a policy's keys and the engine's settings. */

import { checkThresholds, type Directives, PolicyError } from '../../protocol/policy/schema.js';
import { type EngineSettings, SettingError } from '../../runtime/settings.js';

const POLICY_KEYS: Record<keyof EngineSettings, string> = {
  placement: 'placement',
  prefillPlacement: 'prefill_placement',
  backends: 'backends',
  power: 'power',
  speculation: 'speculation',
  activations: 'activations',
  tokensPerSecond: 'limits.tokens_per_second',
  bytesPerSecond: 'limits.bandwidth_mb_per_second',
  threads: 'limits.threads',
  memoryMb: 'limits.memory_mb',
};

function settingsOf({ prefill_placement, limits = {}, thermal, ...sameNames }: Directives): EngineSettings {
  const limit = (value?: number | 'none', unit = 1): number | undefined =>
    typeof value === 'number' ? value * unit : undefined;
  const settings: EngineSettings = {
    ...sameNames,
    prefillPlacement: prefill_placement,
    tokensPerSecond: limit(limits.tokens_per_second),
    bytesPerSecond: limit(limits.bandwidth_mb_per_second, 1e6),
    threads: limit(limits.threads),
    memoryMb: limit(limits.memory_mb),
  };
  return Object.fromEntries(Object.entries(settings).filter(([, value]) => value !== undefined));
}

/** Hands `use` the settings of merged policies. What cannot be had becomes a `PolicyError`, in the policy's words. */
export async function withSettings<T>(
  directives: Directives,
  use: (settings: EngineSettings) => Promise<T>,
): Promise<T> {
  checkThresholds(directives, "Together with this device's other policies");
  try {
    return await use(settingsOf(directives));
  } catch (error) {
    if (!(error instanceof SettingError)) throw error;
    const key = POLICY_KEYS[error.key];
    throw new PolicyError(key, `This device cannot follow ${key}: ${error.message}`, error.code, { cause: error });
  }
}
