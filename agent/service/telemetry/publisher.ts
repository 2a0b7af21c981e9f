/** Publishes the figures on `telemetry`, and serves them to Prometheus if a port is configured. */
import { messageOf } from '../../errors.js';
import { RETAINED_SECONDS } from '../../protocol/telemetry.js';
import type { Agent } from '../agent.js';
import { Figures } from './figures.js';

export async function publishTelemetry(agent: Agent): Promise<void> {
  const { interval_seconds, prometheus_port } = agent.config.telemetry;
  const figures = new Figures(agent);
  const stopServing =
    prometheus_port === undefined ? undefined : await (await import('./prometheus.js')).servePrometheus(agent, figures);

  agent.report('telemetry_seconds', interval_seconds);
  let sending = false;
  // Old figures are of no use, so none pile up behind a slow or absent broker.
  const publish = async (): Promise<void> => {
    if (sending || !agent.link.online) return;
    sending = true;
    try {
      const payload = JSON.stringify(await figures.snapshot());
      await agent.link.publish({
        topic: `${agent.topic}/telemetry`,
        payload,
        retain: true,
        expirySeconds: RETAINED_SECONDS,
      });
    } catch (error) {
      agent.log.warn(`Cannot gather telemetry: ${messageOf(error)}`);
    }
    sending = false;
  };
  agent.events.on('roll_call', publish);
  if (interval_seconds > 0) agent.link.on('online', publish);
  const timer = interval_seconds > 0 ? setInterval(publish, interval_seconds * 1000) : undefined;

  agent.onStop(() => {
    clearInterval(timer);
    stopServing?.();
  });
}
