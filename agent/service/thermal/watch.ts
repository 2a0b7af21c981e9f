/** Feeds the thermal governor with temperatures, and reports its state. docs/policy.md describes what it does. */
import { setTimeout as sleep } from 'node:timers/promises';
import { HexlingError, messageOf } from '../../errors.js';
import { rulesOf } from '../../placement/governor-rules.js';
import type { Agent } from '../agent.js';
import { Governor } from './governor.js';
import { Thermometer } from './thermometer.js';

const PLACEMENT_KEYS = ['placement', 'prefill_placement'] as const;
type Placements = Partial<Record<(typeof PLACEMENT_KEYS)[number], string>>;

export function hasWrittenPlacement(policy: Placements, config: Placements): boolean {
  return PLACEMENT_KEYS.some((key) => (policy[key] ?? config[key] ?? 'auto').trim().toLowerCase() !== 'auto');
}

export function governHeat(agent: Agent): void {
  const { sysfs_root, thermal } = agent.config;
  if (thermal.interval_seconds === 0) return;
  const warn = (error: unknown): void => agent.log.warn(`The thermal governor: ${messageOf(error)}`);
  let resume: (() => void) | undefined;

  const governor = new Governor(agent.device, {
    rules() {
      const policy = agent.policies.inForce;
      return { ...rulesOf(policy.thermal), isFixed: hasWrittenPlacement(policy, agent.config) };
    },
    now: () => performance.now() / 1000,
    emit(event) {
      publishState();
      agent.emit(event);
    },
  });

  function publishState(): void {
    const { duty, caps } = governor;
    if (duty === 0) {
      resume ??= agent.pause(new HexlingError('overheated', 'The device is pausing to cool. Send the prompt again.'));
    } else {
      resume?.();
      resume = undefined;
    }
    agent.report('thermal', { state: duty === 0 ? 'paused' : duty < 1 ? 'throttled' : 'normal', duty, caps });
  }

  // Not the agent's signal: answers still run, and still heat the board, during the drain.
  const stopping = new AbortController();
  async function watch(): Promise<void> {
    const thermometer = new Thermometer(sysfs_root);
    const { signal } = stopping;
    while (!signal.aborted) {
      await thermometer.read().then((celsius) => signal.aborted || void governor.sample(celsius).catch(warn), warn);
      await sleep(1000 * thermal.interval_seconds, undefined, { signal, ref: false }).catch(() => {});
    }
  }

  publishState();
  agent.telemetry.set('thermal', () => ({ duty: governor.duty }));
  void watch();
  agent.onStop(() => stopping.abort());
}
