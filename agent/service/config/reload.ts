/** Reads the configuration again. Settings that are read at each use change at once; the others are only named. */
import { isDeepStrictEqual } from 'node:util';
import { messageOf } from '../../errors.js';
import { isRecord } from '../../util/values.js';
import type { Agent } from '../agent.js';
import { configUnder } from '../settings/layers.js';
import type { Config } from './schema.js';

type Settings = Record<string, unknown>;

// The queue and the HTTP server are sized at the start.
const LIVE = /^(log\.|updates\.|prompts\.(?!queue_limit$)|trust_key_files$|root_key_file$|mqtt\.reply_prefixes$)/;

interface Change {
  readonly key: string;
  apply(): void;
}

function changesOf(current: Settings, next: Settings, prefix = ''): Change[] {
  return Object.keys({ ...current, ...next }).flatMap((name) => {
    const [before, after] = [current[name], next[name]];
    if (isRecord(before) && isRecord(after)) return changesOf(before, after, `${prefix}${name}.`);
    if (isDeepStrictEqual(before, after)) return [];
    return [{ key: prefix + name, apply: () => void Object.assign(current, { [name]: after }) }];
  });
}

/** All or nothing, and never rejects. The outcome is an event and a section of `reported`, with keys but no values. */
export async function reloadConfig(agent: Agent, read: () => Promise<Config>): Promise<void> {
  let next: Config;
  try {
    const own = await read();
    next = configUnder(own, agent.deviceId, agent.settings.running);
    await agent.trust.load(next);
    agent.settings.own = own;
  } catch (error) {
    agent.report('configuration', { error: messageOf(error) });
    agent.emit({ type: 'config_refused', message: `The old settings stay in force. ${messageOf(error)}` }, 'error');
    return;
  }
  const applied: string[] = [];
  const pending: string[] = [];
  for (const { key, apply } of changesOf(agent.config, next)) {
    if (LIVE.test(key)) apply();
    (LIVE.test(key) ? applied : pending).push(key);
  }
  agent.log.level = next.log.level;
  const rest = pending.length > 0 ? ` Restart the agent to apply ${pending.join(', ')}.` : '';
  const message = `Read the configuration again; changed: ${applied.join(', ') || 'nothing'}.${rest}`;
  agent.report('configuration', { error: undefined, needs_restart: pending });
  agent.emit({ type: 'config_reloaded', message, applied, needs_restart: pending });
}
