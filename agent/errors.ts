/** Stable names for failures. Clients see them as `code` in an `error` message. */
export type ErrorCode =
  | 'usage'
  | 'invalid_request'
  | 'payload_too_large'
  | 'context_exceeded'
  | 'queue_full'
  | 'overheated'
  | 'id_conflict'
  | 'interrupted'
  | 'answer_changed'
  | 'invalid_answer'
  | 'timeout'
  | 'unavailable'
  | 'invalid_model'
  | 'unsupported_model'
  | 'model_not_found'
  | 'download_failed'
  | 'out_of_memory'
  | 'invalid_placement'
  | 'backend_failed'
  | 'broker_failed'
  | 'untrusted'
  | 'expired'
  | 'io_failed'
  | 'internal';

/** Of `context_exceeded`. Counting stops far past the context, and `prompt_tokens` is then a lower bound. */
export interface TokenCounts {
  readonly prompt_tokens: number;
  readonly context_tokens: number;
}

/** An expected failure. Its message is one line that names the cause and the remedy. */
export class HexlingError extends Error {
  override readonly name = 'HexlingError';
  declare readonly counts?: TokenCounts;

  constructor(
    readonly code: ErrorCode,
    message: string,
    options?: ErrorOptions & { readonly counts?: TokenCounts },
  ) {
    super(message, options);
    if (options?.counts) this.counts = options.counts;
  }
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
