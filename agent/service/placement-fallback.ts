/** A board whose accelerator has died must still come up, or nobody can reach it to change its placement. */
import type { Engine, EngineOptions } from '../engine/types.js';
import { HexlingError } from '../errors.js';
import type { Agent, Hooks } from './agent.js';

export async function openWithAnyPlacement(
  agent: Agent,
  open: (overrides?: Partial<EngineOptions>) => Promise<Engine>,
): Promise<Engine> {
  try {
    return await open();
  } catch (error) {
    if (!(error instanceof HexlingError && error.code === 'invalid_placement')) throw error;
    agent.emit({ type: 'placement_abandoned', message: `Using the placement auto instead. ${error.message}` });
    return open({ placement: 'auto', prefillPlacement: undefined });
  }
}

/** For a placement that was not typed on the command line, where somebody would see the error. */
export function forgivingStart(agent: Agent): Hooks {
  return {
    openEngine: (options, open) =>
      agent.engine.current
        ? open(options)
        : openWithAnyPlacement(agent, (overrides) => open({ ...options, ...overrides })),
  };
}
