/** Model updates, as a feature of the agent. docs/updates.md describes the whole. */
import type { Engine } from '../../engine/types.js';
import { messageOf } from '../../errors.js';
import { ModelStore } from '../../store/model-record.js';
import type { Agent, Hooks } from '../agent.js';
import { openFirstModel, saveIfPossible } from './first-model.js';
import { receiveManifests } from './inbox.js';
import { type DamagedModel, findDamage, unlessStillDamaged } from './integrity.js';
import { Updater } from './updater.js';

export async function updateModels(agent: Agent): Promise<Hooks> {
  const store = new ModelStore(agent.folder);
  // The retained manifests rebuild a record that is lost.
  const loss = await store.load();
  if (loss) agent.emit({ type: 'model_record_lost', message: loss }, 'error');
  const updater = new Updater(agent, store);
  receiveManifests(agent, store, async () => {
    await saveIfPossible(agent, store);
    updater.reconsider();
  });
  agent.events.once('stopping', () => void updater.cancel());
  // Not the agent's signal: prompts that wait for the check are still answered during the drain.
  const stopped = new AbortController();
  const { signal } = stopped;
  const open = (configured: () => Promise<Engine>, damage?: DamagedModel): Promise<Engine> =>
    openFirstModel(agent, store, configured, () => updater.firstToLoad(configured), damage);

  /** Takes one model after another, until one's file is intact. */
  async function verified(first: Engine, configured: () => Promise<Engine>): Promise<Engine> {
    for (let engine = first; ; ) {
      const { active } = store.record;
      const damage = await findDamage(engine.status().modelPath, active, signal);
      if (!damage) return engine;
      await (engine === first ? agent.engine.discard() : engine.close());
      agent.emit({ type: 'model_damaged', message: damage.message }, 'error');
      agent.presence.setState('starting');
      engine = await open(unlessStillDamaged(configured, active, signal), damage);
    }
  }

  /** The start goes on meanwhile, and prompts are accepted. Their answers wait, as one wrong bit can change them. */
  async function verifyAfterStart(first: Engine, configured: () => Promise<Engine>): Promise<void> {
    await agent.engine.replace(() =>
      verified(first, configured).catch(async (error: unknown) => {
        await agent.engine.discard();
        throw error;
      }),
    );
    if (agent.engine.current !== first && !agent.signal.aborted) agent.presence.setState('ready');
    updater.start();
  }

  return {
    async firstEngine(configured) {
      const engine = await open(configured);
      updater.reconsider();
      verifyAfterStart(engine, configured).catch((error: unknown) => {
        if (agent.signal.aborted) return;
        agent.emit({ type: 'model_failed', message: messageOf(error) }, 'error');
        void agent.stop({ exitStatus: 1, drainMs: 0 });
      });
      return engine;
    },
    async verifyModel(path) {
      const damage = await findDamage(path, store.record.active, signal);
      if (damage) throw damage;
    },
    async stop() {
      stopped.abort();
      await updater.cancel();
      const { record } = store;
      if (!record.unfinishedRuns && !record.unfinishedLoads) return;
      if (record.unfinishedRuns) record.unfinishedRuns--;
      record.unfinishedLoads = undefined;
      await store.save();
    },
  };
}
