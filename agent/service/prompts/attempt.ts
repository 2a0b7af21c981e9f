/** One run of a journalled request, with what it makes streamed as it comes. */
import { HexlingError } from '../../errors.js';
import type { AnyDone } from '../../protocol/messages.js';
import type { MediaFolder } from '../../store/media-folder.js';
import type { Config } from '../config/schema.js';
import type { Models } from '../models/models.js';
import { answer, timeoutOf } from '../tasks/answer.js';
import type { Listeners } from '../tasks/run.js';
import { DeltaStream } from './delta-stream.js';
import type { Request } from './request.js';
import type { Responder } from './responder.js';

export interface Answerer {
  readonly config: Config;
  readonly models: Models;
  readonly responder: Responder;
  readonly mediaFolder: MediaFolder;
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

function progressListeners(responder: Responder, { id, request: { route }, attempt }: Attempt): Listeners {
  const heading = { id, device: responder.device, attempt };
  let seq = 0;
  let isSending = false;
  return {
    onSegment({ start, end, text }) {
      void responder.send(route, { ...heading, type: 'segment', seq: seq++, start, end, text });
    },
    // One at a time, so that a dead link gets no backlog.
    async onProgress(done, total) {
      if (isSending) return;
      isSending = true;
      await responder.send(route, { ...heading, type: 'progress', done, total });
      isSending = false;
    },
  };
}

export async function runAttempt({ config, models, responder, mediaFolder }: Answerer, run: Attempt): Promise<AnyDone> {
  const { id, request, attempt, elapsedMs, signal } = run;
  const timeoutMs = timeoutOf(request, config.prompts);
  if (timeoutMs !== undefined && timeoutMs - elapsedMs < 1) {
    throw new HexlingError('timeout', `${timeoutMs} ms passed while the device restarted. Send it under a new id.`);
  }
  const stream = { id, route: request.route, attempt, intervalMs: config.prompts.delta_interval_ms };
  const deltas = new DeltaStream(responder, { ...stream, type: 'delta' });
  const thoughts = new DeltaStream(responder, { ...stream, type: 'reasoning' });
  const listeners: Listeners = {
    onText(text) {
      thoughts.end();
      deltas.add(text);
    },
    onReasoning: (text) => thoughts.add(text),
    ...progressListeners(responder, run),
  };
  try {
    return await answer(request, {
      models,
      defaults: config.prompts,
      heading: { id, type: 'done', device: responder.device },
      fingerprint: request.fingerprint,
      job: { sender: request.sender, timeoutMs: timeoutMs && timeoutMs - elapsedMs, signal },
      // Only a prompt streams unasked.
      listeners: (request.prompt.stream ?? !request.task) ? listeners : {},
      mediumOf: (sha256) => ({ path: mediaFolder.pathOf(request, sha256) }),
    });
  } finally {
    thoughts.end();
    deltas.end();
  }
}
