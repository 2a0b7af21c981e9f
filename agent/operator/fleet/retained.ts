/** All that operators have left on the broker for devices and groups, kept up to date. */
import { claimsOf } from '../../protocol/manifest.js';
import { parseScope, scopeOf } from '../../protocol/model-name.js';
import type { Purpose } from '../../protocol/signing/signed.js';
import { readStage } from '../../protocol/stage.js';
import { EVERY_DEVICE, targetTopic } from '../../protocol/topics.js';
import type { ClientLink } from '../client/connect.js';
import type { Member } from './roster.js';

export const RETAINED_KINDS = ['model', 'policy', 'trust', 'config', 'agent', 'rollout'] as const;
const WARNING_MS = 7 * 86_400_000;

export interface Expiry {
  readonly topic: string;
  readonly expires: string;
}

/** What the message on this topic must be signed as. */
export function purposeOf(topic: string): Purpose {
  const { target, name } = parseScope(topic);
  if (name !== undefined) return { kind: 'model', target: scopeOf(target, name) };
  const at = topic.lastIndexOf('/');
  return { kind: topic.slice(at + 1) as Purpose['kind'], target: topic.slice(0, at) };
}

export const isExpiring = ({ expires }: Expiry): boolean => Date.parse(expires) - Date.now() < WARNING_MS;

export class Retained {
  /** By topic. */
  readonly messages = new Map<string, Buffer>();

  private constructor(private readonly connection: ClientLink) {}

  /** The messages are in once a roster that is watched afterwards has its own. */
  static async watch(connection: ClientLink): Promise<Retained> {
    const { link, root } = connection;
    const retained = new Retained(connection);
    const subscriptions = RETAINED_KINDS.map((kind) =>
      link.subscribe(
        `${root}/+/+/${kind === 'model' ? 'model/#' : kind}`,
        ({ topic, payload }) =>
          void (payload.length > 0 ? retained.messages.set(topic, payload) : retained.messages.delete(topic)),
        { qos: 0 },
      ),
    );
    await Promise.all(subscriptions.map(({ made }) => made));
    return retained;
  }

  /** For a broker that gives wildcards nothing retained: asks for these devices' groups, and if so told their own topics. */
  async fetchFor(members: readonly Pick<Member, 'id' | 'reported'>[], { ownTopics = true } = {}): Promise<void> {
    const { link, root } = this.connection;
    const topics = members.flatMap(({ id: device, reported: { groups = [EVERY_DEVICE], updates = {} } }) =>
      [...groups.map((group) => ({ group })), ...(ownTopics ? [{ device }] : [])].flatMap((each) => {
        const target = targetTopic(root, each);
        return [
          ...RETAINED_KINDS.map((kind) => `${target}/${kind}`),
          ...Object.keys(updates).map((name) => scopeOf(target, name)),
        ];
      }),
    );
    await link.fetchRetained([...new Set(topics.filter((topic) => !/[+#]/.test(topic)))]);
  }

  /** Of the models and releases that a board which joins now would take. */
  get expiries(): Expiry[] {
    return [...this.messages].flatMap(([topic, payload]) => {
      const { sha256, expires } = claimsOf(Buffer.from(readStage(payload)?.previous ?? payload));
      return sha256 && expires ? [{ topic, expires }] : [];
    });
  }
}
