/** Readiness, status and the watchdog. None of them depends on the broker. docs/deployment.md has the rules. */
import { liveness } from '../device/liveness.js';
import { Notifier } from '../device/notify.js';
import { atMost } from '../util/at-most.js';
import type { Agent } from './agent.js';

const UNWATCHED_PERIOD_MS = 120_000;
const CHECKS_PER_PERIOD = 4;
/** What a stop may take once the drain is over. */
const CLOSING_SECONDS = 30;
const LAST_WORDS_MS = 2000;

function statusOf(agent: Agent): string {
  const served = agent.models.inForce.map(({ name, loaded }) =>
    loaded ? `${name} on ${loaded.engine.status().placement}` : name,
  );
  const hasBroker = (agent.config.broker ?? agent.config.mqtt.embedded_port) !== undefined;
  const offline = hasBroker ? 'waiting for the broker' : 'no broker is configured';
  const broker = agent.link.online ? 'connected' : offline;
  if (agent.signal.aborted) return `Stopping; unfinished prompts: ${agent.prompts.unfinished}`;
  return served.length > 0 ? `Serving ${served.join(', ')}; ${broker}` : `No model yet; ${broker}`;
}

export function notifySystemd(agent: Agent, env = process.env): void {
  const notifier = Notifier.claim(env, (problem) => agent.log.warn(problem));
  if (!notifier) return;

  let shown = '';
  const show = (status = statusOf(agent)): void => {
    if (status !== shown) notifier.send({ STATUS: status });
    shown = status;
  };
  show();
  agent.link.on('online', () => show()).on('offline', () => show());
  agent.models.on('changed', show);

  let starting = true;
  const markStarted = (): void => {
    if (starting) notifier.send({ READY: 1 });
    starting = false;
  };
  agent.events.on('ready', markStarted);
  // Waiting for an operator's first model has no end, and must not hold up the boot.
  agent.events.on('event', ({ type }) => type === 'model_awaited' && markStarted());
  agent.events.once('stopping', () => {
    starting = false;
    const seconds = agent.config.prompts.drain_seconds + CLOSING_SECONDS;
    notifier.send({ STOPPING: 1, EXTEND_TIMEOUT_USEC: Math.ceil(seconds * 1e6) });
    show();
  });

  const periodMs = notifier.watchdogMs ?? UNWATCHED_PERIOD_MS;
  const whyStuck = liveness.observe();
  let reported = false;
  const check = (): void => {
    const reason = whyStuck(agent.models.statuses().some(({ running, queued }) => running + queued > 0));
    if (reason && !reported)
      agent.emit({ type: 'engine_stuck', message: `The engine seems stuck: ${reason}.` }, 'error');
    reported = reason !== undefined;
    show(reason && `Stuck: ${reason}`);
    if (reason) return;
    // The first model may take hours to fetch.
    if (starting) notifier.send({ EXTEND_TIMEOUT_USEC: Math.ceil(periodMs * 1000) });
    if (notifier.watchdogMs) notifier.send({ WATCHDOG: 1 });
  };
  const timer = setInterval(check, periodMs / CHECKS_PER_PERIOD);

  agent.onStop(async () => {
    clearInterval(timer);
    await atMost(LAST_WORDS_MS, notifier.close());
  });
}
