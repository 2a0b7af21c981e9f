/** Gives each configured or pushed model its record and its updater, and starts them. docs/updates.md has the whole. */
import { HexlingError } from '../../errors.js';
import { DEFAULT_MODEL } from '../../model/resolve.js';
import { quoted } from '../../protocol/fields.js';
import { parseScope } from '../../protocol/model-name.js';
import { ModelStore } from '../../store/model-record.js';
import type { Agent } from '../agent.js';
import { configuredModels, type ModelEntry } from '../config/models.js';
import { named } from '../models/pick.js';
import { ConfiguredModel, type Resolve } from './configured-model.js';
import { pushedName } from './desired.js';
import { Updater } from './updater.js';

const MOST_MODELS = 32;

export class Updaters {
  /** By the id of its record. */
  private readonly all = new Map<string, Updater>();
  /** Resolves when the start has come to every model, so that each has its name. */
  readonly started: Promise<void>;
  private markStarted = (): void => {};

  private constructor(
    private readonly agent: Agent,
    private readonly resolve: Resolve,
  ) {
    this.started = new Promise((resolve) => {
      this.markStarted = resolve;
    });
    agent.events.once('stopping', () => void this.each((updater) => updater.cancel()));
    agent.onStop(() => this.each((updater) => updater.stop()));
    agent.events.on('keys_changed', () => void this.each(async (updater) => updater.reconsider()));
  }

  static async open(agent: Agent, resolve: Resolve): Promise<Updaters> {
    const updaters = new Updaters(agent, resolve);
    const { model } = updaters.add(await updaters.read(ModelStore.MAIN));
    Object.assign(model, { isMain: true, task: 'chat' });
    return updaters;
  }

  /** Of the first chat model, which a push without a name replaces. */
  get main(): Updater {
    return this.all.get(ModelStore.MAIN) as Updater;
  }

  /** Loads the configured models in their order, then those that were only pushed. */
  async start(): Promise<void> {
    const { agent, main } = this;
    const listed = configuredModels(agent.config) ?? [{ spec: DEFAULT_MODEL }];
    await main.loader.countStart();
    for (const { name, spec } of listed) {
      const configured = new ConfiguredModel(agent, spec, this.resolve);
      const mayFetch = !main.store.record.active && !main.loader.isCrashing;
      const isMain = !main.loader.configured && ((await configured.task(mayFetch)) ?? 'chat') === 'chat';
      if (isMain) await this.exchangeMain(name, listed);
      // No name has a line break, so a push under a name that reads like this entry gets a record of its own.
      const id = ModelStore.idOf(name ?? `${spec}\n`);
      const updater = isMain ? main : this.add(await this.read(id));
      updater.loader.configured = configured;
      updater.model.isMain = isMain || listed.length === 1;
      await this.startAs(updater, name);
    }
    if (!main.loader.configured) await this.startAs(main);
    for (const id of await ModelStore.idsIn(agent.folder)) {
      const store = this.all.has(id) ? undefined : await this.read(id);
      const name = store && pushedName(store.record);
      // What is left is the record of a model that is no longer configured, or that has been withdrawn.
      if (name && !agent.models.all.some(({ givenName }) => givenName === name)) await this.startAs(this.add(store));
    }
    agent.models.markComplete();
    this.markStarted();
    // The later ones may have taken its room.
    const [first] = agent.models.inForce;
    if (first) agent.models.load(first).catch(() => {});
  }

  /** The updater of the model that a manifest names, which is added if the device has none of that name. */
  async for(name: string | undefined): Promise<Updater> {
    if (name === undefined) return this.main;
    const model = named(this.agent.models.all, name);
    const known = [...this.all.values()].find((each) => each.model === model);
    if (known) return known;
    if (this.agent.models.all.filter(({ state }) => state !== 'absent').length >= MOST_MODELS) {
      throw new HexlingError('invalid_request', `This device has ${MOST_MODELS} models. Withdraw one first.`);
    }
    const updater = this.add(await this.read(ModelStore.idOf(name)));
    await this.startAs(updater, name);
    return updater;
  }

  /** What was pushed under a name stays with that name when the configuration puts another model first. */
  private async exchangeMain(name: string | undefined, listed: readonly ModelEntry[]): Promise<void> {
    const { store } = this.main;
    const former = pushedName(store.record);
    const hasLeft = name === undefined ? listed.some((each) => each.name === former) : name !== former;
    const under = (wanted: string) => (scope: string) => parseScope(scope).name === wanted;
    if (former !== undefined && hasLeft) await store.handOver(await this.read(ModelStore.idOf(former)), under(former));
    if (name !== undefined) await (await this.read(ModelStore.idOf(name))).handOver(store, under(name));
  }

  private async startAs(updater: Updater, name = pushedName(updater.store.record)): Promise<void> {
    const { model, loader } = updater;
    model.givenName = name;
    await loader.start();
    updater.reconsider();
    const isConfigured = [...this.all.values()].filter(({ loader }) => loader.configured).map((each) => each.model);
    const twin = isConfigured.find((each) => each !== model && each.name === model.name && model.name !== undefined);
    // A pushed file may call itself anything, and must not keep a device from starting.
    if (!twin || !loader.configured || [...this.all.values()].some(({ store }) => store.record.active)) return;
    const remedy = 'Give each its own name, as NAME=MODEL.';
    throw new HexlingError('usage', `Two models are called ${quoted(model.name ?? '')}. ${remedy}`);
  }

  private async read(id: string): Promise<ModelStore> {
    const store = new ModelStore(this.agent.folder, id);
    // The retained manifests rebuild a record that is lost.
    const loss = await store.load();
    if (loss) this.agent.emit({ type: 'model_record_lost', message: loss }, 'error');
    return store;
  }

  private add(store: ModelStore): Updater {
    const updater = new Updater(this.agent, store);
    this.all.set(store.id, updater);
    return updater;
  }

  private async each(work: (updater: Updater) => Promise<void>): Promise<void> {
    await Promise.all([...this.all.values()].map(work));
  }
}
