/** Keeps `reported` true of the engine in force. */
import { release } from 'node:os';
import { packageVersion } from '../util/package-version.js';
import type { Agent } from './agent.js';

export function reportEngine(agent: Agent): void {
  agent.report('versions', { agent: packageVersion(), node: process.versions.node, kernel: release() });
  agent.report('groups', agent.groups);
  agent.report('configured_placement', agent.config.placement);
  const refresh = (): void => {
    const status = agent.engine.status();
    if (!status) return;
    agent.report('model', { name: status.model, context: status.context, kv_type: status.kvType });
    agent.report('placement', status.placement);
    agent.report('prefill_placement', status.prefillPlacement);
    agent.report('quarantined', status.quarantined ?? []);
    // Without the figures that change at every step: those are telemetry.
    agent.report(
      'backends',
      status.backends.map(({ busyMs, counters, ...backend }) => backend),
    );
  };
  agent.engine.on('changed', refresh);
  agent.prompts.on('final', refresh);
  agent.events.on('event', () => setImmediate(refresh));
}
