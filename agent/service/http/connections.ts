/** Bounds a server's connections without shutting a newcomer out. */
import type { Server, ServerResponse } from 'node:http';
import type { Socket } from 'node:net';

const LAST_WORDS_MS = 5000;
const BODY = JSON.stringify({
  error: {
    message: 'There are too many connections. Send the request again.',
    type: 'rate_limit_error',
    param: null,
    code: 'queue_full',
  },
});
const FAREWELL = [
  'HTTP/1.1 429 Too Many Requests',
  'Connection: close',
  'Retry-After: 1',
  'Content-Type: application/json',
  `Content-Length: ${BODY.length}`,
  '',
  BODY,
].join('\r\n');

/** Past `most`, the connection that has gone longest without a request makes way, unless it is being answered. */
export function limitConnections(server: Server, most: number): void {
  const latest = new Map<Socket, ServerResponse | undefined>();
  server.on('request', ({ socket }, response) => latest.delete(socket) && latest.set(socket, response));
  server.on('connection', (newcomer: Socket) => {
    latest.set(newcomer, undefined);
    newcomer.on('close', () => latest.delete(newcomer));
    for (const [socket, response] of latest) {
      if (latest.size <= most) break;
      if (response?.req.complete && !response.writableEnded) continue;
      latest.delete(socket);
      // Its request may be on the way, so it gets an answer and time to read it.
      socket.end(response?.headersSent ? '' : FAREWELL);
      setTimeout(() => socket.destroy(), LAST_WORDS_MS).unref();
    }
  });
}
