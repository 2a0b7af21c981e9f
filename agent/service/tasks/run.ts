/** What each task is given to answer a question, and what their answers have in common. */
import type { Engine, GenerationRequest, JobRequest, JobTimings, TranscriptionRequest } from '../../engine/types.js';
import type { AudioSource } from '../../model/media/audio-file.js';
import type { Config } from '../config/schema.js';
import type { Models } from '../models/models.js';
import type { Need } from '../models/pick.js';

export type Listeners = Pick<GenerationRequest, 'onText' | 'onReasoning'> &
  Pick<TranscriptionRequest, 'onSegment' | 'onProgress'>;

export interface Run {
  readonly models: Models;
  readonly defaults: Config['prompts'];
  /** What every `done` message starts with. */
  readonly heading: { readonly id: string; readonly type: 'done'; readonly device: string };
  /** Of a journalled request. */
  readonly fingerprint?: string;
  readonly job: JobRequest;
  readonly listeners: Listeners;
  readonly mediumOf: (sha256: string) => AudioSource;
}

export const tenths = (value: number): number => (Number.isFinite(value) ? Math.round(value * 10) / 10 : 0);

/** The same job, with less of its timeout left. */
export function after(ms: number, job: JobRequest): JobRequest {
  return { ...job, timeoutMs: job.timeoutMs && Math.max(1, Math.round(job.timeoutMs - ms)) };
}

interface Outcome {
  readonly finishReason: 'stop' | 'cancelled';
  readonly timings: JobTimings;
}

/**
 * Runs `work` on the model, and gives its result with the fields of `done` that follow from it. The wait for the model
 * counts toward the timeout and the timings. There is no result if the request is cancelled during that wait.
 */
export async function runOn<Result extends Outcome>(
  need: Need,
  { models, job, heading }: Run,
  work: (engine: Engine, job: JobRequest) => Promise<Result>,
) {
  const since = performance.now();
  const turn = await models.use(need, job, async ({ engine, ...rest }) => ({
    ...rest,
    result: await work(engine, after(rest.waitedMs, job)),
  }));
  const totalMs = performance.now() - since;
  const queueMs = turn ? turn.waitedMs + turn.result.timings.queueMs : totalMs;
  const done = {
    ...heading,
    finish_reason: turn?.result.finishReason ?? 'cancelled',
    model: turn?.model ?? '',
    ...(turn?.sha256 && { model_sha256: turn.sha256 }),
    timings: { queue_ms: tenths(queueMs), total_ms: tenths(totalMs) },
  };
  return { result: turn?.result, done };
}
