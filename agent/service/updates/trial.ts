/** What a new model must do before it takes the old one's place. */
import type { Engine, JobRequest } from '../../engine/types.js';
import { HexlingError, messageOf } from '../../errors.js';
import type { Task } from '../../model/task.js';

const TRIAL = { prompt: { messages: [{ role: 'user', content: 'Hi' }] }, maxTokens: 4, temperature: 0 };
// A trial that fails in one of these ways says nothing against the file.
const PASSING = ['out_of_memory', 'invalid_placement', 'backend_failed', 'timeout'];

export async function runTrial(engine: Engine, task: Task, job: JobRequest): Promise<void> {
  const trial = task === 'embed' ? engine.embed({ texts: ['Hi'], ...job }) : engine.generate({ ...TRIAL, ...job });
  await trial.catch((error: unknown) => {
    const code = error instanceof HexlingError && PASSING.includes(error.code) ? error.code : 'invalid_model';
    throw new HexlingError(code, `The trial prompt failed: ${messageOf(error)}`);
  });
  job.signal?.throwIfAborted();
}
