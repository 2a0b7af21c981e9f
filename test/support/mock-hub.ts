// A Hugging Face on loopback that can misbehave in the ways that real links and servers do.
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { onTestFinished } from 'vitest';

export const sha256 = (bytes: Uint8Array) => createHash('sha256').update(bytes).digest('hex');

/** Answers a request in place of the server, or returns false to leave it be. */
export type Fault = (response: ServerResponse, request: IncomingMessage) => unknown;

export class MockHub {
  url = '';
  /** Every request so far. */
  readonly requests: IncomingMessage[] = [];
  /** One is used up by each request for a file. */
  faults: Fault[] = [];
  /** Sees every request first. */
  intercept?: Fault;
  etag = '"1"';
  honoursRange = true;
  pageSize = 1000;

  constructor(public files: Record<string, Buffer>) {}

  get env() {
    return { HF_ENDPOINT: this.url, HF_TOKEN: undefined, HF_HUB_DISABLE_IMPLICIT_TOKEN: '1' };
  }

  get downloads(): string[] {
    return this.requests.flatMap(({ url }) => url?.split('/resolve/main/').slice(1) ?? []);
  }

  /** Sends `count` bytes of what was asked for, then ends the connection or, with `hang`, goes silent. */
  cutAfter(count: number, hang = false): Fault {
    return (response, request) => {
      response.write(this.prepare(request, response).subarray(0, count), () => hang || response.socket?.end());
    };
  }

  handle(request: IncomingMessage, response: ServerResponse): void {
    this.requests.push(request);
    const url = new URL(request.url ?? '', this.url);
    if (this.intercept && this.intercept(response, request) !== false) return;
    if (url.pathname.endsWith('/tree/main')) this.list(url, response);
    else (this.faults.shift() ?? (() => response.end(this.prepare(request, response))))(response, request);
  }

  private list(url: URL, response: ServerResponse): void {
    const entries = Object.entries(this.files).map(([path, bytes]) => ({
      type: 'file',
      path,
      size: bytes.length,
      oid: createHash('sha1').update(`blob ${bytes.length}\0`).update(bytes).digest('hex'),
      lfs: /\.(gguf|safetensors)$/.test(path) ? { oid: sha256(bytes), size: bytes.length } : undefined,
    }));
    const start = Number(url.searchParams.get('cursor'));
    const end = start + this.pageSize;
    if (end < entries.length) response.setHeader('link', `<${this.url}${url.pathname}?cursor=${end}>; rel="next"`);
    response.end(JSON.stringify(entries.slice(start, end)));
  }

  private prepare({ url, headers }: IncomingMessage, response: ServerResponse): Buffer {
    const bytes = this.files[decodeURIComponent(url?.split('/resolve/main/')[1] ?? '')];
    const resumes = this.honoursRange && headers.range && (headers['if-range'] ?? this.etag) === this.etag;
    const start = resumes ? Number(/\d+/.exec(headers.range ?? '')) : 0;
    const range = resumes && { 'content-range': `bytes ${start}-${bytes.length - 1}/${bytes.length}` };
    response.writeHead(resumes ? 206 : 200, { etag: this.etag, 'content-length': bytes.length - start, ...range });
    return bytes.subarray(start);
  }
}

/** Serves `files` as every repository until the test ends. */
export async function startHub(files: Record<string, Buffer>): Promise<MockHub> {
  const hub = new MockHub(files);
  const server = createServer((request, response) => hub.handle(request, response)).listen(0, '127.0.0.1');
  await once(server, 'listening');
  hub.url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  onTestFinished(() => server.close().closeAllConnections());
  return hub;
}
