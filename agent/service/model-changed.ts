/** A model whose file changed under it is loaded afresh by a restart, which also verifies and repairs the file. */
import type { Agent } from './agent.js';
import { RESTART_STATUS } from './commands/receiver.js';

export function restartOnChangedModel(agent: Agent): void {
  agent.events.on('event', ({ type }) => {
    // No drain, as the model may be unable to answer. Accepted prompts stay in the journal.
    if (type === 'model_changed') void agent.stop({ exitStatus: RESTART_STATUS, drainMs: 0 });
  });
}
