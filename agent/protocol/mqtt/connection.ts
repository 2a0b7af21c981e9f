/**
 * One connection to a broker. Each has an MQTT.js client of its own, so the library's unbounded offline queue and
 * fixed retry are never in play, and a late acknowledgement cannot land on the next connection.
 */
import type { Socket } from 'node:net';
import { type Duplex, Transform } from 'node:stream';
import mqtt, { type IClientOptions, type IPublishPacket, type MqttClient } from 'mqtt';
import { HexlingError, messageOf } from '../../errors.js';
import { type Wire, wireOf } from './dots.js';
import { type BrokerSettings, credentialsOf, displayUrl } from './settings.js';
import { packetTrimmer } from './trimmer.js';

export interface Session {
  readonly clientId: string;
  /** How long the broker keeps messages for us while we are away. Without it, nothing is kept. */
  readonly expirySeconds?: number;
  readonly will?: IClientOptions['will'];
}

export interface Connection extends Wire {
  readonly client: MqttClient;
  readonly protocol: '5' | '3.1.1';
  /** Resolves with the reason. */
  readonly closed: Promise<string>;
}

export interface Dialling {
  readonly settings: BrokerSettings;
  readonly session: Session;
  /** The message is acknowledged when this resolves. */
  readonly receive: (packet: IPublishPacket) => Promise<void>;
  readonly signal: AbortSignal;
  /** A larger payload may arrive shortened, but never to this size. */
  readonly mostPayloadBytes: () => number;
}

const CONNECT_TIMEOUT_MS = 20_000;
// A WebSocket frame is collected whole before it can be trimmed. A broker drops a larger packet in silence.
const LARGEST_WEBSOCKET_PACKET = 16_000_000;
// On 3.1.1, refusing a frame would end the connection, and the broker would send it again on the next.
const LARGEST_FRAME = 2 ** 28 + 4;
// CONNACK codes, of 3.1.1 and of 5.
const WRONG_PROTOCOL = [1, 132];
const NOT_ALLOWED = [4, 5, 134, 135];
const SESSION_TAKEN_OVER = 142;
export const NOT_AUTHORIZED = 135;
export const QUOTA_EXCEEDED = 151;

function codeOf(error: unknown): string | number | undefined {
  return (error as { code?: string | number }).code;
}

/** Connects with `filter` between the socket and MQTT.js's parser. The library has no hook there. */
function connectThrough(client: MqttClient, filter: (chunk: Buffer) => Buffer): void {
  const internals = client as unknown as { streamBuilder(client: MqttClient): Duplex };
  const build = internals.streamBuilder;
  internals.streamBuilder = () => {
    const socket = build(client);
    const filtered = new Transform({
      transform(chunk: Buffer, _, done) {
        try {
          this.push(filter(chunk));
        } catch (error) {
          socket.destroy(error as Error);
        }
        done();
      },
    });
    socket.pipe(filtered);
    socket.pipe = (parser) => filtered.pipe(parser);
    return socket;
  };
  client.connect();
}

/**
 * On a slow link, the answer to a ping waits behind megabytes of media. MQTT.js would hang up, and the broker would send
 * them all again, forever. So any bytes count as a sign of life. Call the result when some arrive.
 */
function stayWhileReceiving(client: MqttClient): () => void {
  let heardAt = Number.NEGATIVE_INFINITY;
  const giveUp = client.onKeepaliveTimeout.bind(client);
  client.onKeepaliveTimeout = () => {
    if (performance.now() - heardAt > 1000 * client.keepalive) return giveUp();
    // The broker, too, must go on hearing from us.
    client.sendPing();
    client.reschedulePing(true);
  };
  return () => {
    heardAt = performance.now();
  };
}

async function dial(protocol: Connection['protocol'], dialling: Dialling): Promise<Connection> {
  const { settings, session, receive, signal, mostPayloadBytes } = dialling;
  const credentials = await credentialsOf(settings);
  signal.throwIfAborted();
  const properties = {
    sessionExpiryInterval: session.expirySeconds ?? 0,
    ...(/^ws/i.test(settings.url) && { maximumPacketSize: LARGEST_WEBSOCKET_PACKET }),
  };
  const wire = wireOf(settings.escape_dots);
  const client = mqtt.connect(settings.url, {
    ...credentials,
    ...(protocol === '5' ? { protocolVersion: 5, properties } : { protocolVersion: 4 }),
    clientId: wire.toWire(session.clientId),
    clean: !session.expirySeconds,
    will: session.will && { ...session.will, topic: wire.toWire(session.will.topic) },
    keepalive: settings.keepalive_seconds,
    connectTimeout: CONNECT_TIMEOUT_MS,
    reconnectPeriod: 0,
    resubscribe: false,
    // Spares a table of 65,536 buffers.
    writeCache: false,
    wsOptions: { maxPayload: LARGEST_FRAME },
    manualConnect: true,
  });
  const [noteBytes, trim] = [stayWhileReceiving(client), packetTrimmer(protocol, mostPayloadBytes)];
  connectThrough(client, (chunk) => {
    noteBytes();
    return trim(chunk);
  });
  // A delta must not wait for the previous packet's TCP acknowledgement.
  (client.stream as Partial<Socket>).setNoDelay?.(true);
  client.handleMessage = (packet, acknowledge) => void receive(packet).then(() => acknowledge());

  let failure: Error | undefined;
  const noteFailure = (error: Error): void => {
    failure ??= error;
  };
  client.on('error', noteFailure);
  client.stream.on('error', noteFailure);
  client.on('disconnect', ({ reasonCode = 0 }) => {
    const taken = reasonCode === SESSION_TAKEN_OVER;
    noteFailure(new Error(taken ? 'another client connected with our id' : `the broker sent reason ${reasonCode}`));
  });
  const ended = new Promise<Error>((resolve) =>
    client.once('close', () => {
      client.end(true);
      resolve(failure ?? new Error('the connection was closed'));
    }),
  );

  const abort = (): void => void client.stream.destroy();
  signal.addEventListener('abort', abort);
  const refusal = await Promise.race([ended, new Promise<void>((resolve) => client.once('connect', () => resolve()))]);
  signal.removeEventListener('abort', abort);
  if (refusal) throw refusal;
  return { ...wire, client, protocol, closed: ended.then(messageOf) };
}

function explain(error: unknown, { settings: { url, escape_dots }, session }: Dialling): HexlingError {
  if (error instanceof HexlingError) return error;
  const code = codeOf(error);
  let remedy = 'Check the address, and that the broker runs.';
  if (NOT_ALLOWED.includes(code as number)) remedy = 'Check the user name, the password and the client certificate.';
  else if (WRONG_PROTOCOL.includes(code as number)) remedy = 'Set mqtt.protocol to auto.';
  else if (/CERT|TLS|SSL|SIGNATURE/.test(String(code)))
    remedy = "Check the certificates, the host's name and the clock.";
  else if (code === 'ECONNREFUSED')
    remedy = 'Start a broker there (`hexling serve` has one), or name one with --broker.';
  else if (session.clientId.includes('.') && !escape_dots)
    remedy += ' For NATS or RabbitMQ, an id with a dot needs mqtt.escape_dots.';
  const reason = messageOf(error).split('\n')[0] || code;
  return new HexlingError('broker_failed', `Cannot connect to ${displayUrl(url)} (${reason}). ${remedy}`);
}

/**
 * Tries MQTT 5, then 3.1.1. Some older brokers just hang up on a version that they do not know, so that counts as
 * a refusal too, unless this broker is known to speak 5: then it is only a bad link.
 */
export async function openConnection(dialling: Dialling, knownToSpeak5: boolean): Promise<Connection> {
  const { protocol } = dialling.settings;
  const refusesVersion = (error: unknown): boolean => {
    const hungUp = [undefined, 'ECONNRESET'].includes(codeOf(error) as string) && !/timeout/.test(messageOf(error));
    return WRONG_PROTOCOL.includes(codeOf(error) as number) || (hungUp && !knownToSpeak5);
  };
  return dial(protocol === 'auto' ? '5' : protocol, dialling)
    .catch((error: unknown) => {
      if (protocol === 'auto' && refusesVersion(error)) return dial('3.1.1', dialling);
      throw error;
    })
    .catch((error: unknown) => {
      throw explain(error, dialling);
    });
}
