/** What a new model must do before it takes the old one's place. */
import type { Engine } from '../../engine/types.js';
import { HexlingError, messageOf } from '../../errors.js';

const TRIAL = { prompt: { messages: [{ role: 'user', content: 'Hi' }] }, maxTokens: 4, temperature: 0 };
// A trial that fails in one of these ways says nothing against the file.
const PASSING = ['out_of_memory', 'invalid_placement', 'backend_failed', 'timeout'];

export async function runTrial(engine: Engine, timeoutMs: number, signal: AbortSignal): Promise<void> {
  await engine.generate({ ...TRIAL, signal, timeoutMs }).catch((error: unknown) => {
    const code = error instanceof HexlingError && PASSING.includes(error.code) ? error.code : 'invalid_model';
    throw new HexlingError(code, `The trial prompt failed: ${messageOf(error)}`);
  });
  signal.throwIfAborted();
}
