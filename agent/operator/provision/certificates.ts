/** The fleet's certificate authority, and the broker's certificate. Files that are there already are kept. */
// The library needs this to be loaded first.
import 'reflect-metadata';
import { createPrivateKey, KeyObject, webcrypto, X509Certificate } from 'node:crypto';
import { isIP } from 'node:net';
import { join } from 'node:path';
import * as x509 from '@peculiar/x509';
import { HexlingError, messageOf } from '../../errors.js';
import { readIfPresent, writeFolder } from './files.js';

export interface Certificates {
  /** What members trust. */
  readonly authority: string;
  readonly certificate: string;
  readonly key: string;
}

const CURVE = { name: 'ECDSA', namedCurve: 'P-256', hash: 'SHA-256' };
// A board may boot with its clock at 1970, and nobody can visit it when a certificate ends. RFC 5280 gives this last day.
const ALWAYS = { notBefore: new Date('1969-12-31T00:00:00Z'), notAfter: new Date('9999-12-31T23:59:59Z') };

const newKeys = (): Promise<CryptoKeyPair> => crypto.subtle.generateKey(CURVE, true, ['sign', 'verify']);

function pemOf({ privateKey }: CryptoKeyPair): string {
  return KeyObject.from(privateKey).export({ type: 'pkcs8', format: 'pem' }).toString();
}

async function makeAuthority(): Promise<Record<'ca.key' | 'ca.pem', string>> {
  const keys = await newKeys();
  const certificate = await x509.X509CertificateGenerator.createSelfSigned({
    name: 'CN=Hexling fleet authority',
    ...ALWAYS,
    keys,
    signingAlgorithm: CURVE,
    extensions: [
      new x509.BasicConstraintsExtension(true, 0, true),
      new x509.KeyUsagesExtension(x509.KeyUsageFlags.keyCertSign | x509.KeyUsageFlags.cRLSign, true),
      await x509.SubjectKeyIdentifierExtension.create(keys.publicKey),
    ],
  });
  return { 'ca.key': pemOf(keys), 'ca.pem': `${certificate.toString('pem')}\n` };
}

function namesIn(certificate: string): x509.JsonGeneralName[] {
  const [leaf] = certificatesIn(certificate);
  const extension =
    leaf && new x509.X509Certificate(leaf.toString()).getExtension(x509.SubjectAlternativeNameExtension);
  return extension?.names.toJSON() ?? [];
}

/** The names of the `earlier` certificate stay, since boards that are installed still call the broker by them. */
async function issue(host: string, earlier: string, authority: string, authorityKey: string): Promise<Certificates> {
  const earlierNames = namesIn(earlier).filter(({ value }) => value !== host);
  const issuer = new x509.X509Certificate(authority);
  const der = createPrivateKey(authorityKey).export({ type: 'pkcs8', format: 'der' });
  const keys = await newKeys();
  const certificate = await x509.X509CertificateGenerator.create({
    subject: 'CN=Hexling broker',
    issuer: issuer.subjectName,
    ...ALWAYS,
    publicKey: keys.publicKey,
    signingKey: await webcrypto.subtle.importKey('pkcs8', der, CURVE, false, ['sign']),
    signingAlgorithm: CURVE,
    extensions: [
      new x509.BasicConstraintsExtension(false, undefined, true),
      new x509.KeyUsagesExtension(x509.KeyUsageFlags.digitalSignature, true),
      new x509.ExtendedKeyUsageExtension([x509.ExtendedKeyUsage.serverAuth]),
      new x509.SubjectAlternativeNameExtension([{ type: isIP(host) ? 'ip' : 'dns', value: host }, ...earlierNames]),
      await x509.AuthorityKeyIdentifierExtension.create(issuer.publicKey),
    ],
  });
  return { authority, certificate: `${certificate.toString('pem')}\n`, key: pemOf(keys) };
}

function certificatesIn(pem: string): X509Certificate[] {
  const blocks = pem.match(/-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----/g) ?? [];
  return blocks.map((block) => new X509Certificate(block));
}

/** Why members could not connect to a broker that has these. */
function flawOf({ authority, certificate, key }: Certificates, host: string): string | undefined {
  const chain = certificatesIn(certificate);
  const [leaf] = chain;
  if (!leaf) return 'is missing';
  if (!(isIP(host) ? leaf.checkIP(host) : leaf.checkHost(host))) return `is not for ${host}`;
  if (new Date(leaf.validTo) < new Date()) return 'has expired';
  if (key === '' || !leaf.checkPrivateKey(createPrivateKey(key))) return 'does not match hexling.key';
  const isTrusted = certificatesIn(authority).some(({ publicKey }) => chain.some((each) => each.verify(publicKey)));
  return isTrusted ? undefined : 'is not signed by authority/ca.pem';
}

/** `hasMembers`: somebody trusts the present authority, so no other may take its place. */
export async function certificatesFor(folder: string, address: string, hasMembers: boolean): Promise<Certificates> {
  const host = address.replace(/^\[|\]$/g, '');
  const read = async (path: string): Promise<string> => (await readIfPresent(join(folder, path))) ?? '';
  const [certificate, key] = [await read('broker/hexling.pem'), await read('broker/hexling.key')];
  if ((await read('authority/ca.pem')) === '') {
    if (hasMembers || certificate !== '') {
      const remedy = "Put the authority of the broker's certificate there: each member has it as ca.pem.";
      throw new HexlingError('usage', `${join(folder, 'authority/ca.pem')} is missing. ${remedy}`);
    }
    await writeFolder(join(folder, 'authority'), await makeAuthority());
  }
  const [authority, authorityKey] = [await read('authority/ca.pem'), await read('authority/ca.key')];
  try {
    if (authority.includes('PRIVATE KEY')) throw new Error('authority/ca.pem, which every member gets, holds a key');
    let certificates: Certificates = { authority, certificate, key };
    if (flawOf(certificates, host) && authorityKey !== '')
      certificates = await issue(host, certificate, authority, authorityKey);
    const flaw = flawOf(certificates, host);
    if (flaw) throw new Error(`broker/hexling.pem ${flaw}`);
    return certificates;
  } catch (error) {
    const remedy = 'Correct that, or put back the authority/ca.key that provisioning made.';
    throw new HexlingError('usage', `Cannot use the certificates in ${folder} (${messageOf(error)}). ${remedy}`);
  }
}
