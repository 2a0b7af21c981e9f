/** A rollout's record on the broker. It is written before the message that it describes, so a resumed run can only be ahead. */
import { randomUUID } from 'node:crypto';
import { HexlingError } from '../../errors.js';
import type { Link } from '../../protocol/mqtt/link.js';
import { PORTABLE_PAYLOAD_BYTES } from '../../protocol/mqtt/sender.js';
import { type RolloutRecord, rolloutSchema } from '../../protocol/rollout.js';
import type { Key } from '../../protocol/signing/keys.js';
import { claimedHeader, readUnverified, sign, verifyOwn } from '../../protocol/signing/signed.js';
import { RetainedTopic } from '../push/retained-topic.js';

export const isUnderWay = ({ phase }: RolloutRecord): boolean => phase === 'running' || phase === 'reverting';

export class RecordTopic {
  private readonly runner = randomUUID();

  private constructor(
    private readonly topic: RetainedTopic,
    private readonly target: string,
    private readonly key: Key,
  ) {}

  static async watch(link: Link, target: string, key: Key): Promise<RecordTopic> {
    return new RecordTopic(await RetainedTopic.watch(link, `${target}/rollout`), target, key);
  }

  /** Undefined if there is none of our key's. Rejects if another key's is under way. */
  async read(): Promise<RolloutRecord | undefined> {
    const { target, key } = this;
    const payload = this.topic.read();
    const ours = await verifyOwn(payload, { kind: 'rollout', target }, key);
    const record = rolloutSchema.safeParse(ours?.body ?? readUnverified(payload)).data;
    if (ours || !record || !isUnderWay(record)) return ours && record;
    const cause = `A rollout by the key ${claimedHeader(payload).signer} is under way on ${target}`;
    throw new HexlingError('usage', `${cause}. End it with that key, or take it over with \`hexling resign\`.`);
  }

  async write(record: Omit<RolloutRecord, 'runner'>): Promise<void> {
    const { target, key, runner } = this;
    // A resumed run does without the baselines that find no room.
    for (let kept = Object.entries(record.baselines); ; kept = kept.slice(0, kept.length >> 1)) {
      const token = await sign(
        { ...record, baselines: Object.fromEntries(kept), runner },
        { kind: 'rollout', target },
        key,
      );
      if (token.length <= PORTABLE_PAYLOAD_BYTES) return void (await this.topic.write(token));
      if (kept.length === 0)
        throw new HexlingError('usage', 'The stage has too many devices for one message. Give smaller --stages.');
    }
  }

  /** By another command, which goes on with the rollout or aborts it. */
  isTakenOver(): boolean {
    const runner = rolloutSchema.safeParse(readUnverified(this.topic.read())).data?.runner;
    return runner !== undefined && runner !== this.runner;
  }
}
