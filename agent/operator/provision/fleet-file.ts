/** The fleet's settings, from which every board, operator and application is provisioned. */
import { dirname, resolve } from 'node:path';
import { z } from 'zod';
import { HexlingError } from '../../errors.js';
import { integerField, knownSpelling, section, textField, validate } from '../../protocol/fields.js';
import { brokerUrl, topicRoot } from '../../protocol/mqtt/settings.js';
import { readTrustedKeys } from '../../protocol/signing/keys.js';
import { expandHome } from '../../store/state-folder.js';
import { readDocument } from '../../util/document.js';
import { isRecord } from '../../util/values.js';

export type Settings = Record<string, unknown>;

export interface Fleet {
  /** Where everything is written. */
  readonly folder: string;
  /** As in a URL, so an IPv6 address has its brackets. */
  readonly host: string;
  readonly port: number;
  readonly applicationPort: number;
  readonly topicRoot: string;
  /** Where the broker's machine keeps its files. */
  readonly mosquittoDir: string;
  /** In PEM. */
  readonly rootKey: string;
  /** Further keys of every board's configuration. */
  readonly settings: Settings;
}

const TLS_PORT = 8883;
const OWN_KEYS = ['broker', 'device_id', 'groups', 'topic_root', 'root_key_file'];
const OWN_MQTT_KEYS = ['username', 'password', 'password_file', 'ca_file', 'client_id'];

function isTlsAddress(text: string): boolean {
  const url = URL.parse(text);
  return url?.protocol === 'mqtts:' && /^mqtts:\/\/([a-z0-9_.-]+|\[[0-9a-f:]+\])(:[1-9]\d*)?\/?$/i.test(url.href);
}

const fleetSchema = section({
  broker: brokerUrl.refine(isTlsAddress, 'must be mqtts://HOST or mqtts://HOST:PORT'),
  application_port: integerField(1, 65_535).default(TLS_PORT + 1),
  // Mosquitto would read these as a substitution, and as the end of a word.
  topic_root: topicRoot.refine((root) => !/[%\s]/.test(root), 'must have no % and no space'),
  mosquitto_dir: textField()
    .regex(/^\/[^\p{C}]*$/u, "must be an absolute path on the broker's machine")
    .default('/etc/mosquitto/conf.d'),
  root_key_file: z.string('must name the public root key, which `hexling keygen --out root` makes'),
  settings: z.custom<Settings>(isRecord, 'must be an object of keys and values').default({}),
});

/** With `mqtt` under that spelling, so that a board's own keys can be added to it. */
function boardSettings(written: Settings, file: string): Settings {
  const respell = (part: unknown, known: string[]): Settings =>
    Object.fromEntries(Object.entries(part ?? {}).map(([key, value]) => [knownSpelling(key, known), value]));
  const settings = respell(written, [...OWN_KEYS, 'mqtt']);
  const mqtt = respell(settings.mqtt, [...OWN_MQTT_KEYS, 'group_connection']);
  const own =
    OWN_KEYS.find((key) => key in settings) ?? OWN_MQTT_KEYS.find((key) => key in mqtt)?.replace(/^/, 'mqtt.');
  if (own) throw new HexlingError('usage', `${file}: settings.${own} is set by provisioning. Remove it there.`);
  return { ...settings, mqtt };
}

/** `configSchema` is that of a board's configuration. */
export async function readFleet(file: string, configSchema: z.ZodType): Promise<Fleet> {
  const fleet = validate(fleetSchema, await readDocument(file), file, 'usage');
  validate(configSchema, fleet.settings, `${file}, under settings`, 'usage');
  const url = new URL(fleet.broker);
  const port = Number(url.port || TLS_PORT);
  if (port === fleet.application_port) {
    throw new HexlingError('usage', `${file}: application_port must differ from the broker's port, ${port}.`);
  }
  const keys = await readTrustedKeys([resolve(dirname(file), expandHome(fleet.root_key_file))]);
  if (keys.length > 1) throw new HexlingError('usage', `${fleet.root_key_file} holds several keys. Keep one.`);
  return {
    folder: resolve(dirname(file), 'secrets'),
    host: url.hostname.toLowerCase(),
    port,
    applicationPort: fleet.application_port,
    topicRoot: fleet.topic_root,
    mosquittoDir: fleet.mosquitto_dir,
    rootKey: keys[0].object.export({ type: 'spki', format: 'pem' }).toString(),
    settings: boardSettings(fleet.settings, file),
  };
}
