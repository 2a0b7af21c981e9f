/** The whole fleet for Prometheus, from what the broker holds. Boards behind NAT cannot be scraped. */
import { Counter, Gauge, Registry } from 'prom-client';
import type { FleetView } from './view.js';

type Labels = Record<string, string>;

export function fleetMetrics(view: FleetView, isConnected: boolean): Registry {
  const registry = new Registry();
  const registers = [registry];
  /** What is not known has no sample. */
  const add = (name: string, help: string, labels: Labels, value: number | boolean | null | undefined): void => {
    if (value === null || value === undefined) return;
    const options = { name: `hexling_fleet_${name}`, help, labelNames: Object.keys(labels), registers };
    const known = registry.getSingleMetric(options.name) as Gauge | Counter | undefined;
    const isCount = name.endsWith('_total');
    const metric = known ?? (isCount ? new Counter(options) : new Gauge(options));
    metric.inc(labels, isCount ? Math.max(0, Number(value)) : Number(value));
  };

  add('broker_connected', 'Whether the exporter reaches the broker', {}, isConnected);
  for (const { topic, expires } of view.expiries) {
    add(
      'expiry_timestamp_seconds',
      'When new boards stop taking a retained model or release',
      { topic },
      Date.parse(expires) / 1000,
    );
  }
  const figuresById = new Map(view.members.map(({ id, figures }) => [id, figures]));
  for (const row of view.rows) {
    const { device, state } = row;
    const own = { device };
    const isUp = state === 'ready' || state === 'starting';
    const figures = isUp ? figuresById.get(device) : undefined;
    const versions = { agent: row.agent_version ?? '', model: row.model ?? '', sha256: row.model_sha256 ?? '' };
    add('info', 'What a device runs', { device, groups: row.groups.join(','), ...versions }, 1);
    add('state', 'The state of a device: ready, starting, stopped, lost or silent', { device, state }, 1);
    add('up', 'Whether a device is connected and heard', own, isUp);
    add('heard_seconds', 'Since its last message', own, row.heard_seconds_ago);
    add(
      'paused',
      'Whether it refuses prompts without having been drained',
      own,
      isUp && !row.drained && row.paused !== null,
    );
    add(
      'behind',
      'Desired models, policies, settings, keys and releases that are not in force',
      own,
      row.behind.length,
    );
    add('fallbacks', 'Accelerators whose layers run elsewhere', own, row.fallback.length);
    add('refused_subscriptions', 'Subscriptions that the broker refuses it', own, row.unsubscribed.length);
    add('temperature_celsius', 'Of its hottest unit', own, row.celsius);
    add('decode_tokens_per_second', 'The median of recent answers', own, row.decode_tps);
    add('prefill_tokens_per_second', 'The median of recent answers', own, row.prefill_tps);
    add('waiting_requests', 'Taken, and not yet started', own, figures?.queue?.waiting);
    add('available_memory_bytes', 'On the board', own, figures?.memory && 1e6 * figures.memory.available_mb);
    add('answers_total', 'Since the agent started', own, figures?.answered);
    for (const [code, count] of Object.entries(figures?.errors ?? {})) {
      add('errors_total', 'Since the agent started', { device, code }, count);
    }
  }
  return registry;
}
