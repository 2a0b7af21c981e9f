/** Who may log in to the broker. The record holds hashes only, so a member's folder can be deleted once it is installed. */
import { createHmac, pbkdf2Sync, randomBytes } from 'node:crypto';
import { join } from 'node:path';
import { z } from 'zod';
import { VersionedFile } from '../../store/versioned-file.js';
import { ACCOUNT_ROLES } from './roles.js';

const accountSchema = z.object({
  name: z.string(),
  role: z.enum(ACCOUNT_ROLES),
  groups: z.array(z.string()),
  /** In the form of Mosquitto's password file. */
  hash: z.string(),
});

export type Account = z.output<typeof accountSchema>;

export function accountsFile(folder: string): VersionedFile<Account[]> {
  return new VersionedFile(join(folder, 'accounts.json'), 1, z.array(accountSchema));
}

/** Mosquitto's own count. A random password of 192 bits needs no slow hash, and a fleet reconnects all at once. */
const ITERATIONS = 101;

export const newPassword = (): string => randomBytes(24).toString('hex');

export function hashOf(password: string, salt = randomBytes(12)): string {
  const digest = pbkdf2Sync(password, salt, ITERATIONS, 64, 'sha512');
  return `$7$${ITERATIONS}$${salt.toString('base64')}$${digest.toString('base64')}`;
}

export function isPasswordOf({ hash }: Account, password: string): boolean {
  return hashOf(password, Buffer.from(hash.split('$')[3], 'base64')) === hash;
}

/** A broker lets anyone who knows a client id push its owner out, and so publish its will. This one cannot be guessed. */
export function secretClientId(name: string, password: string): string {
  return `hexling-${name}-${createHmac('sha256', password).update('client id').digest('hex').slice(0, 16)}`;
}
