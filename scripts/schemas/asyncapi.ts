/** The agent's topics as an AsyncAPI 3.0 document, which refers to the JSON Schemas beside it. */
import { DEFAULT_ROOT } from '../../agent/protocol/topics.js';
import { packageVersion } from '../../agent/util/package-version.js';
import { SCHEMAS, type SchemaName } from './json-schemas.js';

const TARGET = `${DEFAULT_ROOT}/{kind}/{name}`;
const DEVICE = `${DEFAULT_ROOT}/devices/{device}`;

const PARAMETERS: Record<string, object> = {
  kind: { enum: ['devices', 'groups'] },
  name: { description: 'A device id or a group. Every device is in the group "all".' },
  device: { description: 'A device id' },
  id: { description: 'The id of the request or command' },
  model: { description: "A model's name, with / + # % and . percent-encoded" },
};

function json(name: SchemaName): object {
  return { summary: SCHEMAS[name][1], payload: { $ref: `./${name}.json` } };
}

function signed(name: SchemaName, kind: string): object {
  return {
    summary: `A compact JWS (Ed25519) whose header has typ "hexling-${kind}+json" and the target's topic as "target"`,
    contentType: 'application/jose',
    payload: { type: 'string', pattern: '^[\\w-]+\\.[\\w-]+\\.[\\w-]+$' },
    'x-signed-body': { $ref: `./${name}.json` },
  };
}

const plain = (summary: string, contentType: string, payload: object): object => ({ summary, contentType, payload });

interface Channel {
  readonly address: string;
  /** As the agent sees it. */
  readonly action: 'receive' | 'send';
  readonly retain?: boolean;
  readonly description?: string;
  readonly messages: Record<string, object>;
}

const BYTES = { type: 'string', format: 'binary' };
const text = (summary: string): object => plain(summary, 'text/plain', { type: 'string', pattern: '^\\s*[^{\\s]' });

const chunk = (file: string): object =>
  plain(
    `8 bytes of the ${file}'s SHA-256, a big-endian offset of 8 bytes, then its bytes from there`,
    'application/octet-stream',
    BYTES,
  );

function requestChannels(kind: SchemaName, bare: object): Record<string, Channel> {
  const messages = { [kind]: json(kind), bare, announcement: json('announcement') };
  return {
    [kind]: {
      address: `${TARGET}/${kind}`,
      action: 'receive',
      description: 'One member of a group answers.',
      messages,
    },
    [`${kind}ForModel`]: {
      address: `${DEFAULT_ROOT}/groups/{name}/${kind}/{model}`,
      action: 'receive',
      description: 'One of the members that have this model answers, or for "any" one with a model for the task.',
      messages,
    },
  };
}

const CHANNELS: Record<string, Channel> = {
  ...requestChannels('prompt', text('One user message')),
  ...requestChannels('embed', text('One text')),
  ...requestChannels('transcribe', plain('An audio file', 'application/octet-stream', BYTES)),
  upload: { address: `${DEVICE}/upload`, action: 'receive', messages: { chunk: chunk('announced payload') } },
  cancel: { address: `${TARGET}/cancel`, action: 'receive', messages: { cancel: json('cancel') } },
  policy: {
    address: `${TARGET}/policy`,
    action: 'receive',
    retain: true,
    description: 'An empty payload withdraws the policy, unless signed policies are demanded.',
    messages: { policy: json('policy'), signedPolicy: signed('policy', 'policy'), stage: json('stage') },
  },
  model: {
    address: `${TARGET}/model`,
    action: 'receive',
    retain: true,
    messages: { manifest: signed('manifest', 'model'), stage: json('stage') },
  },
  namedModel: {
    address: `${TARGET}/model/{model}`,
    action: 'receive',
    retain: true,
    description: 'Adds or replaces the model of this name. The "target" in the header is this whole topic.',
    messages: { manifest: signed('manifest', 'model'), stage: json('stage') },
  },
  trust: {
    address: `${TARGET}/trust`,
    action: 'receive',
    retain: true,
    messages: { list: signed('trust-list', 'trust') },
  },
  config: {
    address: `${TARGET}/config`,
    action: 'receive',
    retain: true,
    messages: { settings: signed('settings', 'config'), stage: json('stage') },
  },
  agent: {
    address: `${TARGET}/agent`,
    action: 'receive',
    retain: true,
    messages: { release: signed('release', 'agent'), stage: json('stage') },
  },
  rollout: {
    address: `${TARGET}/rollout`,
    action: 'receive',
    retain: true,
    description: 'Only `hexling rollout` reads it.',
    messages: { record: signed('rollout', 'rollout') },
  },
  command: {
    address: `${TARGET}/command`,
    action: 'receive',
    messages: {
      command: signed('command', 'command'),
      rollCall: plain('Has each device publish its status, report and figures', 'text/plain', {
        type: 'string',
        maxLength: 0,
      }),
    },
  },
  offer: { address: `${DEFAULT_ROOT}/groups/{name}/offer`, action: 'send', messages: { offer: json('offer') } },
  handover: { address: `${DEVICE}/handover`, action: 'receive', messages: { handover: json('handover') } },
  response: {
    address: `${TARGET}/response/{id}`,
    action: 'send',
    description: `A response topic or "reply_to" under ${DEFAULT_ROOT}/replies/ sends these there instead.`,
    messages: {
      // One message, because an error fits both schemas and AsyncAPI wants exactly one of a channel's to match.
      response: {
        summary: 'A part of the answer to a request or a command',
        payload: { anyOf: [{ $ref: './response.json' }, { $ref: './command-answer.json' }] },
      },
    },
  },
  status: { address: `${DEVICE}/status`, action: 'send', retain: true, messages: { status: json('status') } },
  reported: { address: `${DEVICE}/reported`, action: 'send', retain: true, messages: { reported: json('reported') } },
  telemetry: {
    address: `${DEVICE}/telemetry`,
    action: 'send',
    retain: true,
    messages: { telemetry: json('telemetry') },
  },
  events: { address: `${DEVICE}/events`, action: 'send', messages: { event: json('event') } },
  fetch: { address: `${DEVICE}/fetch`, action: 'send', messages: { fetch: json('fetch') } },
  chunk: { address: `${DEVICE}/chunk`, action: 'receive', messages: { chunk: chunk('file') } },
};

function mapChannels(describe: (channel: Channel, name: string) => object): object {
  return Object.fromEntries(Object.entries(CHANNELS).map(([name, channel]) => [name, describe(channel, name)]));
}

export function asyncApiDocument(): object {
  return {
    asyncapi: '3.0.0',
    info: {
      title: 'Hexling agent',
      version: packageVersion(),
      description: `What a device receives and sends. The root "${DEFAULT_ROOT}" is configurable.`,
    },
    defaultContentType: 'application/json',
    servers: { embedded: { host: '127.0.0.1:1883', protocol: 'mqtt', description: 'Started when no broker is given' } },
    channels: mapChannels(({ address, description, messages }) => {
      const parameters = [...address.matchAll(/{(\w+)}/g)].map(([, name]) => [name, PARAMETERS[name]]);
      return { address, description, parameters: Object.fromEntries(parameters), messages };
    }),
    operations: mapChannels(({ action, retain = false }, name) => ({
      action,
      channel: { $ref: `#/channels/${name}` },
      bindings: { mqtt: { qos: 1, retain, bindingVersion: '0.2.0' } },
    })),
  };
}
