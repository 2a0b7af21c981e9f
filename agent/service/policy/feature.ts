/** Policy over MQTT, as a feature of the agent. docs/policy.md describes the whole. */

import type { Directives } from '../../protocol/policy/schema.js';
import type { Agent, Hooks } from '../agent.js';
import { PolicyKeeper } from './reconciler.js';

const keepers = new WeakMap<Agent, PolicyKeeper>();

export function policyInForce(agent: Agent): Directives {
  return keepers.get(agent)?.inForce ?? {};
}

export async function followPolicies(agent: Agent): Promise<Hooks> {
  const keeper = new PolicyKeeper(agent);
  keepers.set(agent, keeper);
  await keeper.load();
  agent.subscribe('policy', (message) => keeper.receive(message));
  agent.engine.on('changed', () => keeper.reconcile());
  return { openEngine: (options, open) => keeper.open((settings) => open({ ...options, settings })) };
}
