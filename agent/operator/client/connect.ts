/** The link of anyone who is not a device: an application, or an operator's command. */
import { randomBytes } from 'node:crypto';
import { section, validate } from '../../protocol/fields.js';
import { Link } from '../../protocol/mqtt/link.js';
import { brokerUrl, DEFAULT_BROKER, mqttFields, topicRoot } from '../../protocol/mqtt/settings.js';

export interface ConnectOptions {
  /** `mqtt://`, `mqtts://`, `ws://` or `wss://`. The default is the broker that `hexling serve` starts. */
  readonly broker?: string;
  readonly topicRoot?: string;
  readonly protocol?: 'auto' | '5' | '3.1.1';
  /** Also names the reply topic, so give it with a client certificate too. */
  readonly username?: string;
  readonly password?: string;
  readonly passwordFile?: string;
  readonly caFile?: string;
  readonly certFile?: string;
  readonly keyFile?: string;
  /** For a broker whose rules fix it. By default it is random. */
  readonly clientId?: string;
  readonly alpn?: string;
  /** Writes a dot in a topic as `%2E`, for NATS and RabbitMQ. */
  readonly escapeDots?: boolean;
  readonly keepaliveSeconds?: number;
  readonly reconnectMaxSeconds?: number;
}

export interface ClientLink {
  readonly link: Link;
  readonly root: string;
  /** `hexling/replies/<user>/<random>`: a place for answers that is this link's alone. */
  readonly replyTopic: string;
}

const optionsSchema = section({ broker: brokerUrl.default(DEFAULT_BROKER), topic_root: topicRoot, ...mqttFields });

/** It has yet to connect. */
export function createLink(options: ConnectOptions): ClientLink {
  const { broker: url, topic_root: root, ...mqtt } = validate(optionsSchema, options, 'The options', 'usage');
  const session = randomBytes(7).toString('hex');
  const link = new Link({ ...mqtt, url }, { clientId: mqtt.client_id ?? `hexling${session}` });
  const user = (mqtt.username ?? decodeURIComponent(new URL(url).username)).replace(/[/+#\p{C}]/gu, '_').slice(0, 64);
  return { link, root, replyTopic: `${root}/replies/${user || 'anonymous'}/${session}` };
}

/** Rejects if the broker cannot be reached now. Later it reconnects by itself. */
export async function connectLink(options: ConnectOptions = {}): Promise<ClientLink> {
  const connection = createLink(options);
  await connection.link.connect();
  return connection;
}
