/** The HTTP server for programs on the same board, and its routes. */
import { once } from 'node:events';
import { readFile } from 'node:fs/promises';
import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { HexlingError, messageOf } from '../../errors.js';
import { decodeText } from '../../util/text.js';
import type { Agent } from '../agent.js';
import { admit } from './admission.js';
import { createTranscript } from './audio.js';
import { Bodies } from './bodies.js';
import type { RouteCall } from './call.js';
import { completeChat } from './completions.js';
import { limitConnections } from './connections.js';
import { createEmbeddings } from './embeddings.js';
import { HttpRefusal, sendError } from './errors.js';
import { listModels, showHealth, showModel } from './models.js';
import { RecentItems } from './responses/recent-items.js';
import { createResponse } from './responses/route.js';

const HOST = '127.0.0.1';
const SPARE_CONNECTIONS = 512;
const BACKLOG = 4096;
// Longer than clients keep an idle connection, so that none is closed just as a request is sent on it.
const IDLE_MS = 120_000;
/** For a request to arrive. Its answer may take as long as it needs. */
const ARRIVAL_MS = 30_000;

type Handler = (call: RouteCall) => void | Promise<void>;

const ONE_MODEL = '/v1/models/';
/** These need no key, so that a supervisor can ask. */
const HEALTH = ['/health', '/v1/health'];

const pathOf = ({ url = '' }: IncomingMessage): string => url.split('?')[0].replace(/\/$/, '');

const ROUTES = new Map<string, readonly [method: string, handler: Handler]>([
  ['/v1/chat/completions', ['POST', completeChat]],
  ['/v1/responses', ['POST', createResponse]],
  ['/v1/embeddings', ['POST', createEmbeddings]],
  ['/v1/audio/transcriptions', ['POST', (call) => createTranscript(call, false)]],
  ['/v1/audio/translations', ['POST', (call) => createTranscript(call, true)]],
  ['/v1/models', ['GET', listModels]],
  [`${ONE_MODEL}ID`, ['GET', (call) => showModel(call, pathOf(call.request).slice(ONE_MODEL.length))]],
  ...HEALTH.map((path) => [path, ['GET', showHealth]] as const),
]);

function handlerFor(request: IncomingMessage, response: ServerResponse): Handler {
  const [path, { method }] = [pathOf(request), request];
  const route = ROUTES.get(path.startsWith(ONE_MODEL) ? `${ONE_MODEL}ID` : path);
  if (!route) throw new HttpRefusal(404, 'unknown_url', `No such path. Use one of ${[...ROUTES.keys()].join(', ')}.`);
  const [allowed, handler] = route;
  if (method === allowed || (method === 'HEAD' && allowed === 'GET')) return handler;
  response.setHeader('allow', allowed);
  throw new HttpRefusal(405, 'method_not_allowed', `This path does not take ${method}. Use ${allowed}.`);
}

async function readKey(path: string): Promise<string> {
  const refuse = (cause: string): never => {
    throw new HexlingError('io_failed', `Cannot use http.key_file ${path} (${cause}). Put the API key in it.`);
  };
  const bytes = await readFile(path).catch((error) => refuse(messageOf(error)));
  return decodeText(bytes, path, 'usage').trim() || refuse('it is empty');
}

/** Resolves with the function that stops it. */
export async function listen(agent: Agent, port: number): Promise<() => Promise<void>> {
  const { http, prompts } = agent.config;
  const key = http.key_file === undefined ? undefined : await readKey(http.key_file);
  const bodies = new Bodies(agent.config);
  const recentItems = new RecentItems();
  const server = createServer({ requestTimeout: ARRIVAL_MS, keepAliveTimeout: IDLE_MS }, async (request, response) => {
    if (!request.socket.writable) return void request.resume();
    const hangUp = new AbortController();
    response.on('close', () => hangUp.abort());
    try {
      admit(request, HEALTH.includes(pathOf(request)) ? undefined : key);
      await handlerFor(request, response)({ agent, bodies, recentItems, request, response, gone: hangUp.signal });
    } catch (error) {
      if (!hangUp.signal.aborted) sendError(response, error);
    }
  });
  limitConnections(server, prompts.queue_limit + SPARE_CONNECTIONS);
  await once(server.listen(port, HOST, BACKLOG), 'listening').catch((error: unknown) => {
    const cause = `Cannot serve the chat API on ${HOST}:${port} (${messageOf(error)})`;
    throw new HexlingError('io_failed', `${cause}. Choose another http.port.`);
  });
  server.on('error', (error) => agent.log.warn(`The chat API cannot take a connection: ${error.message}`));
  const url = `http://${HOST}:${(server.address() as AddressInfo).port}/v1`;
  agent.log.info({ url }, 'Serving the chat API');
  return async () => {
    // The answers that the drain waited for are still to be written.
    await nextTurn();
    server.close().closeAllConnections();
  };
}
