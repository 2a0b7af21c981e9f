/** Puts a verified file in force: load, trial, record, switch. Any failure leaves the old model serving. */
import type { Engine } from '../../engine/types.js';
import { HexlingError, messageOf } from '../../errors.js';
import { Mutex } from '../../util/mutex.js';
import type { Agent } from '../agent.js';
import { openWithAnyPlacement } from '../placement-fallback.js';

export interface SwitchOptions {
  readonly signal: AbortSignal;
  readonly onState: (state: 'loading' | 'trial' | 'switching') => void;
  /** The point of no return: after it, a restart loads the new model. */
  readonly commit: () => Promise<void>;
  /** Takes the engine, if the agent is still waiting for its first. */
  readonly asFirst?: (engine: Engine) => void;
}

const TRIAL = { prompt: { messages: [{ role: 'user', content: 'Hi' }] }, maxTokens: 4, temperature: 0 };
// What the old model may be the cause of, by holding memory or an accelerator.
const CROWDED = ['out_of_memory', 'invalid_placement', 'backend_failed'];
// A trial that fails in one of these ways says nothing against the file.
const PASSING = [...CROWDED, 'timeout'];

const loads = new WeakMap<Agent, Mutex>();

/** One at a time: a model must not be loaded into the room that a bench has to give back. */
export function inTurnToLoad<T>(agent: Agent, work: () => Promise<T>): Promise<T> {
  const turns = loads.get(agent) ?? new Mutex();
  loads.set(agent, turns);
  return turns.take(work);
}

async function openTried(agent: Agent, path: string, { signal, onState }: SwitchOptions): Promise<Engine> {
  signal.throwIfAborted();
  onState('loading');
  const engine = await agent.openEngine(path);
  try {
    onState('trial');
    const timeoutMs = Math.ceil(agent.config.updates.trial_seconds * 1000);
    await engine.generate({ ...TRIAL, signal, timeoutMs }).catch((error: unknown) => {
      const code = error instanceof HexlingError && PASSING.includes(error.code) ? error.code : 'invalid_model';
      throw new HexlingError(code, `The trial prompt failed: ${messageOf(error)}`);
    });
    signal.throwIfAborted();
    return engine;
  } catch (error) {
    await engine.close();
    throw error;
  }
}

async function reopen(agent: Agent, path: string): Promise<Engine> {
  for (const hooks of agent.hooks) await hooks.verifyModel?.(path);
  return openWithAnyPlacement(agent, (overrides) => agent.openEngine(path, overrides));
}

/**
 * Between requests, closes the engine in force and runs `work` in its room. Unless that gives another engine, the
 * same model is then loaded again; if even that fails, the agent stops so that it is started afresh.
 */
export async function inPlaceOfEngine(
  agent: Agent,
  work: (path: string) => Promise<Engine | undefined>,
): Promise<void> {
  const failures: unknown[] = [];
  await agent.engine.replace(async (old) => {
    const path = old?.status().modelPath;
    if (!old || !path) throw new HexlingError('unavailable', 'No model is loaded. Try again when the device is ready.');
    await old.close();
    const next = await work(path).catch((error: unknown) => void failures.push(error));
    if (next || agent.signal.aborted) return next ?? old;
    return reopen(agent, path).catch((error: unknown) => {
      agent.emit({ type: 'model_failed', message: messageOf(error) });
      void agent.stop({ exitStatus: 1, drainMs: 0 });
      throw error;
    });
  });
  if (failures.length > 0) throw failures[0];
}

export async function switchTo(agent: Agent, path: string, options: SwitchOptions): Promise<void> {
  const committed = async (engine: Engine): Promise<Engine> => {
    try {
      options.signal.throwIfAborted();
      await options.commit();
      return engine;
    } catch (error) {
      await engine.close();
      throw error;
    }
  };
  let next: Engine;
  try {
    next = await openTried(agent, path, options);
  } catch (error) {
    if (options.asFirst || !(error instanceof HexlingError && CROWDED.includes(error.code))) throw error;
    agent.log.info(`Prompts wait while the models change places: ${error.message}`);
    return inPlaceOfEngine(agent, async () => committed(await openTried(agent, path, options)));
  }
  options.onState('switching');
  if (options.asFirst) options.asFirst(await committed(next));
  else await agent.engine.replace(() => committed(next));
}
