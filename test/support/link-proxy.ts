// A TCP proxy on loopback that stands for a bad link.
import { once } from 'node:events';
import { type AddressInfo, connect, createServer, type Socket } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';

async function trickle(from: Socket, to: Socket, bytesPerSecond: number): Promise<void> {
  for await (const bytes of from) {
    to.write(bytes);
    await sleep((1000 * bytes.length) / bytesPerSecond);
  }
}

export class LinkProxy {
  /** Connections made so far. */
  connections = 0;
  /** While true, new connections are dropped at once. */
  down = false;
  /** While true, what clients send is thrown away, acknowledgements included. */
  deaf = false;
  /** Of what the broker sends, on new connections. */
  bytesPerSecond?: number;
  readonly ignored: Buffer[] = [];
  private readonly sockets = new Set<Socket>();
  private readonly server = createServer({ noDelay: true }, (socket) => this.relay(socket));

  private constructor(private readonly targetPort: number) {}

  static async start(targetPort: number): Promise<LinkProxy> {
    const proxy = new LinkProxy(targetPort);
    await once(proxy.server.listen(0, '127.0.0.1'), 'listening');
    return proxy;
  }

  get url(): string {
    return `mqtt://127.0.0.1:${(this.server.address() as AddressInfo).port}`;
  }

  cut(): void {
    for (const socket of this.sockets) socket.destroy();
  }

  stop(): void {
    this.server.close();
    this.cut();
  }

  private relay(client: Socket): void {
    this.connections++;
    if (this.down) return void client.destroy();
    const broker = connect({ port: this.targetPort, host: '127.0.0.1', noDelay: true });
    client.on('data', (bytes) => (this.deaf ? this.ignored.push(bytes) : broker.write(bytes)));
    if (this.bytesPerSecond) void trickle(broker, client, this.bytesPerSecond).catch(() => {});
    else broker.pipe(client);
    for (const [socket, other] of [
      [client, broker],
      [broker, client],
    ]) {
      this.sockets.add(socket.on('error', () => {}));
      socket.on('close', () => {
        this.sockets.delete(socket);
        other.end(() => other.destroy());
      });
    }
  }
}
