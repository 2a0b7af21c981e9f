import { once } from 'node:events';
import { createServer, type Server } from 'node:http';
import type { Registry } from 'prom-client';
import { HexlingError, messageOf } from '../errors.js';

/** Serves `/metrics`. `setting` names what chose the port. */
export async function serveMetrics(
  host: string,
  port: number,
  setting: string,
  scrape: () => Promise<Registry>,
): Promise<Server> {
  const server = createServer(async (request, response) => {
    if (request.url?.split('?')[0] !== '/metrics') return void response.writeHead(404).end('Try /metrics\n');
    try {
      const registry = await scrape();
      const text = await registry.metrics();
      response.writeHead(200, { 'content-type': registry.contentType }).end(text);
    } catch (error) {
      response.writeHead(500).end(`${messageOf(error)}\n`);
    }
  });
  await once(server.listen(port, host), 'listening').catch((error: unknown) => {
    throw new HexlingError(
      'io_failed',
      `Cannot serve metrics on ${host}:${port} (${messageOf(error)}). Choose another ${setting}.`,
    );
  });
  return server;
}
