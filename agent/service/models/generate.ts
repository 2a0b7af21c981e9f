/** A chat request on whichever model it names. The wait for that model counts toward its timeout and its timings. */
import type { Completion, GenerationRequest } from '../../engine/types.js';
import type { Models } from './models.js';

export interface Answer extends Completion {
  readonly model: string;
  readonly sha256?: string;
}

export interface NamedRequest extends GenerationRequest {
  readonly model?: string;
}

export async function generate(models: Models, { model: name, ...request }: NamedRequest): Promise<Answer> {
  const since = performance.now();
  const answer = await models.use({ task: 'chat', name }, request, async ({ engine, model, sha256, waitedMs }) => {
    const timeoutMs = request.timeoutMs && Math.max(1, Math.round(request.timeoutMs - waitedMs));
    const { timings, ...completion } = await engine.generate({ ...request, timeoutMs });
    const { queueMs, firstTokenMs, totalMs } = timings;
    const waited = {
      queueMs: queueMs + waitedMs,
      firstTokenMs: firstTokenMs && firstTokenMs + waitedMs,
      totalMs: totalMs + waitedMs,
    };
    return { ...completion, model, sha256, timings: { ...timings, ...waited } };
  });
  const totalMs = performance.now() - since;
  const timings = { queueMs: totalMs, firstTokenMs: 0, prefillTps: 0, decodeTps: 0, totalMs };
  return answer ?? { text: '', tokens: [], promptTokens: [], finishReason: 'cancelled', timings, model: '' };
}
