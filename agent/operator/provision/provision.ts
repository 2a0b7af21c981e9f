/** Brings the members' folders and the broker's files in line with the fleet's settings and its record of accounts. */
import { existsSync } from 'node:fs';
import { realpath, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { HexlingError } from '../../errors.js';
import { quoted, validate } from '../../protocol/fields.js';
import { EVERY_DEVICE, targetName } from '../../protocol/topics.js';
import { tryLock } from '../../util/lock.js';
import { type Account, accountsFile, hashOf, isPasswordOf, newPassword } from './accounts.js';
import { certificatesFor } from './certificates.js';
import { recordEndpoints, refuseNewEndpoints } from './endpoints.js';
import { readIfPresent, writeFolder } from './files.js';
import type { Fleet } from './fleet-file.js';
import { memberFiles, PASSWORD_FILE } from './member-files.js';
import { brokerFiles } from './mosquitto.js';
import type { AccountRole } from './roles.js';

export interface Request {
  /** With none, every member whose folder is there. */
  readonly names: readonly string[];
  /** A new name is a board's by default. */
  readonly role?: AccountRole;
  /** In place of the groups that the boards have. */
  readonly groups?: readonly string[];
  readonly renew?: boolean;
  readonly revoke?: boolean;
  /** Takes a new port or topic root, although members have the old one. */
  readonly force?: boolean;
}

export interface Member {
  readonly name: string;
  readonly role: AccountRole;
  readonly state: 'created' | 'renewed' | 'updated' | 'unchanged' | 'revoked';
  readonly folder: string;
}

export interface Provisioned {
  readonly members: Member[];
  readonly broker: { readonly state: 'updated' | 'unchanged'; readonly folder: string };
}

interface Login {
  readonly account: Account;
  readonly password: string;
  /** Unless the password is the one that it had. */
  readonly state?: Member['state'];
}

/** By name in lower case: some file systems tell no case apart. */
type Accounts = Map<string, Account>;

const keyOf = (name: string): string => name.normalize().toLowerCase();
const usage = (message: string): HexlingError => new HexlingError('usage', message);
const folderOf = (fleet: Fleet, { role, name }: Account): string => join(fleet.folder, `${role}s`, name);

// A colon ends the name in the broker's password file.
const accountName = targetName.refine((name) => !name.includes(':'), 'must have no colon');

function checked(request: Request): Request {
  const { names, role, groups, renew, revoke } = request;
  if (names.length === 0 && (role || groups || renew || revoke)) throw usage('Name the members to change.');
  const distinct = (texts: readonly string[], field: typeof targetName): string[] => [
    ...new Set(texts.map((text) => validate(field, text, `The name ${quoted(text)}`, 'usage'))),
  ];
  return {
    ...request,
    names: distinct(names, accountName),
    groups: groups && distinct(groups, targetName).filter((group) => group !== EVERY_DEVICE),
  };
}

function find(accounts: Accounts, name: string, role?: AccountRole): Account | undefined {
  const known = accounts.get(keyOf(name));
  if (!known || (known.name === name && known.role === (role ?? known.role))) return known;
  throw usage(`The fleet has the ${known.role} ${known.name} already. Choose another name.`);
}

async function loginOf(fleet: Fleet, name: string, known: Account | undefined, request: Request): Promise<Login> {
  const role = known?.role ?? request.role ?? 'board';
  if (request.groups && role !== 'board') throw usage(`Only boards have groups, and ${name} is an ${role}.`);
  const groups = [...(request.groups ?? known?.groups ?? [])];
  if (!known || request.renew) {
    const password = newPassword();
    return { account: { name, role, groups, hash: hashOf(password) }, password, state: known ? 'renewed' : 'created' };
  }
  const path = join(folderOf(fleet, known), PASSWORD_FILE);
  const password = (await readIfPresent(path))?.trim();
  if (password !== undefined && isPasswordOf(known, password)) return { account: { ...known, groups }, password };
  const remedy = `Restore it, or give --renew for a new password, which locks ${name} out until it has that.`;
  throw usage(`${path} ${password === undefined ? 'is missing' : 'is not the password on record'}. ${remedy}`);
}

async function readAccounts({ folder }: Fleet): Promise<Accounts> {
  const file = accountsFile(folder);
  const accounts = await file.read();
  if (!accounts && existsSync(join(folder, 'broker/hexling.conf'))) {
    throw usage(`${file.path} is missing, and going on would lock every member out. Restore it from a backup.`);
  }
  return new Map(accounts?.map((account) => [keyOf(account.name), account]));
}

/** Nothing is written until every name is known to be good. */
async function apply(fleet: Fleet, request: Request): Promise<Provisioned> {
  const accounts = await readAccounts(fleet);
  const hasMembers = accounts.size > 0;
  if (hasMembers && !request.force) await refuseNewEndpoints(fleet);
  const before = JSON.stringify([...accounts.values()]);
  const present = (): string[] =>
    [...accounts.values()].filter((account) => existsSync(folderOf(fleet, account))).map(({ name }) => name);
  const logins: Login[] = [];
  const revoked: Account[] = [];
  for (const name of request.names.length > 0 ? request.names : present()) {
    const known = find(accounts, name, request.role);
    if (!known && (request.revoke || request.renew)) throw usage(`The fleet has no member ${name}. Check the name.`);
    if (known && request.revoke) {
      revoked.push(known);
      accounts.delete(keyOf(name));
    } else {
      const login = await loginOf(fleet, name, known, request);
      logins.push(login);
      accounts.set(keyOf(name), login.account);
    }
  }

  const certificates = await certificatesFor(fleet.folder, fleet.host, hasMembers);
  const members: Member[] = [];
  const note = (account: Account, state: Member['state']): void =>
    void members.push({ name: account.name, role: account.role, state, folder: folderOf(fleet, account) });
  // The record changes last, so that a run that was cut short can be repeated.
  const record = accountsFile(fleet.folder);
  if (!existsSync(record.path)) await record.write([]);
  for (const { account, password, state } of logins) {
    const files = memberFiles(fleet, account, password, certificates.authority);
    const changed = await writeFolder(folderOf(fleet, account), files);
    note(account, state ?? (changed ? 'updated' : 'unchanged'));
  }
  const all = [...accounts.values()];
  const folder = join(fleet.folder, 'broker');
  const changed = await writeFolder(folder, brokerFiles(fleet, all, certificates));
  await recordEndpoints(fleet);
  for (const account of revoked) {
    await rm(folderOf(fleet, account), { recursive: true, force: true });
    note(account, 'revoked');
  }
  if (JSON.stringify(all) !== before) await record.write(all);
  return { members, broker: { state: changed ? 'updated' : 'unchanged', folder } };
}

export async function provision(fleet: Fleet, request: Request): Promise<Provisioned> {
  const valid = checked(request);
  await writeFolder(fleet.folder, { '.gitignore': '*\n' });
  const unlock = await tryLock(await realpath(fleet.folder));
  if (!unlock) throw new HexlingError('unavailable', `Another command is writing to ${fleet.folder}. Try again.`);
  return apply(fleet, valid).finally(unlock);
}
