/** The `/metrics` endpoint: counters and histograms of prompts, and a gauge for every other number in telemetry. */
import type { AddressInfo } from 'node:net';
import { Counter, exponentialBuckets, Gauge, Histogram, Registry } from 'prom-client';
import { serveMetrics } from '../../util/serve-metrics.js';
import { isRecord } from '../../util/values.js';
import type { Agent } from '../agent.js';
import type { Figures } from './figures.js';

function countPrompts(agent: Agent): Registry {
  const registry = new Registry();
  const registers = [registry];
  const counter = (name: string, help: string, label: string): Counter =>
    new Counter({ name: `hexling_${name}_total`, help, labelNames: [label], registers });
  const prompts = counter('prompts', 'Prompts, by finish reason or error code', 'outcome');
  const tokens = counter('tokens', 'Tokens read and written', 'kind');
  const events = counter('events', 'Events, faults among them', 'type');
  const firstToken = new Histogram({
    name: 'hexling_first_token_seconds',
    help: 'Time to the first token, waiting included',
    buckets: exponentialBuckets(0.025, 2, 13),
    registers,
  });
  agent.events.on('event', ({ type }) => events.inc({ type }));
  agent.prompts.on('final', (final) => {
    prompts.inc({ outcome: final.type === 'done' ? final.finish_reason : final.code });
    if (final.type === 'error' || final.task === 'transcribe') return;
    tokens.inc({ kind: 'prompt' }, final.usage.prompt_tokens);
    if (final.task === 'embed') return;
    tokens.inc({ kind: 'completion' }, final.usage.completion_tokens);
    if (final.usage.completion_tokens > 0) firstToken.observe(final.timings.first_token_ms / 1000);
  });
  return registry;
}

/** `{queue: {waiting: 2}}` becomes `hexling_queue_waiting 2`. In a list, each item's `name` becomes a label. */
function addGauges(registry: Registry, path: string, value: unknown, labels: Record<string, string> = {}): void {
  if (typeof value === 'number' || typeof value === 'boolean') {
    const name = path.replace(/\W/g, '_');
    const gauge =
      (registry.getSingleMetric(name) as Gauge | undefined) ??
      new Gauge({ name, help: 'As in the telemetry message', labelNames: ['name'], registers: [registry] });
    gauge.set(labels, Number(value));
  } else if (Array.isArray(value)) {
    for (const item of value) if (isRecord(item)) addGauges(registry, path, item, { name: String(item.name) });
  } else if (isRecord(value)) {
    for (const [key, item] of Object.entries(value)) addGauges(registry, `${path}_${key}`, item, labels);
  }
}

/** Resolves with the function that stops it. */
export async function servePrometheus(agent: Agent, figures: Figures): Promise<() => void> {
  const { prometheus_host: host, prometheus_port: port } = agent.config.telemetry;
  const counted = countPrompts(agent);
  const scrape = async (): Promise<Registry> => {
    const { answered, errors, tokens, events, ...others } = await figures.snapshot();
    const gauges = new Registry();
    addGauges(gauges, 'hexling', { ...others, link_online: agent.link.online });
    return Registry.merge([counted, gauges]);
  };
  const server = await serveMetrics(host, port ?? 0, 'telemetry.prometheus_port', scrape);
  agent.log.info({ host, port: (server.address() as AddressInfo).port }, 'Serving metrics');
  return () => server.close().closeAllConnections();
}
