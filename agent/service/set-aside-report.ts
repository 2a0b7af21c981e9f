/** Lists in `reported` the stored files that were set aside, since an event can be missed. */
import { setAsideIn } from '../store/set-aside.js';
import type { Agent } from './agent.js';

const MOST_NAMES = 32;

export async function reportSetAside(agent: Agent): Promise<void> {
  const names = await setAsideIn(agent.folder);
  if (names.length > 0) agent.report('unreadable_files', names.slice(0, MOST_NAMES));
}
