/** GET on a bad link: a stall timeout, retries with backoff, and redirects that never carry a token to another origin. */
import { setTimeout as sleep } from 'node:timers/promises';
import { HexlingError, messageOf } from '../../errors.js';
import { backoffMs } from '../../util/backoff.js';
import { dispatcherFor } from './dispatcher.js';

export interface Patience {
  /** A connection that delivers nothing for this long is dropped. */
  readonly stallMs: number;
  /** Tries in a row that may fail without bringing us further. */
  readonly attempts: number;
  /** The pause between tries starts here and doubles, up to a minute. */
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
  readonly headers: Pick<Headers, 'get' | 'has'>;
  readonly body: AsyncIterable<Uint8Array>;
}

/** A failure that another try may mend. */
export class LinkError extends Error {
  constructor(
    message: string,
    /** As the server asked. */
    readonly retryAfterMs = 0,
    readonly remedy = 'check the network and try again, which resumes',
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

const MAX_PAUSE_MS = 60_000;
/** The longest wait that a server may ask for. The hub counts requests over five minutes. */
const MAX_ASKED_MS = 900_000;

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

/** From `Retry-After`, in seconds or as a date, or else from a used-up quota in `RateLimit: "api";r=0;t=55`. */
function askedWaitMs(status: number, headers: HttpResponse['headers']): number {
  const after = headers.get('retry-after') ?? '';
  // Against the server's own clock: a board's may be years off.
  const untilDate = Date.parse(after) - Date.parse(headers.get('date') ?? '');
  if (after) return (/^\d+$/.test(after) ? 1000 * Number(after) : untilDate) || 0;
  const quotas = status === 429 ? (headers.get('ratelimit') ?? '').split(',') : [];
  const resets = quotas.filter((quota) => /;\s*r=0\b/.test(quota)).map((quota) => /;\s*t=(\d+)/.exec(quota)?.[1]);
  // The seconds are rounded down.
  return 1000 * Math.max(0, ...resets.map((seconds) => Number(seconds ?? 0) + 1));
}

function checkStatus({ status, headers }: Omit<HttpResponse, 'body'>, url: string): void {
  if (status === 429) {
    const remedy = 'try again later, which resumes; on the hub, a token has a limit of its own';
    throw new LinkError('HTTP 429, too many requests', askedWaitMs(status, headers), remedy);
  }
  if (status >= 500 || status === 408) throw new LinkError(`HTTP ${status}`, askedWaitMs(status, headers));
  if (status !== 200 && status !== 206) throw new StatusError(status, url);
}

/** One try. The connection is closed when `consume` ends. */
export async function get<T>(
  url: string,
  headers: Record<string, string>,
  options: HttpOptions,
  consume: (response: HttpResponse) => Promise<T>,
): Promise<T> {
  const { token, signal } = options;
  const stallMs = options.patience?.stallMs ?? DEFAULT_PATIENCE.stallMs;
  const start = parseWebUrl(url, 'the source');
  const { fetch } = await import('undici');
  const dispatcher = await dispatcherFor(stallMs);

  function explain(error: unknown): never {
    signal?.throwIfAborted();
    let cause = error as NodeJS.ErrnoException;
    while (cause.cause instanceof Error) cause = cause.cause;
    if (cause instanceof HexlingError) throw cause;
    if (cause.message === 'redirect count exceeded') {
      throw new HexlingError('download_failed', `${showUrl(url)} redirects in a loop; check the address or the proxy`);
    }
    if (/^UND_ERR_\w+_TIMEOUT$/.test(cause.code ?? '')) throw new LinkError(`nothing arrived for ${stallMs / 1000} s`);
    throw new LinkError(messageOf(cause).split('\n')[0] || (cause.code ?? 'the connection failed'));
  }

  async function* chunksOf(body: AsyncIterable<Uint8Array> | null): AsyncGenerator<Uint8Array> {
    try {
      yield* body ?? [];
    } catch (error) {
      explain(error);
    }
  }

  // Ranges and sizes count stored bytes, so the answer must not be compressed.
  const sent = { 'accept-encoding': 'identity', 'user-agent': 'hexling', ...headers };
  try {
    // `fetch` drops the token for good at the first redirect to another origin.
    const init = { headers: token ? { ...sent, authorization: `Bearer ${token}` } : sent, dispatcher, signal };
    const response = await fetch(start, init).catch(explain);
    checkStatus(response, url);
    return await consume({ status: response.status, headers: response.headers, body: chunksOf(response.body) });
  } finally {
    void dispatcher.destroy();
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
  const patience = { ...DEFAULT_PATIENCE, ...options.patience };
  let record = options.reached?.() ?? 0;
  for (let failures = 0; ; ) {
    try {
      return await attempt();
    } catch (error) {
      if (!(error instanceof LinkError)) throw error;
      const reached = options.reached?.() ?? 0;
      failures = reached > record ? 0 : failures + 1;
      record = Math.max(record, reached);
      if (failures >= patience.attempts) {
        throw new HexlingError(
          'download_failed',
          `cannot fetch ${showUrl(url)}: ${error.message}, after ${patience.attempts} tries; ${error.remedy}`,
        );
      }
      const backoff = backoffMs(failures, patience.backoffMs, MAX_PAUSE_MS);
      const pauseMs = Math.max(backoff, Math.min(MAX_ASKED_MS, error.retryAfterMs));
      options.onRetry?.(`${error.message}; trying again in ${Math.ceil(pauseMs / 1000)} s`);
      await sleep(pauseMs, undefined, { signal: options.signal });
    }
  }
}
