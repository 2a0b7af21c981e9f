/** Keeps `reported` and the status true of the models in force. */

import type { BackendStatus, EngineStatus } from '../../engine/types.js';
import { HexlingError } from '../../errors.js';
import type { Agent } from '../agent.js';

/** Each model has its own instance of a back end. Here they count as one. */
export function backendsOf(statuses: readonly EngineStatus[]): BackendStatus[] {
  const byName = new Map<string, BackendStatus>();
  for (const backend of statuses.flatMap(({ backends }) => backends)) {
    const first = byName.get(backend.name);
    byName.set(backend.name, first ? { ...first, busyMs: first.busyMs + backend.busyMs } : backend);
  }
  return [...byName.values()];
}

export function reportModels(agent: Agent): void {
  const { models, presence } = agent;
  agent.report('configured_placement', agent.config.placement);
  let resume: (() => void) | undefined;
  const refresh = (): void => {
    if (agent.signal.aborted) return;
    // Or it would sit on its share of a group's prompts.
    if (models.inForce.length === 0 && models.all.some(({ state }) => state === 'awaited')) {
      resume ??= agent.pause(new HexlingError('unavailable', 'The device has no model. Ask another, or push one.'));
    } else {
      resume?.();
      resume = undefined;
    }
    const listed = models.inForce.map(({ name, task, file, loaded }) => {
      const { placement, vision } = loaded?.engine.status() ?? {};
      const where = { placement, ...(vision && { vision_placement: vision.placement }) };
      return { name, task, sha256: file?.sha256, context: file?.context, loaded: loaded !== undefined, ...where };
    });
    agent.report('models', listed);
    if (listed.length > 0) {
      const statuses = models.statuses();
      const first = models.inForce[0].loaded?.engine.status();
      agent.report('model', {
        name: listed[0].name,
        context: listed[0].context,
        ...(first && { kv_type: first.kvType }),
      });
      agent.report('placement', first?.placement ?? null);
      agent.report('prefill_placement', first?.prefillPlacement);
      agent.report('quarantined', statuses[0]?.quarantined ?? agent.device.quarantine.list());
      // Without the figures that change at every step: those are telemetry.
      const backends = backendsOf(statuses).map(({ busyMs, counters, ...backend }) => backend);
      agent.report('backends', backends);
    }
    const state = models.isReady ? 'ready' : 'starting';
    if (state !== presence.state) presence.setState(state);
  };
  models.on('changed', refresh);
  agent.prompts.on('final', refresh);
  agent.events.on('event', () => setImmediate(refresh));
}
