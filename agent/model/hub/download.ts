/**
 * Fetches a file of known size and hash from any HTTP(S) server. It resumes across cut links and restarts, and the path
 * only ever holds the whole, verified file. It knows nothing of Hugging Face.
 */
import { basename, dirname } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { HexlingError } from '../../errors.js';
import { requireSpace, sizeOf, withLock } from '../disk.js';
import { type JobOptions, report } from '../progress.js';
import { type Digest, hashFile } from './digest.js';
import { get, type HttpOptions, type HttpResponse, LinkError, StatusError, showUrl, withRetries } from './http.js';
import { type Appendable, PartialFile, partialPath } from './partial-file.js';

export interface Download {
  readonly url: string;
  readonly path: string;
  readonly size: number;
  readonly digest: Digest;
  /** The file's last bytes, if they have another address. `size` and `digest` include them. */
  readonly tail?: { readonly url: string; readonly size: number };
}

export interface DownloadOptions extends HttpOptions, JobOptions {
  /** Absent or 0: no limit. */
  readonly bytesPerSecond?: number;
}

/** Disk space that the download has yet to take. */
export async function bytesMissing({ path, size, digest }: Omit<Download, 'url'>): Promise<number> {
  if ((await sizeOf(path)) === size) return 0;
  return Math.max(0, size - ((await sizeOf(partialPath(path, digest))) ?? 0));
}

export function looksLikeWebPage(bytes: Uint8Array): boolean {
  return /^\s*<(!doctype html|html|head|body|script|meta)\b/i.test(Buffer.from(bytes.subarray(0, 256)).toString());
}

export function webPageError(url: string): HexlingError {
  return new HexlingError(
    'download_failed',
    `${showUrl(url)} answered with a web page; check the address, and whether a proxy or a sign-in portal is in the way`,
  );
}

function wrongSize({ url, size }: Download, actual: string): HexlingError {
  return new HexlingError(
    'download_failed',
    `${showUrl(url)} has ${actual} bytes, not the ${size} announced; the source has changed or is wrong, so check it and try again`,
  );
}

/** Where in the file the answer starts, and the size of the whole file where the server tells it. */
function extentOf({ status, headers }: HttpResponse): { start: number; total?: number } {
  if (status === 200) {
    const length = headers.has('content-encoding') ? null : headers.get('content-length');
    return { start: 0, total: length === null ? undefined : Number(length) };
  }
  const range = /^bytes (\d+)-\d+\/(\d+|\*)$/.exec(headers.get('content-range') ?? '');
  return { start: Number(range?.[1]), total: range && range[2] !== '*' ? Number(range[2]) : undefined };
}

async function receive(request: Download, part: Appendable, response: HttpResponse, options: DownloadOptions) {
  const { start, total } = extentOf(response);
  const etag = response.headers.get('etag')?.match(/^".*"$/)?.[0];
  const changed = etag !== undefined && part.etag !== undefined && etag !== part.etag;
  if (start !== 0 && (start !== part.size || changed)) {
    await part.restart();
    throw new LinkError(changed ? 'the file changed on the server' : 'the server sent the wrong range');
  }
  const began = performance.now();
  let received = 0;
  for await (const chunk of response.body) {
    if (received === 0) {
      // Checked before anything is discarded: a sign-in portal must not cost us the bytes that we have.
      if (start === 0 && looksLikeWebPage(chunk)) throw webPageError(request.url);
      if (total !== undefined && total !== request.size) throw wrongSize(request, String(total));
      if (start === 0) await part.restart(etag);
    }
    if (part.size + chunk.length > request.size) {
      await part.restart();
      throw wrongSize(request, 'more');
    }
    await part.append(chunk);
    received += chunk.length;
    report(options, 'download', basename(request.path), part.size, request.size);
    const aheadMs = options.bytesPerSecond ? began + (1000 * received) / options.bytesPerSecond - performance.now() : 0;
    if (aheadMs > 0) await sleep(aheadMs, undefined, { signal: options.signal });
  }
  if (part.size < request.size) throw new LinkError('the connection ended early');
}

async function fillFrom(request: Download, part: Appendable, options: DownloadOptions): Promise<void> {
  const onRetry = (note: string) => report(options, 'download', basename(request.path), part.size, request.size, note);
  await withRetries(request.url, { ...options, reached: () => part.size, onRetry }, async () => {
    if (part.size >= request.size) return;
    const resuming = part.size > 0;
    const range = resuming ? { range: `bytes=${part.size}-`, ...(part.etag && { 'if-range': part.etag }) } : undefined;
    try {
      await get(request.url, range ?? {}, options, (response) => receive(request, part, response, options));
    } catch (error) {
      if (!resuming || !(error instanceof StatusError) || error.status !== 416) throw error;
      await part.restart();
      throw new LinkError('the server refused to resume');
    }
  });
}

async function fill(request: Download, part: PartialFile, options: DownloadOptions): Promise<void> {
  const { size, tail } = request;
  const head = size - (tail?.size ?? 0);
  const after = (start: number): DownloadOptions => ({
    ...options,
    onProgress: (progress) => options.onProgress?.({ ...progress, done: start + progress.done, total: size }),
  });
  await fillFrom({ ...request, size: head }, part, after(0));
  if (tail) await fillFrom({ ...request, ...tail }, part.from(head), after(head));
}

/** Where a file's bytes come from. */
export interface ByteSource {
  name(): string;
  /** Appends until the file has its size. */
  fill(part: PartialFile): Promise<void>;
}

async function assembleAlone(request: Omit<Download, 'url'>, source: ByteSource, options: JobOptions): Promise<void> {
  const { path, size, digest } = request;
  const isIntact = async (file: string) =>
    (await hashFile(file, digest.algorithm, options, basename(path))) === digest.hex.toLowerCase();
  if ((await sizeOf(path)) === size && (await isIntact(path))) return;

  const part = await PartialFile.open(path, digest);
  try {
    if (part.size > size) await part.restart();
    await requireSpace(dirname(path), size - part.size, basename(path));
    // Bytes from an earlier run may have been torn by a power cut, so a mismatch after those gets one fresh try.
    for (let tries = part.size > 0 ? 2 : 1; tries > 0; tries--) {
      await source.fill(part);
      if (await isIntact(part.path)) return await part.complete();
      await part.restart();
    }
    throw new HexlingError(
      'download_failed',
      `${source.name()} does not match its ${digest.algorithm} hash and was discarded; try again, and check the source if it repeats`,
    );
  } finally {
    await part.close();
  }
}

/** Resolves once `path` holds the file. Rejects with `download_failed` or `io_failed`, or as aborted. */
export function download(request: Download, options: DownloadOptions = {}): Promise<void> {
  const name = (): string => showUrl(request.url) + (request.tail ? ` followed by ${showUrl(request.tail.url)}` : '');
  return assemble(request, { name, fill: (part) => fill(request, part, options) }, options);
}

/** As `download`, from any source. */
export function assemble(request: Omit<Download, 'url'>, source: ByteSource, options: JobOptions): Promise<void> {
  return withLock(request.path, options, () => assembleAlone(request, source, options));
}
