/** Keeps the models under the best policies that they can follow, and says so in `reported` and in events. */
import { isDeepStrictEqual } from 'node:util';
import { HexlingError, messageOf } from '../../errors.js';
import { type Layer, merge, salvage } from '../../protocol/policy/layers.js';
import { claimsOf, digestOf } from '../../protocol/policy/payload.js';
import type { Refusal } from '../../protocol/policy/report.js';
import { type Directives, PolicyError } from '../../protocol/policy/schema.js';
import type { EngineSettings } from '../../runtime/settings.js';
import type { DeviceRecord } from '../../store/device-record.js';
import { describeFloors, type Floor, floorsSchema, highestFloors } from '../../store/version-floors.js';
import { Mutex } from '../../util/mutex.js';
import type { Agent, TargetMessage } from '../agent.js';
import { admit } from './admit.js';
import { type Entries, type Entry, policyFile } from './record.js';
import { policyReport, refusalOf } from './report.js';
import { withSettings } from './settings.js';

/** Of one target. Past that, the oldest would be out of date before it was tried. */
const MOST_WAITING = 8;

/** The engine is being replaced or closed. That says nothing of a policy, and the next engine gets its turn. */
const isPassing = (error: unknown): boolean => error instanceof HexlingError && error.code === 'unavailable';

export class PolicyReconciler {
  /** By target: the last good policy, a newer one that is not in force yet, and why the latest message was refused. */
  private readonly accepted = new Map<string, Entry>();
  private readonly offers = new Map<string, Entry>();
  private readonly refusals = new Map<string, Refusal>();
  private readonly waiting = new Set<TargetMessage>();
  private layers: readonly Layer[] = [];
  private readonly file: DeviceRecord<Entries>;
  /** Of a record that was set aside. Each stands in until its target has a policy again. */
  private floors = new Map<string, Floor>();
  private stored: Entries = {};
  private announced: readonly Refusal[] = [];
  private readonly passes = new Mutex();
  private isDue = false;

  constructor(private readonly agent: Agent) {
    this.file = policyFile(agent.folder);
  }

  get inForce(): Directives {
    return merge(this.layers);
  }

  private get demandsSignature(): boolean {
    return this.agent.config.policy.require_signed ?? this.agent.trust.isConfigured;
  }

  async start(): Promise<void> {
    const { data, loss } = await this.file.load();
    this.stored = data ?? {};
    this.floors = highestFloors(await this.file.salvage(floorsSchema));
    if (loss) {
      const message = `${loss} No policy holds until the retained ones arrive. ${describeFloors(this.floors, 'policy')}`;
      this.agent.emit({ type: 'policy_record_lost', message }, 'error');
    }
    for (const [target, entry] of Object.entries(this.stored)) this.accepted.set(target, entry);
    this.layers = this.layersOf(this.accepted);
    this.report();
    this.agent.subscribe('policy', (message) => this.receive(message), { staged: true });
    this.agent.models.on('changed', () => this.reconcile());
  }

  /** Returns at once, since changing the engine may take long. Messages are judged in order. */
  private receive(message: TargetMessage): void {
    const backlog = [...this.waiting].filter(({ target }) => target === message.target);
    if (backlog.length >= MOST_WAITING) this.waiting.delete(backlog[0]);
    this.waiting.add(message);
    // Only a loaded model can tell whether a policy can be followed. A load that fails has its own event.
    this.agent.models.loadAny().catch(() => {});
    this.reconcile();
  }

  /** Opens an engine under the last good policies, so that their limits hold from its first byte. */
  async open<T>(open: (settings: EngineSettings) => Promise<T>): Promise<T> {
    const { result } = await salvage(this.layersOf(this.accepted), (directives) =>
      withSettings(directives, open).catch((error: unknown) => {
        // The memory is promised to the neighbours. While there is a model that fits, a larger one must give way.
        const isOverLimit = error instanceof PolicyError && error.key === 'limits.memory_mb';
        if (!isOverLimit || this.agent.models.inForce.length === 0 || !this.inForce.limits?.memory_mb) throw error;
        throw new HexlingError(error.code, error.message, { cause: error });
      }),
    );
    return result;
  }

  private reconcile(): void {
    if (this.isDue) return;
    this.isDue = true;
    void this.passes.take(async () => {
      this.isDue = false;
      if (this.waiting.size === 0) await this.pass();
      for (const message of this.waiting) {
        this.waiting.delete(message);
        await this.judge(message);
        await this.pass();
      }
    });
  }

  private async judge(message: TargetMessage): Promise<void> {
    const { target, payload } = message;
    const offer = this.offers.get(target);
    const isRefused = offer?.digest === this.refusals.get(target)?.digest;
    if (isRefused) this.offers.delete(target);
    try {
      const known = this.offers.get(target) ?? this.accepted.get(target) ?? this.floors.get(target);
      const entry = await admit(message, known, this.agent.trust, this.demandsSignature);
      this.offers.delete(target);
      this.refusals.delete(target);
      if (!entry) this.withdraw(target);
      // Retained messages come again at every reconnect.
      else if (!isDeepStrictEqual(entry, this.accepted.get(target))) this.offers.set(target, entry);
    } catch (error) {
      const claims = { version: claimsOf(payload).version, digest: digestOf(payload) };
      this.refusals.set(target, refusalOf(target, claims, error));
    }
  }

  private async pass(): Promise<void> {
    const { models, signal } = this.agent;
    if (signal.aborted) return;
    const isStale = ({ target, policy }: Layer): boolean => this.accepted.get(target)?.policy !== policy;
    try {
      if (models.all.some(({ loaded }) => loaded)) await this.settle();
      else if (models.inForce.length === 0 || this.layers.some(isStale)) this.layers = this.layersOf(this.accepted);
    } catch (error) {
      if (!isPassing(error)) this.agent.emit({ type: 'policy_failed', message: messageOf(error) });
    }
    // Before the report: a policy that is acknowledged outlasts a power cut.
    await this.save();
    this.report();
  }

  private withdraw(target: string): void {
    const version = this.accepted.get(target)?.version;
    this.floors.delete(target);
    if (!this.accepted.delete(target)) return;
    this.agent.emit({ type: 'policy_withdrawn', target, version, message: `The policy of ${target} is withdrawn.` });
  }

  private layersOf(entries: ReadonlyMap<string, Entry>): Layer[] {
    const { demandsSignature } = this;
    // An unsigned policy from before signatures were demanded must not override a signed one.
    const rank = (target: string): number => Number(demandsSignature && !!entries.get(target)?.signed_by);
    return this.agent.targets
      .toSorted((a, b) => rank(a) - rank(b))
      .flatMap((target) => {
        const entry = entries.get(target);
        return entry ? [{ target, policy: entry.policy }] : [];
      });
  }

  /** Refused offers are tried again each time, since another model or another target's policy may make them possible. */
  private async settle(): Promise<void> {
    const attempt = this.attempts();
    const take = async (offers: readonly (readonly [string, Entry])[]): Promise<void> => {
      // What an older policy has had set aside is no fault of these.
      const layers = this.layersOf(new Map([...this.accepted, ...offers])).map(
        (layer) => this.layers.find(({ policy }) => policy === layer.policy) ?? layer,
      );
      await attempt(merge(layers));
      this.layers = layers;
      for (const [target, entry] of offers) this.accept(target, entry);
    };
    // Together first: one may be possible only with another.
    if (this.offers.size > 0) await take([...this.offers]).catch(() => {});
    this.layers = (await salvage(this.layersOf(this.accepted), attempt)).layers;
    for (const [target, entry] of this.offers) {
      await take([[target, entry]]).catch((error: unknown) => {
        if (isPassing(error)) throw error;
        this.refusals.set(target, refusalOf(target, entry, error));
      });
    }
  }

  /** Within one pass, the models are not asked again for what they have refused. */
  private attempts(): (directives: Directives) => Promise<void> {
    const failures = new Map<string, unknown>();
    return (directives) =>
      withSettings(directives, async (settings) => {
        const text = JSON.stringify(settings);
        if (failures.has(text)) throw failures.get(text);
        await this.agent.models.configure(settings).catch((error: unknown) => {
          failures.set(text, error);
          throw error;
        });
      });
  }

  private accept(target: string, entry: Entry): void {
    const { version, digest } = entry;
    this.offers.delete(target);
    this.accepted.set(target, entry);
    if (this.refusals.get(target)?.digest === digest) this.refusals.delete(target);
    this.agent.emit({
      type: 'policy_applied',
      target,
      version,
      message: `Policy ${version} of ${target} is in force.`,
    });
  }

  private async save(): Promise<void> {
    const entries = Object.fromEntries(this.accepted);
    if (isDeepStrictEqual(entries, this.stored)) return;
    try {
      await this.file.write(entries);
      this.stored = entries;
    } catch (error) {
      this.agent.emit({ type: 'policy_not_stored', message: messageOf(error) });
    }
  }

  private report(): void {
    const report = policyReport(this.layers, this.accepted, this.offers, this.refusals);
    const refused = report?.refused ?? [];
    const idOf = ({ target, digest, key }: Refusal): string => `${target} ${digest} ${key}`;
    for (const refusal of refused) {
      if (!this.announced.map(idOf).includes(idOf(refusal))) this.agent.emit({ type: 'policy_refused', ...refusal });
    }
    this.announced = refused;
    // Null first, or the keys of the last report would be kept.
    this.agent.report('policy', null);
    if (report) this.agent.report('policy', report);
  }
}
