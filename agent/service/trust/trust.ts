/** The keys that this device trusts, and for what: the root key's list, or until there is one the configured keys. */
import { join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { z } from 'zod';
import { HexlingError } from '../../errors.js';
import { validate } from '../../protocol/fields.js';
import { type Key, readTrustedKeys } from '../../protocol/signing/keys.js';
import { type Purpose, type Verified, verify } from '../../protocol/signing/signed.js';
import { type Role, type TrustedKey, trustListSchema } from '../../protocol/trust-list.js';
import { DeviceRecord } from '../../store/device-record.js';
import { decodeText } from '../../util/text.js';
import type { Agent, TargetMessage } from '../agent.js';
import type { Config } from '../config/schema.js';
import { Inbox } from '../inbox.js';
import { openList, readRootKey, type SignedList, signedListSchema, verifyRole } from './chain.js';

const FORMAT = 1;
const CONFIGURED_ROLES: readonly Role[] = ['model', 'policy', 'command'];

const recordSchema = signedListSchema.extend({ version: z.int(), root: z.string() });

export class Trust {
  /** The message that the keys in force came in. */
  list?: SignedList & { readonly version: number };
  private keys: readonly TrustedKey[] = [];
  private configured: readonly Key[] = [];
  private root?: Key;
  private stored?: z.output<typeof recordSchema>;
  /** Set while the record is lost: the highest version that its copies show. */
  private lostVersion?: number;
  private readonly file: DeviceRecord<z.output<typeof recordSchema>>;

  constructor(private readonly agent: Agent) {
    this.file = new DeviceRecord(join(agent.folder, 'trust.json'), FORMAT, recordSchema);
  }

  /** Whether an operator can reach this device with a signature, now or after a list. */
  get isConfigured(): boolean {
    return this.root !== undefined || this.configured.length > 0;
  }

  async start(): Promise<void> {
    const { agent, file } = this;
    const { data, loss } = await file.load();
    this.stored = data;
    if (loss) {
      this.lostVersion = Math.max(
        0,
        ...(await file.salvage(z.object({ version: z.int() }))).map((each) => each.version),
      );
      const message = `${loss} No key is trusted until the trust list arrives again.`;
      agent.emit({ type: 'trust_record_lost', message }, 'error');
    }
    await this.load(agent.config);
    const inbox = new Inbox(agent, 'trust', (message) => this.admit(message));
    agent.subscribe('trust', (message) => inbox.receive(message));
  }

  /** Reads the key files, at the start or again. If one is unusable this rejects, and the earlier keys stay. */
  async load({ trust_key_files, root_key_file }: Config): Promise<void> {
    [this.configured, this.root] = await Promise.all([readTrustedKeys(trust_key_files), readRootKey(root_key_file)]);
    await this.settle();
  }

  /** Whether the key of this id may sign for the role. */
  allows(role: Role, keyId: string | undefined): boolean {
    return this.keys.some(({ id, roles }) => id === keyId && roles.includes(role));
  }

  /** Rejects with `untrusted` unless a key with that role signed the payload for this purpose. */
  verify(payload: Buffer, purpose: Purpose & { kind: Role }): Promise<Verified> {
    if (this.keys.length > 0 || !this.root) return verifyRole(payload, purpose, this.keys);
    return Promise.reject(new HexlingError('untrusted', 'This device trusts no key yet. Run `hexling trust push`.'));
  }

  private async admit({ payload, target }: TargetMessage): Promise<void> {
    const { root, list, lostVersion = 0 } = this;
    if (!root) throw new HexlingError('untrusted', 'This device has no root key. Start it with --root-key.');
    const { body } = await verify(payload, { kind: 'trust', target }, [root]);
    const { version, keys } = validate(trustListSchema, body, 'The trust list', 'invalid_request');
    // One line of versions for all targets, or joining a group with an old list would bring a revoked key back.
    const isSame = list?.version === version && isDeepStrictEqual(keys, (await openList(list, root)).list.keys);
    if (isSame) return;
    if (version < lostVersion || version <= (list?.version ?? 0)) {
      const reason = `has version ${version}, and this device has accepted ${list?.version ?? lostVersion}`;
      throw new HexlingError('invalid_request', `The trust list ${reason}. Give it a higher one.`);
    }
    const record = { version, root: root.id, target, token: decodeText(payload, 'The trust list') };
    // A full disk must not keep a revoked key in force. The refusal has the list tried again.
    const failure = await this.file.write(record).catch((error: unknown) => error);
    this.stored = record;
    this.lostVersion = undefined;
    await this.settle();
    if (failure) {
      this.list = undefined;
      this.lostVersion = version;
      throw failure;
    }
    this.agent.emit({ type: 'trust_applied', target, version, message: `Trust list ${version} is in force.` });
  }

  private async settle(): Promise<void> {
    const { agent, root, stored, keys: earlier } = this;
    // Another root is the doing of whoever owns the board, and starts afresh.
    const isOurs = root && stored?.root === root.id;
    const opened = isOurs ? await openList(stored, root).catch(() => undefined) : undefined;
    // A list that is lost may have revoked the configured keys.
    const isLost = root && (isOurs || this.lostVersion !== undefined);
    this.list = opened && stored && { target: stored.target, token: stored.token, version: opened.list.version };
    this.keys = opened?.keys ?? (isLost ? [] : this.configured.map((key) => ({ ...key, roles: CONFIGURED_ROLES })));
    const rolesOf = (keys: readonly TrustedKey[]) => Object.fromEntries(keys.map(({ id, roles }) => [id, roles]));
    agent.report('trusted_keys', Object.keys(rolesOf(this.keys)));
    const targets = this.list && { [this.list.target]: { version: this.list.version, state: 'active' } };
    agent.report('trust', { root: root?.id, roles: rolesOf(this.keys), targets });
    if (!isDeepStrictEqual(rolesOf(earlier), rolesOf(this.keys))) agent.events.emit('keys_changed');
  }
}
