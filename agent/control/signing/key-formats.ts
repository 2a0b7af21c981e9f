/** Finds the keys in a file as OpenSSL, ssh-keygen, a JOSE tool or an editor left it. */
import { createPrivateKey, createPublicKey, type JsonWebKey, type KeyObject } from 'node:crypto';
import { decodeText } from '../../util/text.js';

// By pattern and not by line, so that comments, indentation, and line ends lost in pasting do not matter.
const PEM_BLOCK = /-----BEGIN ([A-Z0-9 ]+)-----([^-]*)-----END \1-----/g;
const SSH_LINE = /(?:^|\s)(?:ssh-[a-z0-9]+|ecdsa-\S+|sk-\S+)\s+(AAAA[A-Za-z0-9+/]+=*)/g;
const BASE64 = /^[A-Za-z0-9+/\s]+=*\s*$/;
const DER_SEQUENCE = 0x30;
const SSH_MAGIC = 'openssh-key-v1\0';
const KEY_BYTES = 32;

/** Reads SSH's wire format: each call gives the next field that has its length in front. */
function sshFields(bytes: Buffer, start = 0): (skip?: number) => Buffer {
  let at = start;
  return (skip = 0) => {
    const from = at + skip + 4;
    at = from + bytes.readUInt32BE(at + skip);
    if (at > bytes.length) throw new Error('it is cut short');
    return bytes.subarray(from, at);
  };
}

function sshPublicPart(next: (skip?: number) => Buffer, skip = 0): JsonWebKey {
  if (next(skip).toString() !== 'ssh-ed25519') throw new Error('it is an SSH key of another type');
  return { kty: 'OKP', crv: 'Ed25519', x: next().toString('base64url') };
}

function sshPrivateKey(bytes: Buffer): KeyObject {
  const next = sshFields(bytes, SSH_MAGIC.length);
  const [cipher, , , , secrets] = [next(), next(), next(), next(4), next()];
  if (cipher.toString() !== 'none') throw new Error('an SSH key with a passphrase cannot be read');
  const nextSecret = sshFields(secrets);
  const publicPart = sshPublicPart(nextSecret, 8);
  return fromJwk({ ...publicPart, d: nextSecret().subarray(0, KEY_BYTES).toString('base64url') });
}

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

function fromPem(label: string, key: Buffer, passphrase?: string): KeyObject {
  if (label === 'OPENSSH PRIVATE KEY') return sshPrivateKey(key);
  if (label === 'PUBLIC KEY' || label === 'PRIVATE KEY') return fromDer(key);
  if (label !== 'ENCRYPTED PRIVATE KEY') throw new Error(`it holds a block named ${label}`);
  try {
    return createPrivateKey({ key, format: 'der', type: 'pkcs8', passphrase: passphrase ?? '' });
  } catch {
    throw new Error('it is encrypted, and HEXLING_KEY_PASSPHRASE does not hold its passphrase');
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
export function parseKeys(bytes: Buffer, path: string, passphrase?: string): KeyObject[] {
  if (bytes[0] === DER_SEQUENCE && bytes[1] === bytes.length - 2) return [fromDer(bytes)];
  const text = decodeText(bytes, path, 'usage')
    .replace(/^[ \t]*#.*$/gm, '')
    .replace(/\\r|\\n/g, '\n')
    .trim();
  if (text.startsWith('{')) return fromJson(text);
  const blocks = [...text.matchAll(PEM_BLOCK)];
  if (blocks.length !== text.split('-----BEGIN').length - 1) throw new Error('a key in it is cut short');
  const keys = [
    ...blocks.map(([, label, body]) => fromPem(label, Buffer.from(body, 'base64'), passphrase)),
    ...[...text.matchAll(SSH_LINE)].map(([, body]) => fromJwk(sshPublicPart(sshFields(Buffer.from(body, 'base64'))))),
  ];
  return keys.length === 0 && BASE64.test(text) ? [fromDer(Buffer.from(text, 'base64'))] : keys;
}
