/** Model updates, as a feature of the agent. docs/updates.md describes the whole. */
import { ModelStore } from '../../store/model-record.js';
import type { Agent, Hooks } from '../agent.js';
import { openFirstModel, saveIfPossible } from './first-model.js';
import { receiveManifests } from './inbox.js';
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
  agent.events.once('ready', () => updater.start());
  agent.events.once('stopping', () => void updater.cancel());
  return {
    firstEngine: (configured) => openFirstModel(agent, store, configured, () => updater.firstToLoad(configured)),
    async stop() {
      await updater.cancel();
      const { record } = store;
      if (!record.unfinishedRuns && !record.unfinishedLoads) return;
      if (record.unfinishedRuns) record.unfinishedRuns--;
      record.unfinishedLoads = undefined;
      await store.save();
    },
  };
}
