/** The operator's side of a manifest: what to put in it, and publishing it. */

import { HexlingError } from '../../errors.js';
import { quoted, validate } from '../../protocol/fields.js';
import {
  KEPT,
  type Manifest,
  manifestSchema,
  modelFileSchema,
  OVER_MQTT,
  type SourcedFile,
} from '../../protocol/manifest.js';
import { parseScope, scopeOf, topicOf } from '../../protocol/model-name.js';
import { updatesOf } from '../../protocol/reported.js';
import type { Key } from '../../protocol/signing/keys.js';
import { readUnverified, sign, verifyOwn } from '../../protocol/signing/signed.js';
import { describeTarget, type Target, targetTopic } from '../../protocol/topics.js';
import type { Trial } from '../../protocol/trial.js';
import type { ClientLink } from '../client/connect.js';
import { Roster } from '../fleet/roster.js';
import { RetainedTopic } from './retained-topic.js';
import { MOST_CLAIMED_VERSION, pushVersioned } from './versioned-push.js';

export interface ReleaseOptions {
  readonly version?: number;
  readonly rollout?: number;
  readonly expiresDays: number;
  readonly rollback?: boolean;
  readonly trial?: Trial;
}

export class Releaser {
  private constructor(
    readonly connection: ClientLink,
    readonly target: Target,
    /** Of the model. Without one it is the first chat model. */
    readonly name: string | undefined,
    readonly key: Key,
    readonly roster: Roster,
    readonly onBroker: RetainedTopic,
    /** What the broker retains, whoever signed it. */
    private readonly retained?: Manifest,
    /** Whether our own key did. Nothing else of it is ever signed again. */
    private readonly isOurs = false,
  ) {}

  static async open(connection: ClientLink, target: Target, key: Key, name?: string): Promise<Releaser> {
    const topic = scopeOf(targetTopic(connection.root, target), name);
    const onBroker = await RetainedTopic.watch(connection.link, topicOf(topic, 'model'));
    const roster = await Roster.watch(connection, target);
    const payload = onBroker.readSettled();
    const verified = await verifyOwn(payload, { kind: 'model', target: topic }, key);
    const retained = manifestSchema.safeParse(verified?.body ?? readUnverified(payload)).data;
    return new Releaser(connection, target, name, key, roster, onBroker, retained, verified !== undefined);
  }

  /** The manifest's scope. */
  get topic(): string {
    return scopeOf(targetTopic(this.connection.root, this.target), this.name);
  }

  /** What each device reports of this model. */
  private get reports(): ReturnType<typeof updatesOf>[] {
    return this.roster.members.map(({ reported }) => updatesOf(reported, this.name));
  }

  /** The model before the target's present one: by its manifest, else as most of its devices report. */
  previous(): SourcedFile {
    const present = this.retained?.withdrawn ? undefined : this.retained;
    const named = this.isOurs ? present?.previous : undefined;
    // Running a rollback again because it failed must not bring the bad model back.
    if (present?.rollback && named && this.reports.some(({ sha256 }) => sha256 === named.sha256)) {
      return modelFileSchema.parse(present);
    }
    if (named) return { ...named, source: named.source === OVER_MQTT ? KEPT : named.source };
    const kept = this.reports.flatMap((model) =>
      model.previous && (present ? model.sha256 === present.sha256 : model.target === this.topic)
        ? [model.previous]
        : [],
    );
    const votes = (sha256: string): number => kept.filter((file) => file.sha256 === sha256).length;
    const [likeliest] = kept.toSorted((a, b) => votes(b.sha256) - votes(a.sha256));
    if (likeliest) return { ...likeliest, source: KEPT };
    const reason = `No earlier model is known for ${describeTarget(this.target)}`;
    throw new HexlingError('model_not_found', `${reason}. Send the one that you want with \`hexling model push\`.`);
  }

  /** Without a file, it withdraws the target's manifest. */
  async publish(
    file: SourcedFile | undefined,
    { rollout, rollback, trial, expiresDays, ...options }: ReleaseOptions,
  ): Promise<Manifest> {
    const { topic, retained, name, reports } = this;
    const isUnknown = !retained && reports.length > 0 && !reports.some(({ accepted }) => accepted?.[topic]);
    if (!file && name !== undefined && isUnknown) {
      const reason = `No model was pushed as ${quoted(name)} to ${describeTarget(this.target)}`;
      throw new HexlingError('model_not_found', `${reason}. Check the name and the target with \`hexling fleet\`.`);
    }
    const accepted = reports.flatMap(({ accepted = {} }) =>
      // With and without a name, a push may address the same model, and then the higher version counts.
      Object.entries(accepted).flatMap(([scope, version]) =>
        parseScope(scope).target === parseScope(topic).target ? version : [],
      ),
    );
    const claims = [retained?.version ?? 0, ...accepted].filter((each) => each < MOST_CLAIMED_VERSION);
    const highest = Math.max(0, ...claims, retained && this.isOurs ? retained.version : 0);
    // The time keeps versions rising when the broker has lost what it retained.
    const { version = Math.max(highest + 1, Math.floor(Date.now() / 1000)) } = options;
    if (version <= highest) {
      const reason = `${describeTarget(this.target)} is at version ${highest}`;
      throw new HexlingError('usage', `${reason}. Give a higher --model-version, or leave it out.`);
    }
    const present = this.isOurs && !retained?.withdrawn ? retained : undefined;
    const previous = present?.sha256 === file?.sha256 ? present?.previous : present;
    const expires = new Date(Date.now() + expiresDays * 86_400_000).toISOString();
    const body = { expires, ...(file ? { ...file, rollout, trial, previous, rollback } : { withdrawn: true }) };
    const manifest = validate(manifestSchema, { version, ...body }, 'The manifest', 'usage');
    const pushed = await pushVersioned(this.onBroker, {
      version,
      isFixed: options.version !== undefined,
      payloadOf: (each) => sign({ ...manifest, version: each }, { kind: 'model', target: topic }, this.key),
      versionOf: (payload) => manifestSchema.safeParse(readUnverified(payload)).data?.version,
    });
    return { ...manifest, version: pushed.version };
  }
}
