/** What a device must show after it has restarted with new settings or a new release. */
import { setTimeout as sleep } from 'node:timers/promises';
import { messageOf } from '../errors.js';
import type { Problem } from '../protocol/problem.js';
import type { Abilities } from '../store/probation.js';
import { atMost } from '../util/at-most.js';
import type { Agent } from './agent.js';
import { runTrial } from './updates/trial.js';

const POLL_MS = 200;

export interface Verdicts {
  /** It has connected and answered. */
  onProven(): Promise<void>;
  /** It has then run to the end of its probation. */
  onPassed(): Promise<void>;
  onFailed(problem: Problem): Promise<void>;
}

export function abilitiesOf({ models, presence }: Agent): Abilities {
  const serves = models.isReady && !models.all.some(({ state }) => state === 'awaited');
  return { serves, hearsItself: presence.hearsItself };
}

async function answer({ models, signal }: Agent): Promise<void> {
  for (const { task = 'chat', name } of models.inForce) {
    await models.use({ task, name }, { signal }, ({ engine }) => runTrial(engine, task, {}, { signal }));
  }
}

/** Undefined if the device can do all that it could before. */
async function shortfallOf(agent: Agent, before: Abilities): Promise<string | undefined> {
  const now = abilitiesOf(agent);
  if (!agent.link.online) return 'it did not reach the broker';
  if (agent.presence.isDeaf) return 'the broker refused its subscriptions';
  if (before.hearsItself && !now.hearsItself) return "the broker's access rules kept its messages back";
  if (!before.serves) return undefined;
  if (!now.serves) return 'its models did not load';
  return answer(agent).then(
    () => undefined,
    (error: unknown) => `it did not answer (${messageOf(error)})`,
  );
}

/** The probation is counted from `since`, as `performance.now()` tells it. A stop ends it with no verdict. */
export function watchProbation(agent: Agent, before: Abilities, verdicts: Verdicts, since = performance.now()): void {
  const { signal } = agent;
  const seconds = agent.config.updates.probation_seconds;
  const leftMs = (): number => Math.max(0, since + 1000 * seconds - performance.now());

  async function watch(): Promise<void> {
    let shortfall: string | undefined = 'it did not answer';
    while (shortfall && leftMs() > 0) {
      const check = async (): Promise<void> => {
        shortfall = await shortfallOf(agent, before);
      };
      await atMost(leftMs(), check());
      await sleep(shortfall ? POLL_MS : 0, undefined, { signal });
    }
    if (shortfall)
      return verdicts.onFailed({ code: 'timeout', message: `Within ${seconds} s of its start, ${shortfall}.` });
    await verdicts.onProven();
    await sleep(leftMs(), undefined, { signal, ref: false });
    await verdicts.onPassed();
  }

  const watching = watch().catch((error: unknown) => {
    if (!signal.aborted) agent.log.error(`The probation stopped: ${messageOf(error)}`);
  });
  agent.onStop(() => atMost(1000, watching));
}
