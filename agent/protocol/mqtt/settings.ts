/** How to reach a broker: its address, and the secrets, which are read anew for each connection. */
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { createSecureContext } from 'node:tls';
import type { IClientOptions } from 'mqtt';
import type { z } from 'zod';
import { HexlingError, messageOf } from '../../errors.js';
import { readNamedFile } from '../../util/named-file.js';
import { decodeText } from '../../util/text.js';
import { booleanField, choiceField, integerField, numberField, textField } from '../fields.js';
import { DEFAULT_ROOT, isPlainTopic } from '../topics.js';

export const DEFAULT_PORT = 1883;
export const DEFAULT_BROKER = `mqtt://127.0.0.1:${DEFAULT_PORT}`;

const PLAIN_SCHEMES = ['mqtt:', 'tcp:', 'ws:'];
const TLS_SCHEMES = ['mqtts:', 'ssl:', 'tls:', 'wss:'];

function isBrokerUrl(text: string): boolean {
  if (!URL.canParse(text)) return false;
  const { protocol, hostname } = new URL(text);
  return hostname !== '' && [...PLAIN_SCHEMES, ...TLS_SCHEMES].includes(protocol);
}

// 8883 is MQTT's port for TLS. A plain connection would send the password there in the clear before it failed.
const withScheme = (address: string): string => `${/:8883\/?$/.test(address) ? 'mqtts' : 'mqtt'}://${address}`;

export const brokerUrl = textField()
  .trim()
  .overwrite((text) => (text.includes('://') ? text : withScheme(text)))
  .refine(isBrokerUrl, 'must be a URL such as mqtt://host:1883, mqtts://host:8883, ws://host/mqtt or wss://host/mqtt');

function prefixField(mostLevels: number): z.ZodString {
  return textField()
    .overwrite((text) => text.trim().replace(/\/#?$/, ''))
    .refine((text) => isPlainTopic(text, mostLevels), `must be a topic of 1 to ${mostLevels} levels, with no wildcard`);
}

export const topicPrefix = prefixField(7);
/** The longest of our topics adds four levels to it. */
export const topicRoot = prefixField(4).default(DEFAULT_ROOT);

/** The keys of the `mqtt` section that devices and clients share. */
export const mqttFields = {
  protocol: choiceField(['auto', '5', '3.1.1']).default('auto'),
  username: textField().optional(),
  password: textField().optional(),
  password_file: textField().optional(),
  ca_file: textField().optional(),
  cert_file: textField().optional(),
  key_file: textField().optional(),
  client_id: textField().min(1, 'must not be empty').optional(),
  alpn: textField().optional(),
  escape_dots: booleanField().default(false),
  keepalive_seconds: integerField(1, 65_535).default(30),
  reconnect_max_seconds: numberField(0.05, 3600).default(60),
};

export type BrokerSettings = z.output<z.ZodObject<typeof mqttFields>> & { readonly url: string };

/** The address without a user, password or query, any of which may be secret. */
export function displayUrl(url: string): string {
  const { protocol, host } = new URL(url);
  return `${protocol}//${host}`;
}

/** The configured file, else the systemd credential of that name, if there is one. */
async function readSecret(file: string | undefined, credential: string): Promise<string | undefined> {
  const folder = process.env.CREDENTIALS_DIRECTORY;
  const path = file ?? (folder && existsSync(join(folder, credential)) ? join(folder, credential) : undefined);
  return path === undefined ? undefined : decodeText(await readNamedFile(path), path, 'usage');
}

async function tlsOptions(settings: BrokerSettings): Promise<IClientOptions> {
  const ca = await readSecret(settings.ca_file, 'mqtt-ca');
  const cert = await readSecret(settings.cert_file, 'mqtt-cert');
  const key = await readSecret(settings.key_file, 'mqtt-key');
  const refuse = (message: string): never => {
    throw new HexlingError('usage', message);
  };
  if ((ca ?? cert ?? key) === undefined) return {};
  if (!TLS_SCHEMES.includes(new URL(settings.url).protocol)) {
    refuse(`Certificates are given, but ${displayUrl(settings.url)} does not use TLS. Use mqtts:// or wss://.`);
  }
  if ((cert === undefined) !== (key === undefined) || cert === '' || key === '')
    refuse('A client certificate needs its key. Give both mqtt.cert_file and mqtt.key_file.');
  if (ca !== undefined && !ca.includes('CERTIFICATE-----'))
    refuse('mqtt.ca_file holds no certificate. Give a PEM file.');
  try {
    createSecureContext({ cert, key });
  } catch (error) {
    refuse(`Cannot use the client certificate (${messageOf(error)}). Give a matching, unencrypted PEM pair.`);
  }
  return { ca, cert, key };
}

/** On port 443, AWS IoT Core tells MQTT from HTTP by this name. */
function alpnOf({ url, alpn }: BrokerSettings): string | undefined {
  const { protocol, hostname, port } = new URL(url);
  const isAws = /\.amazonaws\.com(\.cn)?$/i.test(hostname) && port === '443' && !protocol.startsWith('ws');
  return alpn ?? (isAws ? 'x-amzn-mqtt-ca' : undefined);
}

export async function credentialsOf(settings: BrokerSettings): Promise<IClientOptions> {
  const stored = await readSecret(settings.password_file, 'mqtt-password');
  const password = settings.password ?? stored?.replace(/[\r\n]+$/, '');
  if (password !== undefined && !settings.username && !new URL(settings.url).username) {
    throw new HexlingError('usage', 'A password is given without a user. Set mqtt.username or --username.');
  }
  const alpn = alpnOf(settings);
  return {
    username: settings.username,
    password,
    ...(await tlsOptions(settings)),
    ...(alpn && { ALPNProtocols: [alpn] }),
  };
}
