/** Chooses the model at a start: the delivered one, unless it keeps crashing the agent, is damaged or does not load. */
import type { Engine } from '../../engine/types.js';
import { HexlingError, messageOf } from '../../errors.js';
import { problemOf } from '../../protocol/problem.js';
import type { ModelStore } from '../../store/model-record.js';
import type { Agent } from '../agent.js';
import { DamagedModel } from './integrity.js';

const MOST_CRASHES = 3;

/** A full disk must not keep a device from serving. */
export function saveIfPossible(agent: Agent, store: ModelStore): Promise<void> {
  return store.save().catch((error: unknown) => agent.log.warn(messageOf(error)));
}

/** Opens the previous model, else the configured one, and only then records that the active one is out. */
async function rollBack(agent: Agent, store: ModelStore, cause: unknown, configured: () => Promise<Engine>) {
  const { record } = store;
  const { active, previous, unfinishedRuns } = record;
  const warn = (error: unknown): undefined => void agent.log.warn(`Cannot fall back: ${messageOf(error)}`);
  const earlier = previous?.target ? await agent.openEngine(store.pathOf(previous)).catch(warn) : undefined;
  const engine = earlier ?? (await configured().catch(warn));
  if (!engine) return undefined;
  Object.assign(record, { active: earlier && previous, previous: undefined, unfinishedRuns: undefined });
  for (const wish of Object.values(record.wishes)) {
    if (wish.model?.sha256 !== active?.sha256) continue;
    wish.error = problemOf(cause);
    // A model that had proved itself, or whose file is at fault, is verified, fetched if damaged, and tried again.
    if (unfinishedRuns !== undefined && !(cause instanceof DamagedModel)) wish.givenUp = 'rolled_back';
  }
  await saveIfPossible(agent, store);
  agent.emit({ type: 'model_rolled_back', message: `Left the model ${active?.name}: ${messageOf(cause)}` });
  return engine;
}

function crashLoop(times: number, when: string): HexlingError {
  return new HexlingError(
    'interrupted',
    `The agent died ${times} times ${when}. Read the system's log, and push again.`,
  );
}

async function leaveDamaged(agent: Agent, store: ModelStore, damage: DamagedModel, configured: () => Promise<Engine>) {
  // A pulled model is fetched again.
  if (!store.record.active) return configured();
  const engine = await rollBack(agent, store, damage, configured);
  if (!engine) throw damage;
  return engine;
}

async function openRecorded(agent: Agent, store: ModelStore, configured: () => Promise<Engine>): Promise<Engine> {
  const { record } = store;
  const { active, unfinishedRuns = 0, unfinishedLoads = 0 } = record;
  record.unfinishedLoads = unfinishedLoads + 1;
  if (record.unfinishedRuns !== undefined) record.unfinishedRuns++;
  await saveIfPossible(agent, store);
  // The model to fall back on gets as many chances.
  if (unfinishedLoads >= (active ? 2 : 1) * MOST_CRASHES) throw crashLoop(unfinishedLoads, 'while loading a model');
  if (!active) return configured();
  if (Math.max(unfinishedRuns, unfinishedLoads) >= MOST_CRASHES) {
    const cause =
      unfinishedRuns >= MOST_CRASHES
        ? crashLoop(unfinishedRuns, 'soon after taking this model')
        : crashLoop(unfinishedLoads, 'while loading this model');
    const engine = await rollBack(agent, store, cause, configured);
    if (engine) return engine;
  }
  try {
    return await agent.openEngine(store.pathOf(active));
  } catch (error) {
    const engine = await rollBack(agent, store, error, configured);
    if (!engine) throw error;
    return engine;
  }
}

/** `awaitAny` is for a device that is left with no model, and that a push could mend. `damage` is that of the last choice. */
export async function openFirstModel(
  agent: Agent,
  store: ModelStore,
  configured: () => Promise<Engine>,
  awaitAny: () => Promise<Engine>,
  damage?: DamagedModel,
): Promise<Engine> {
  const { record } = store;
  const { model: setting = '', trust_key_files: keys } = agent.config;
  if (keys.length === 0 && !record.active) return configured();
  const opening = damage ? leaveDamaged(agent, store, damage, configured) : openRecorded(agent, store, configured);
  const engine = await opening.catch((error: unknown) => {
    const { code } = problemOf(error);
    const hasWorked = record.active !== undefined || record.provenSetting === setting || store.isPartial;
    const isDamaged = hasWorked && (code === 'invalid_model' || code === 'model_not_found');
    // A board that reaches only the broker gets even its first model from there.
    if (!(code === 'download_failed' || code === 'interrupted' || isDamaged) || keys.length === 0) throw error;
    Object.assign(record, { active: undefined, unfinishedRuns: undefined });
    agent.emit({ type: 'model_awaited', message: `Waiting for \`hexling model push\`: ${messageOf(error)}` });
    // Or it would sit on its share of a group's prompts.
    const resume = agent.pause(new HexlingError('unavailable', 'The device has no model. Ask another, or push one.'));
    return awaitAny().finally(resume);
  });
  record.unfinishedLoads = undefined;
  if (!record.active) record.provenSetting = setting;
  await saveIfPossible(agent, store);
  return engine;
}
