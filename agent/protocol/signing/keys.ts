/** Ed25519 key files: the operator's private key, and the public keys that a device trusts. */
import { createPublicKey, generateKeyPairSync, type KeyObject } from 'node:crypto';
import { mkdir, rm, writeFile } from 'node:fs/promises';
import { dirname } from 'node:path';
import { calculateJwkThumbprint } from 'jose';
import { HexlingError, messageOf } from '../../errors.js';
import { sizeOf } from '../../model/disk.js';
import { readNamedFile } from '../../util/named-file.js';
import { parseKeys } from './key-formats.js';

export interface Key {
  /** The start of the public key's RFC 7638 thumbprint. It names a key; only a signature proves one. */
  readonly id: string;
  readonly object: KeyObject;
}

export interface KeyFiles {
  readonly id: string;
  readonly private_key: string;
  readonly public_key: string;
}

const ID_CHARACTERS = 12;
const MOST_FILE_BYTES = 1e6;

async function named(object: KeyObject): Promise<Key> {
  const publicKey = object.type === 'private' ? createPublicKey(object) : object;
  return { id: (await calculateJwkThumbprint(publicKey)).slice(0, ID_CHARACTERS), object };
}

export function publicPartOf({ id, object }: Key): Key {
  return { id, object: object.type === 'private' ? createPublicKey(object) : object };
}

/** The public key's bytes in base64url. */
export function textOfKey(key: Key): string {
  return publicPartOf(key).object.export({ format: 'jwk' }).x as string;
}

export function keyFromText(x: string): Promise<Key> {
  return named(createPublicKey({ key: { kty: 'OKP', crv: 'Ed25519', x }, format: 'jwk' }));
}

async function readKeys(path: string): Promise<KeyObject[]> {
  const refuse = (reason: string): HexlingError =>
    new HexlingError('usage', `${path} is not an Ed25519 key file: ${reason}. Make one with \`hexling keygen\`.`);
  if (((await sizeOf(path)) ?? 0) > MOST_FILE_BYTES) throw refuse('it is far too large');
  const bytes = await readNamedFile(path);
  let keys: KeyObject[];
  try {
    keys = await parseKeys(bytes, path, process.env.HEXLING_KEY_PASSPHRASE);
  } catch (error) {
    if (error instanceof HexlingError) throw error;
    // Node's own errors have a code, and speak of ASN.1.
    throw refuse((error as NodeJS.ErrnoException).code ? 'it is damaged' : messageOf(error));
  }
  if (keys.length === 0) throw refuse('it holds no key');
  const other = keys.find((key) => key.asymmetricKeyType !== 'ed25519');
  if (other) throw refuse(`its type is ${other.asymmetricKeyType}`);
  return keys;
}

export async function readSigningKey(path: string): Promise<Key> {
  const key = (await readKeys(path)).find(({ type }) => type === 'private');
  if (!key) throw new HexlingError('usage', `${path} holds a public key, which cannot sign. Give the .key file.`);
  return named(key);
}

/** A file may hold several. */
export async function readTrustedKeys(paths: readonly string[]): Promise<Key[]> {
  const keys = new Map<string, Key>();
  for (const path of paths) {
    for (const object of await readKeys(path)) {
      if (object.type === 'private') {
        const reason = 'holds a private key, with which anyone who has this board could command the fleet';
        throw new HexlingError('usage', `${path} ${reason}. Trust the .pub file instead.`);
      }
      const key = await named(object);
      keys.set(key.id, key);
    }
  }
  return [...keys.values()];
}

/** For the operator's own checks, so a private key will do. */
export async function readPublicKeys(paths: readonly string[]): Promise<Key[]> {
  const objects = (await Promise.all(paths.map(readKeys))).flat();
  return (await Promise.all(objects.map(named))).map(publicPartOf);
}

async function writeNewFile(path: string, data: string | Buffer, mode: number): Promise<void> {
  try {
    await mkdir(dirname(path), { recursive: true });
    await writeFile(path, data, { flag: 'wx', mode, flush: true });
  } catch (error) {
    const { code, syscall } = error as NodeJS.ErrnoException;
    const exists = code === 'EEXIST' && syscall === 'open';
    const reason = exists ? 'it exists, and a key is never overwritten' : messageOf(error);
    throw new HexlingError('io_failed', `Cannot write ${path} (${reason}). Choose another --out.`);
  }
}

/** Writes `PREFIX.key` and `PREFIX.pub`, or neither. */
export async function writeKeyPair(prefix: string): Promise<KeyFiles> {
  const { privateKey, publicKey } = generateKeyPairSync('ed25519');
  const files = { id: (await named(publicKey)).id, private_key: `${prefix}.key`, public_key: `${prefix}.pub` };
  await writeNewFile(files.private_key, privateKey.export({ type: 'pkcs8', format: 'pem' }), 0o600);
  try {
    await writeNewFile(files.public_key, publicKey.export({ type: 'spki', format: 'pem' }), 0o644);
  } catch (error) {
    await rm(files.private_key);
    throw error;
  }
  return files;
}
