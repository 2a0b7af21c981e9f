/** The broker that an agent starts when it is given none: aedes, MQTT 3.1.1, on loopback only. */
import { once } from 'node:events';
import { type AddressInfo, createServer, type Socket } from 'node:net';
import { Duplex } from 'node:stream';
import { Aedes, type Client } from 'aedes';
import { HexlingError, messageOf } from '../../errors.js';
import { packetTrimmer } from '../../protocol/mqtt/trimmer.js';
import { MOST_MESSAGE_BYTES } from '../../protocol/payload.js';
import { limitRetained, limitSessions, MOST_KEPT_BYTES } from './limits.js';

export interface EmbeddedBroker {
  readonly url: string;
  close(): Promise<void>;
}

export interface EmbeddedOptions {
  /** The agent's client id. It loses no message, and it alone gets oversized ones, in order to refuse them. */
  readonly agentId?: string;
  readonly mostPayloadBytes?: () => number;
  readonly warn?: (problem: string) => void;
}

const STOPPED_READING = 'it has stopped reading';

/** A socket as aedes sees it. aedes holds up every publisher while one subscriber's socket is full. */
function connectionOn(socket: Socket, trim: (chunk: Buffer) => Buffer, mayHoldUp: () => boolean): Duplex {
  const connection = new Duplex({
    read: () => void socket.resume(),
    writev(chunks, done) {
      const bytes = Buffer.concat(chunks.map(({ chunk }) => chunk));
      if (mayHoldUp()) return void socket.write(bytes, () => done());
      if (socket.writableLength > MOST_KEPT_BYTES) return done(new Error(STOPPED_READING));
      socket.write(bytes);
      done();
    },
    destroy(error, done) {
      socket.destroy();
      done(error);
    },
  });
  socket.on('data', (chunk) => {
    try {
      if (!connection.push(trim(chunk))) socket.pause();
    } catch (error) {
      connection.destroy(error as Error);
    }
  });
  // What a client sent before it left is still handled.
  socket.on('error', () => {}).on('close', () => connection.push(null));
  return connection;
}

/** Port 0 takes a free one. */
export async function startEmbeddedBroker(port: number, options: EmbeddedOptions = {}): Promise<EmbeddedBroker> {
  const { agentId, mostPayloadBytes = () => MOST_MESSAGE_BYTES, warn = () => {} } = options;
  const aedes = await Aedes.createBroker({
    authorizeForward: ({ id }, packet) =>
      id === agentId || packet.payload.length <= mostPayloadBytes() ? packet : null,
  });
  limitSessions(aedes, agentId, warn);
  limitRetained(aedes, agentId, warn);
  aedes.on('clientError', ({ id }, { message }) => {
    if (message === STOPPED_READING)
      warn(`The embedded broker dropped ${JSON.stringify(id.slice(0, 64))}: ${message}.`);
  });
  const sockets = new Set<Socket>();
  const server = createServer({ noDelay: true }, (socket) => {
    sockets.add(socket.on('close', () => sockets.delete(socket)));
    const isAgent = (): boolean => client.id === agentId;
    const client: Client = aedes.handle(connectionOn(socket, packetTrimmer('3.1.1', mostPayloadBytes), isAgent));
  });
  const close = async (): Promise<void> => {
    server.close();
    await new Promise<void>((resolve) => aedes.close(resolve));
    for (const socket of sockets) socket.destroy();
  };
  try {
    await once(server.listen(port, '127.0.0.1'), 'listening');
  } catch (error) {
    await close();
    const remedy = `To use a broker there, pass --broker mqtt://127.0.0.1:${port}; else set mqtt.embedded_port.`;
    throw new HexlingError('broker_failed', `Cannot start a broker on port ${port} (${messageOf(error)}). ${remedy}`);
  }
  return { url: `mqtt://127.0.0.1:${(server.address() as AddressInfo).port}`, close };
}
