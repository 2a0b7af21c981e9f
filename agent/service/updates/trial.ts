/** What a new model must do before it takes the old one's place. */
import type { Engine, JobRequest } from '../../engine/types.js';
import { HexlingError, messageOf } from '../../errors.js';
import type { Task } from '../../model/task.js';

const TRIAL = { prompt: { messages: [{ role: 'user', content: 'Hi' }] }, maxTokens: 4, temperature: 0 };
// A trial that fails in one of these ways says nothing against the file.
const PASSING = ['out_of_memory', 'invalid_placement', 'backend_failed', 'timeout'];

/** A WAV file with a beep amid a second of silence. Silence alone would never reach the model. */
function beep(): Uint8Array {
  const header = 'RIFF\x64\x1f\0\0WAVEfmt \x10\0\0\0\x01\0\x01\0\x40\x1f\0\0\x40\x1f\0\0\x01\0\x08\0data\x40\x1f\0\0';
  const samples = new Uint8Array(8000).map((_, at) => 128 + (at > 3000 && at < 5000 ? 60 * Math.sin(at / 3) : 0));
  return Buffer.concat([Buffer.from(header, 'latin1'), samples]);
}

const TRIALS: Readonly<Record<Task, (engine: Engine, job: JobRequest) => Promise<unknown>>> = {
  chat: (engine, job) => engine.generate({ ...TRIAL, ...job }),
  embed: (engine, job) => engine.embed({ texts: ['Hi'], ...job }),
  transcribe: (engine, job) => engine.transcribe({ audio: beep(), ...job }),
};

export async function runTrial(engine: Engine, task: Task, job: JobRequest): Promise<void> {
  await TRIALS[task](engine, job).catch((error: unknown) => {
    const code = error instanceof HexlingError && PASSING.includes(error.code) ? error.code : 'invalid_model';
    throw new HexlingError(code, `The trial prompt failed: ${messageOf(error)}`);
  });
  job.signal?.throwIfAborted();
}
