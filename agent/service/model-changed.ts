/** A model whose file changed under it is loaded afresh by a restart, which also verifies and repairs the file. */
import type { Agent } from './agent.js';
import { RESTART_STATUS } from './releases/contract.js';

export function restartOnChangedModel(agent: Agent): void {
  agent.events.on('event', ({ type }) => {
    if (type !== 'model_changed') return;
    // At once, so that the prompt that met the change stays in the journal with the others.
    agent.prompts.stop();
    void agent.stop({ reason: "its model's file changed", exitStatus: RESTART_STATUS, drainMs: 0 });
  });
}
