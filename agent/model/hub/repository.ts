/** A model repository on Hugging Face, or on the mirror that HF_ENDPOINT names: its files, and their download. */
import { mkdir } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { z } from 'zod';
import { HexlingError } from '../../errors.js';
import { sum } from '../../util/sum.js';
import { decodeText } from '../../util/text.js';
import { requireSpace } from '../disk.js';
import { type JobOptions, report } from '../progress.js';
import type { Digest } from './digest.js';
import { bytesMissing, download, looksLikeWebPage, webPageError } from './download.js';
import { readHubEnvironment } from './environment.js';
import { get, type HttpOptions, type HttpResponse, type Patience, readBody, StatusError, withRetries } from './http.js';

export interface RemoteFile {
  readonly path: string;
  readonly size: number;
  readonly digest: Digest;
}

export interface HubOptions extends JobOptions {
  /** Where the HF_* variables are read; the process's own by default. */
  readonly env?: NodeJS.ProcessEnv;
  readonly patience?: Partial<Patience>;
}

const MAX_PAGES = 100;
const MAX_PAGE_BYTES = 16e6;
/** Fewer than for a download, so that a board with no network hears of it in seconds. */
const LISTING_ATTEMPTS = 4;

const listingSchema = z.array(
  z.object({
    type: z.string(),
    path: z.string(),
    size: z.int().nonnegative().default(0),
    oid: z.string().default(''),
    lfs: z.object({ oid: z.string(), size: z.int().nonnegative().optional() }).nullish(),
  }),
);

/** A listing is untrusted: its names end up in URLs, on the disk and on the terminal. */
function isSafePath(path: string): boolean {
  return !/[\\\p{Cc}]/u.test(path) && path.split('/').every((part) => part !== '' && !part.startsWith('.'));
}

async function readListing(url: string, response: HttpResponse): Promise<RemoteFile[]> {
  const unusable = () =>
    new HexlingError('download_failed', `${new URL(url).host} did not answer with a list of files; check HF_ENDPOINT`);
  const bytes = await readBody(response, MAX_PAGE_BYTES);
  if (!bytes) throw unusable();
  if (looksLikeWebPage(bytes)) throw webPageError(url);
  try {
    return listingSchema
      .parse(JSON.parse(decodeText(bytes, url)))
      .filter((entry) => entry.type === 'file' && isSafePath(entry.path))
      .map(({ path, size, oid, lfs }) => ({
        path,
        size: lfs?.size ?? size,
        digest: lfs ? { algorithm: 'sha256', hex: lfs.oid } : { algorithm: 'git-blob', hex: oid },
      }));
  } catch {
    throw unusable();
  }
}

export class Repository {
  private readonly endpoint: string;
  private readonly http: HttpOptions & JobOptions;

  constructor(
    readonly id: string,
    { env = process.env, ...options }: HubOptions = {},
  ) {
    const { endpoint, token, offline, stallMs } = readHubEnvironment(env);
    if (offline) {
      throw new HexlingError(
        'download_failed',
        `${id} must be fetched, but HF_HUB_OFFLINE is set; unset it, or give the path of a model file`,
      );
    }
    this.endpoint = endpoint;
    this.http = { ...options, token, patience: { ...(stallMs && { stallMs }), ...options.patience } };
  }

  async list(): Promise<RemoteFile[]> {
    const files: RemoteFile[] = [];
    const first = `${this.endpoint}/api/models/${this.id}/tree/main`;
    const onRetry = (note: string): void => report(this.http, 'wait', this.id, 0, 0, note);
    const options = { ...this.http, onRetry, patience: { attempts: LISTING_ATTEMPTS, ...this.http.patience } };
    let query: string | undefined = '?recursive=true';
    for (let page = 0; query !== undefined && page < MAX_PAGES; page++) {
      const url: string = first + query;
      await withRetries(url, options, () =>
        get(url, {}, options, async (response) => {
          files.push(...(await readListing(url, response)));
          // Only the cursor is taken from the link: a mirror's link may name the hub itself.
          query = /<[^>?]*(\?[^>]*)>;\s*rel="next"/.exec(response.headers.get('link') ?? '')?.[1];
        }),
      ).catch((error) => this.explain(error, this.id));
    }
    return files;
  }

  /** Puts the files in `folder` under their base names, after a check that they all will fit. */
  async fetch(files: readonly RemoteFile[], folder: string): Promise<void> {
    const requests = files.map(({ path, size, digest }) => {
      // The hub masks the hashes of a gated repository for those who may not download it.
      if (/^\*+$/.test(digest.hex)) throw this.refusal(403);
      if (!/^([0-9a-f]{40}|[0-9a-f]{64})$/i.test(digest.hex)) {
        throw new HexlingError('download_failed', `${this.id} lists no hash for ${path}; check HF_ENDPOINT`);
      }
      const url = `${this.endpoint}/${this.id}/resolve/main/${path.split('/').map(encodeURIComponent).join('/')}`;
      return { url, path: join(folder, basename(path)), size, digest };
    });
    await mkdir(folder, { recursive: true });
    const missing = await Promise.all(requests.map(bytesMissing));
    await requireSpace(folder, sum(missing), this.id);
    for (const request of requests) {
      await download(request, this.http).catch((error) =>
        this.explain(error, `${basename(request.path)} of ${this.id}`),
      );
    }
  }

  private refusal(status: 401 | 403): HexlingError {
    const token = this.http.token
      ? 'check that your token (HF_TOKEN, or `hf auth login`) is valid and may read it'
      : 'set HF_TOKEN';
    const advice =
      status === 401
        ? `it does not exist, or is private or gated; check the name, or ${token}`
        : `it is gated or not served here; accept its terms on its page, and ${token}`;
    return new HexlingError('download_failed', `access to ${this.id} was refused (HTTP ${status}): ${advice}`);
  }

  private explain(error: unknown, subject: string): never {
    const status = error instanceof StatusError ? error.status : undefined;
    if (status === 401 || status === 403) throw this.refusal(status);
    if (status !== 404) throw error;
    throw new HexlingError('model_not_found', `${this.endpoint} has no ${subject} (HTTP 404); check the name`);
  }
}
