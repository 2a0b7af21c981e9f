/** Failures as HTTP statuses and OpenAI's error objects. */
import type { ServerResponse } from 'node:http';
import { finished } from 'node:stream';
import { type ErrorCode, HexlingError, messageOf } from '../../errors.js';

export class HttpRefusal extends Error {
  constructor(
    readonly status: number,
    readonly code: string,
    message: string,
  ) {
    super(message);
  }
}

const STATUSES: Partial<Record<ErrorCode, number>> = {
  invalid_request: 400,
  unsupported_model: 400,
  model_not_found: 404,
  payload_too_large: 413,
  queue_full: 429,
  invalid_answer: 502,
  overheated: 503,
  unavailable: 503,
  timeout: 504,
};

const WORTH_RETRYING = [429, 502, 503];

function refusalOf(error: unknown): HttpRefusal {
  if (error instanceof HttpRefusal) return error;
  const code = error instanceof HexlingError ? error.code : 'internal';
  if (code !== 'context_exceeded') return new HttpRefusal(STATUSES[code] ?? 500, code, messageOf(error));
  // Programs that trim their history look for OpenAI's code, or for these words of its message.
  const { counts, message } = error as HexlingError;
  const opening = counts ? `This model's maximum context length is ${counts.context_tokens} tokens: ` : '';
  return new HttpRefusal(400, 'context_length_exceeded', opening + message);
}

export function errorObjectOf(error: unknown): { message: string; type: string; param: null; code: string } {
  const { status, code, message } = refusalOf(error);
  const type = status >= 500 ? 'server_error' : status === 429 ? 'rate_limit_error' : 'invalid_request_error';
  return { message, type, param: null, code, ...(error instanceof HexlingError && error.counts) };
}

export function sendJson(response: ServerResponse, status: number, body: object): void {
  const bytes = Buffer.from(JSON.stringify(body));
  response.writeHead(status, { 'content-type': 'application/json', 'content-length': bytes.length }).write(bytes);
  // Closing on a client that is still sending would reset the connection, and it might never see the response.
  finished(response.req.resume(), () => response.end());
}

/** As the response, or as the last event of a stream that has begun. */
export function sendError(response: ServerResponse, error: unknown): void {
  const { status } = refusalOf(error);
  const body = { error: errorObjectOf(error) };
  if (response.headersSent) return void response.end(`data: ${JSON.stringify(body)}\n\n`);
  if (WORTH_RETRYING.includes(status)) response.setHeader('retry-after', '1');
  else response.setHeader('x-should-retry', 'false');
  sendJson(response, status, body);
}
