import { execFileSync } from 'node:child_process';
import { createPublicKey, generateKeyPairSync, verify as verifyBytes } from 'node:crypto';
import { existsSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import sshpk from 'sshpk';
import { describe, expect, it, vi } from 'vitest';
import { readSigningKey, readTrustedKeys } from '../../agent/protocol/signing/keys.js';
import { sign, verify } from '../../agent/protocol/signing/signed.js';
import { runCli, runCliJson, scratchFolder } from '../support/cli.js';
import { tool } from '../support/requirements.js';
import { testKey } from '../support/updates.js';

const SSH_KEYGEN = tool('ssh-keygen', 'apt install openssh-client');
const [mine, other] = [await testKey(), await testKey()];
const trusted = await readTrustedKeys([other.public_key, mine.public_key]);
const purpose = { kind: 'model', target: 'hexling/groups/lab' } as const;
const token = await sign({ version: 1 }, purpose, mine.key);
const check = (text: string, keys = trusted) => verify(Buffer.from(text), purpose, keys);

function saved(content: string | Buffer): string {
  const path = join(scratchFolder(), 'key');
  writeFileSync(path, content);
  return path;
}

describe('signed messages', () => {
  it('are plain Ed25519 JWS, which any trusted key may sign', async () => {
    const [header, body, signature] = token.split('.');
    const publicKey = readFileSync(mine.public_key);
    expect(verifyBytes(null, Buffer.from(`${header}.${body}`), publicKey, Buffer.from(signature, 'base64url'))).toBe(
      true,
    );
    expect(await check(`\ufeff${token}\r\n`)).toEqual({ body: { version: 1 }, keyId: mine.id });
  });

  it('say why they are refused', async () => {
    await expect(check(token, [])).rejects.toThrow(/trusts no key.*--trust-key/);
    await expect(check(token, [trusted[0]])).rejects.toThrow(`"${mine.id}", which this device does not trust`);
    await expect(check('{"version": 1}')).rejects.toThrow('is not signed');
    await expect(check(await sign({}, { ...purpose, kind: 'policy' }, mine.key))).rejects.toThrow('signed as');
    await expect(check(await sign({}, { ...purpose, target: 'hexling/groups/all' }, mine.key))).rejects.toThrow(
      'signed for',
    );
    const none = Buffer.from('{"alg":"none"}').toString('base64url');
    await expect(check(`${none}.${token.split('.')[1]}.`)).rejects.toThrow('wrong signature');
  });

  it('do not survive a changed character', async () => {
    // The last character has bits that carry nothing.
    const change = fc.asyncProperty(fc.nat(token.length - 2), async (at) => {
      const altered = `${token.slice(0, at)}${token[at] === 'A' ? 'B' : 'A'}${token.slice(at + 1)}`;
      await expect(check(altered)).rejects.toMatchObject({ code: 'untrusted' });
    });
    await fc.assert(change, { seed: 1, numRuns: 60 });
  });
});

describe('key files', () => {
  const variants: Record<string, (pem: string) => string | Buffer> = {
    'a BOM and CRLF': (pem) => `\ufeff${pem.replaceAll('\n', '\r\n')}`,
    'comments and indentation': (pem) => `# ours\nmade in May\n${pem.replace(/^/gm, '  ')}`,
    'one line': (pem) => pem.replaceAll('\n', ' '),
    'escaped line ends': (pem) => JSON.stringify(pem),
    'UTF-16': (pem) => Buffer.from(`\ufeff${pem}`, 'utf16le'),
    'no armour': (pem) => pem.split('\n')[1],
    DER: (pem) => Buffer.from(pem.split('\n')[1], 'base64'),
  };
  it.each(Object.keys(variants))('read with %s', async (name) => {
    const variantOf = (path: string) => saved(variants[name](readFileSync(path, 'utf8')));
    expect((await readSigningKey(variantOf(mine.private_key))).id).toBe(mine.id);
    expect(await readTrustedKeys([variantOf(mine.public_key)])).toMatchObject([{ id: mine.id }]);
  });

  it('may hold several keys, and a key that is commented out is not trusted', async () => {
    const [first, second] = [mine, other].map((each) => readFileSync(each.public_key, 'utf8'));
    expect(await readTrustedKeys([saved(first + second + first)])).toHaveLength(2);
    expect(await readTrustedKeys([saved(first.replace(/^-|^M/gm, '# $&') + second)])).toMatchObject([{ id: other.id }]);
    const keys = [createPublicKey(first).export({ format: 'jwk' })];
    expect(await readTrustedKeys([saved(JSON.stringify({ keys }))])).toMatchObject([{ id: mine.id }]);
  });

  it.skipIf(!SSH_KEYGEN)('may come from ssh-keygen', async () => {
    const path = join(scratchFolder(), 'id');
    execFileSync(SSH_KEYGEN as string, ['-q', '-t', 'ed25519', '-N', '', '-f', path]);
    const signed = await sign(7, purpose, await readSigningKey(path));
    expect((await check(signed, await readTrustedKeys([`${path}.pub`]))).body).toBe(7);
  });

  it.skipIf(!SSH_KEYGEN)('from ssh-keygen may have a passphrase, but no other type', async () => {
    const [locked, ecdsa] = [join(scratchFolder(), 'id'), join(scratchFolder(), 'id')];
    execFileSync(SSH_KEYGEN as string, ['-q', '-t', 'ed25519', '-a', '1', '-N', 'words', '-f', locked]);
    execFileSync(SSH_KEYGEN as string, ['-q', '-t', 'ecdsa', '-N', '', '-f', ecdsa]);
    await expect(readSigningKey(ecdsa)).rejects.toThrow('another type');
    await expect(readTrustedKeys([`${ecdsa}.pub`])).rejects.toThrow('another type');
    await expect(readSigningKey(locked)).rejects.toThrow('HEXLING_KEY_PASSPHRASE');
    vi.stubEnv('HEXLING_KEY_PASSPHRASE', 'wrong');
    await expect(readSigningKey(locked)).rejects.toThrow('HEXLING_KEY_PASSPHRASE');
    vi.stubEnv('HEXLING_KEY_PASSPHRASE', 'words');
    expect(await readTrustedKeys([`${locked}.pub`])).toMatchObject([{ id: (await readSigningKey(locked)).id }]);
    vi.unstubAllEnvs();
  });

  // Such bytes are lost by readers that take a key for a number.
  it.each([0x00, 0x80])('of OpenSSH keep a first byte of %i', async (first) => {
    const secret = Buffer.alloc(32, 1).fill(first, 0, 1);
    const der = Buffer.concat([Buffer.from('302e020100300506032b657004220420', 'hex'), secret]);
    const { id, object } = await readSigningKey(saved(der));
    const point = Buffer.from(object.export({ format: 'jwk' }).x, 'base64url');
    const parts = [
      { name: 'A', data: point },
      { name: 'k', data: secret },
    ];
    const read = await readSigningKey(saved(new sshpk.PrivateKey({ type: 'ed25519', parts }).toString('openssh')));
    expect([read.id, read.object.equals(object)]).toEqual([id, true]);
  });

  it('may be encrypted', async () => {
    const path = saved(
      mine.key.object.export({ type: 'pkcs8', format: 'pem', cipher: 'aes-256-cbc', passphrase: 'word' }),
    );
    await expect(readSigningKey(path)).rejects.toThrow('HEXLING_KEY_PASSPHRASE');
    vi.stubEnv('HEXLING_KEY_PASSPHRASE', 'word');
    expect((await readSigningKey(path)).id).toBe(mine.id);
    vi.unstubAllEnvs();
  });

  it('of the wrong sort are refused by name', async () => {
    const ec = generateKeyPairSync('ec', { namedCurve: 'P-256' }).publicKey.export({ type: 'spki', format: 'pem' });
    await expect(readTrustedKeys([mine.private_key])).rejects.toThrow('Trust the .pub file');
    await expect(readSigningKey(mine.public_key)).rejects.toThrow('Give the .key file');
    await expect(readTrustedKeys([saved(ec)])).rejects.toThrow('its type is ec');
    await expect(readTrustedKeys([saved('')])).rejects.toThrow('holds no key');
    await expect(readTrustedKeys([saved(readFileSync(mine.public_key).subarray(0, 60))])).rejects.toThrow('cut short');
  });
});

it('keygen writes a pair that only its owner can sign with, and overwrites nothing', async () => {
  const prefix = join(scratchFolder(), 'keys/fleet');
  const { id } = await runCliJson(['keygen', '--out', prefix]);
  expect(statSync(`${prefix}.key`).mode & 0o777).toBe(0o600);
  expect(await runCli(['keygen', '--out', prefix])).toMatchObject({
    status: 1,
    stderr: expect.stringContaining('never overwritten'),
  });
  expect((await readSigningKey(`${prefix}.key`)).id).toBe(id);
  expect(existsSync(`${prefix}.pub`)).toBe(true);
});
