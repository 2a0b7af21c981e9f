/** GET on a bad link: a stall timeout, retries with backoff, and redirects that never carry a token to another host. */
import { setTimeout as sleep } from 'node:timers/promises';
import { HexlingError, messageOf } from '../../errors.js';
import { fetchByProxy } from './proxy.js';

export interface Patience {
  /** A connection that delivers nothing for this long is dropped. */
  readonly stallMs: number;
  /** Tries in a row that may fail without bringing us further. */
  readonly attempts: number;
  /** The first pause between tries; it doubles, up to a minute. */
  readonly backoffMs: number;
}

const DEFAULT_PATIENCE: Patience = { stallMs: 30_000, attempts: 8, backoffMs: 500 };

export interface HttpOptions {
  /** A bearer token, for the origin of the URL that was asked for and no other. */
  readonly token?: string;
  readonly patience?: Partial<Patience>;
  readonly signal?: AbortSignal;
}

export interface HttpResponse {
  readonly status: number;
  readonly headers: Headers;
  readonly body: AsyncIterable<Uint8Array>;
}

/** A failure that another try may mend. */
export class LinkError extends Error {
  constructor(
    message: string,
    readonly retryAfterMs = 0,
  ) {
    super(message);
  }
}

/** An answer that another try will not change. */
export class StatusError extends HexlingError {
  constructor(
    readonly status: number,
    url: string,
  ) {
    super('download_failed', `${showUrl(url)} answered HTTP ${status}; check the address and the access rights`);
  }
}

const MAX_REDIRECTS = 10;
const MAX_PAUSE_MS = 60_000;
const REDIRECTS = new Set([301, 302, 303, 307, 308]);

/** Without the query and the user part, which may hold secrets. */
export function showUrl(url: string): string {
  const { origin, pathname } = new URL(url);
  return origin + pathname;
}

export function parseWebUrl(text: string, what: string, base?: URL): URL {
  const url = URL.canParse(text, base?.href) ? new URL(text, base) : undefined;
  if (url && /^https?:$/.test(url.protocol) && !url.username && !url.password) return url;
  throw new HexlingError('download_failed', `${what} must be an http:// or https:// address with no password in it`);
}

async function follow(start: URL, headers: Record<string, string>, signal: AbortSignal, token?: string) {
  let url = start;
  let trusted = true;
  for (let hops = 0; hops <= MAX_REDIRECTS; hops++) {
    trusted &&= url.origin === start.origin;
    const authorization: Record<string, string> = token && trusted ? { authorization: `Bearer ${token}` } : {};
    // Ranges and sizes count stored bytes, so the answer must not be compressed.
    const common = { 'accept-encoding': 'identity', 'user-agent': 'hexling' };
    const response = await fetchByProxy(url, {
      headers: { ...common, ...headers, ...authorization },
      redirect: 'manual',
      signal,
    });
    const location = response.headers.get('location');
    if (!REDIRECTS.has(response.status) || location === null) return response;
    await response.body?.cancel();
    const next = parseWebUrl(location, `the redirect from ${url.host}`, url);
    if (url.protocol === 'https:' && next.protocol !== 'https:') {
      throw new HexlingError('download_failed', `${url.host} redirects from HTTPS to plain HTTP; use another source`);
    }
    url = next;
  }
  throw new HexlingError(
    'download_failed',
    `${showUrl(start.href)} redirects in a loop; check the address or the proxy`,
  );
}

function checkStatus({ status, headers }: Response, url: string): void {
  if (status >= 500 || status === 408 || status === 429) {
    throw new LinkError(`HTTP ${status}`, 1000 * (Number(headers.get('retry-after')) || 0));
  }
  if (status !== 200 && status !== 206) throw new StatusError(status, url);
}

/** One try. The connection is closed when `consume` ends. */
export async function get<T>(
  url: string,
  headers: Record<string, string>,
  options: HttpOptions,
  consume: (response: HttpResponse) => Promise<T>,
): Promise<T> {
  options.signal?.throwIfAborted();
  const stallMs = options.patience?.stallMs ?? DEFAULT_PATIENCE.stallMs;
  const connection = new AbortController();
  const close = () => connection.abort();
  options.signal?.addEventListener('abort', close);

  // The clock runs only while we wait for the network, so a slow disk or a rate limit is no stall.
  async function watched<V>(pending: Promise<V>): Promise<V> {
    const timer = setTimeout(close, stallMs);
    try {
      return await pending;
    } catch (error) {
      options.signal?.throwIfAborted();
      if (error instanceof HexlingError) throw error;
      if (connection.signal.aborted) throw new LinkError(`nothing arrived for ${stallMs / 1000} s`);
      let cause = error as NodeJS.ErrnoException;
      while (cause.cause instanceof Error) cause = cause.cause;
      throw new LinkError(messageOf(cause).split('\n')[0] || (cause.code ?? 'the connection failed'));
    } finally {
      clearTimeout(timer);
    }
  }

  async function* chunksOf({ body }: Response): AsyncGenerator<Uint8Array> {
    const reader = body?.getReader();
    while (reader) {
      const { done, value } = await watched(reader.read());
      if (done) return;
      yield value;
    }
  }

  try {
    const response = await watched(follow(parseWebUrl(url, 'the source'), headers, connection.signal, options.token));
    checkStatus(response, url);
    return await consume({ status: response.status, headers: response.headers, body: chunksOf(response) });
  } finally {
    options.signal?.removeEventListener('abort', close);
    close();
  }
}

/** A whole answer, or undefined if it is longer than `mostBytes`. */
export async function readBody({ body }: HttpResponse, mostBytes: number): Promise<Buffer | undefined> {
  const chunks: Uint8Array[] = [];
  let size = 0;
  for await (const chunk of body) {
    size += chunk.length;
    if (size > mostBytes) return undefined;
    chunks.push(chunk);
  }
  return Buffer.concat(chunks);
}

export interface RetryOptions extends HttpOptions {
  /** How far the job has come. A try that sets a new record is not counted against it. */
  readonly reached?: () => number;
  readonly onRetry?: (note: string) => void;
}

export async function withRetries<T>(url: string, options: RetryOptions, attempt: () => Promise<T>): Promise<T> {
  const { attempts, backoffMs } = { ...DEFAULT_PATIENCE, ...options.patience };
  let record = options.reached?.() ?? 0;
  for (let failures = 0; ; ) {
    try {
      return await attempt();
    } catch (error) {
      if (!(error instanceof LinkError)) throw error;
      const reached = options.reached?.() ?? 0;
      failures = reached > record ? 0 : failures + 1;
      record = Math.max(record, reached);
      if (failures >= attempts) {
        throw new HexlingError(
          'download_failed',
          `cannot fetch ${showUrl(url)}: ${error.message}, after ${attempts} tries; check the network and try again, which resumes`,
        );
      }
      const backoff = backoffMs * 2 ** Math.max(0, failures - 1) * (0.5 + Math.random());
      const pauseMs = Math.min(MAX_PAUSE_MS, Math.max(backoff, error.retryAfterMs));
      options.onRetry?.(`${error.message}; trying again in ${Math.ceil(pauseMs / 1000)} s`);
      await sleep(pauseMs, undefined, { signal: options.signal });
    }
  }
}
