/** One run of a journalled prompt, with its thinking and its text streamed as they come. */

import { HexlingError } from '../../errors.js';
import type { DoneMessage } from '../../protocol/messages.js';
import type { Config } from '../config/schema.js';
import { generate } from '../models/generate.js';
import type { Models } from '../models/models.js';
import { DeltaStream } from './delta-stream.js';
import { generationRequestOf, type Request } from './request.js';
import type { Responder } from './responder.js';

export interface Answerer {
  readonly config: Config;
  readonly models: Models;
  readonly responder: Responder;
}

export interface Attempt {
  readonly id: string;
  readonly request: Request;
  /** 1 for the first run. */
  readonly attempt: number;
  /** Of its timeout, by earlier runs and restarts. */
  readonly elapsedMs: number;
  readonly signal: AbortSignal;
}

export async function runAttempt(
  { config, models, responder }: Answerer,
  { id, request, attempt, elapsedMs, signal }: Attempt,
): Promise<DoneMessage> {
  const { timeoutMs, ...generation } = generationRequestOf(request, config.prompts);
  if (timeoutMs !== undefined && timeoutMs - elapsedMs < 1) {
    throw new HexlingError('timeout', `${timeoutMs} ms passed while the device restarted. Send it under a new id.`);
  }
  const stream = { id, route: request.route, attempt, intervalMs: config.prompts.delta_interval_ms };
  const deltas = new DeltaStream(responder, { ...stream, type: 'delta' });
  const thoughts = new DeltaStream(responder, { ...stream, type: 'reasoning' });
  const onText = (text: string): void => {
    thoughts.end();
    deltas.add(text);
  };
  try {
    const answer = await generate(models, {
      ...generation,
      timeoutMs: timeoutMs && timeoutMs - elapsedMs,
      signal,
      ...(request.prompt.stream !== false && { onText, onReasoning: (text) => thoughts.add(text) }),
    });
    return responder.done(id, answer);
  } finally {
    thoughts.end();
    deltas.end();
  }
}
