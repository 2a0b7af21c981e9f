/** Finds the keys in a file as OpenSSL, ssh-keygen, a JOSE tool or an editor left it. Node and sshpk read them. */
import { createPrivateKey, createPublicKey, type JsonWebKey, type KeyObject } from 'node:crypto';
import type { Key, PrivateKey } from 'sshpk';
import { messageOf } from '../../errors.js';
import { decodeText } from '../../util/text.js';

// By pattern and not by line, so that comments, indentation, and line ends lost in pasting do not matter.
const PEM_BLOCK = /-----BEGIN ([A-Z0-9 ]+)-----([^-]*)-----END \1-----/g;
const SSH_LINE = /(?:^|\s)(ssh-[a-z0-9]+|ecdsa-\S+|sk-\S+)\s+(AAAA[A-Za-z0-9+/]+=*)/g;
const BASE64 = /^[A-Za-z0-9+/\s]+=*\s*$/;
const DER_SEQUENCE = 0x30;
const WRONG_PASSPHRASE = 'it is encrypted, and HEXLING_KEY_PASSPHRASE does not hold its passphrase';

function fromJwk(key: JsonWebKey): KeyObject {
  return key.d ? createPrivateKey({ key, format: 'jwk' }) : createPublicKey({ key, format: 'jwk' });
}

function fromDer(key: Buffer): KeyObject {
  try {
    return createPublicKey({ key, format: 'der', type: 'spki' });
  } catch {
    return createPrivateKey({ key, format: 'der', type: 'pkcs8' });
  }
}

async function fromSsh(text: string, passphrase?: string): Promise<KeyObject> {
  const { default: sshpk } = await import('sshpk');
  let key: Key | PrivateKey;
  try {
    key = text.startsWith('-') ? sshpk.parsePrivateKey(text, 'openssh', { passphrase }) : sshpk.parseKey(text, 'ssh');
  } catch (error) {
    const encrypted = error instanceof sshpk.KeyEncryptedError || /incorrect passphrase/i.test(messageOf(error));
    throw new Error(encrypted ? WRONG_PASSPHRASE : 'it is damaged, or an SSH key of another type');
  }
  if (key.type !== 'ed25519') throw new Error('it is an SSH key of another type');
  const part = (name: string) => key.parts.find((each) => each.name === name)?.data.toString('base64url');
  return fromJwk({ kty: 'OKP', crv: 'Ed25519', x: part('A'), d: part('k') });
}

async function fromPem(label: string, key: Buffer, passphrase?: string): Promise<KeyObject> {
  if (label === 'OPENSSH PRIVATE KEY') {
    return fromSsh(`-----BEGIN ${label}-----\n${key.toString('base64')}\n-----END ${label}-----\n`, passphrase);
  }
  if (label === 'PUBLIC KEY' || label === 'PRIVATE KEY') return fromDer(key);
  if (label !== 'ENCRYPTED PRIVATE KEY') throw new Error(`it holds a block named ${label}`);
  try {
    return createPrivateKey({ key, format: 'der', type: 'pkcs8', passphrase: passphrase ?? '' });
  } catch {
    throw new Error(WRONG_PASSPHRASE);
  }
}

function fromJson(text: string): KeyObject[] {
  try {
    const document = JSON.parse(text) as JsonWebKey & { keys?: JsonWebKey[] };
    return (document.keys ?? [document]).map(fromJwk);
  } catch {
    // The parser's own message may quote the secret.
    throw new Error('it is JSON, but not a JWK');
  }
}

/** Throws the reason, as a clause that quotes nothing of the key. */
export async function parseKeys(bytes: Buffer, path: string, passphrase?: string): Promise<KeyObject[]> {
  if (bytes[0] === DER_SEQUENCE && bytes[1] === bytes.length - 2) return [fromDer(bytes)];
  const text = decodeText(bytes, path, 'usage')
    .replace(/^[ \t]*#.*$/gm, '')
    .replace(/\\r|\\n/g, '\n')
    .trim();
  if (text.startsWith('{')) return fromJson(text);
  const blocks = [...text.matchAll(PEM_BLOCK)];
  if (blocks.length !== text.split('-----BEGIN').length - 1) throw new Error('a key in it is cut short');
  const keys = await Promise.all([
    ...blocks.map(([, label, body]) => fromPem(label, Buffer.from(body, 'base64'), passphrase)),
    ...[...text.matchAll(SSH_LINE)].map(([, type, body]) => fromSsh(`${type} ${body}`)),
  ]);
  return keys.length === 0 && BASE64.test(text) ? [fromDer(Buffer.from(text, 'base64'))] : keys;
}
