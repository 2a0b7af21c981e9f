/** A device's figures. They hold counts and speeds, never a prompt's text or id. */

import { readMemoryRoom } from '../../device/memory.js';
import { findThermalZones, hottestByUnit, readThermalZones } from '../../device/thermal.js';
import type { BatchingStatus } from '../../engine/types.js';
import type { DoneMessage, FinalMessage } from '../../protocol/messages.js';
import type { Telemetry } from '../../protocol/telemetry.js';
import { median } from '../../util/median.js';
import { sum } from '../../util/sum.js';
import type { Agent } from '../agent.js';
import { backendsOf } from '../models/report.js';

type Timings = DoneMessage['timings'];

const RECENT_ANSWERS = 32;
/** These say nothing about the device's model or settings. */
const NOT_ITS_FAULT = ['invalid_request', 'payload_too_large', 'id_conflict', 'queue_full', 'unavailable'];

/** An answer that was too short to time, or cancelled early, has a figure of 0 and does not count. */
function typical(recent: readonly Timings[], key: 'decode_tps' | 'prefill_tps' | 'first_token_ms'): number | null {
  const measured = recent.map((timings) => timings[key]).filter((value) => value > 0);
  return measured.length > 0 ? Math.round(10 * median(measured)) / 10 : null;
}

const megabytes = (bytes: number): number => Math.round(bytes / 1e5) / 10;

function count(counts: Record<string, number>, key: string): void {
  counts[key] = (counts[key] ?? 0) + 1;
}

function batchingFigures(status: BatchingStatus): Record<string, unknown> {
  const { speculation: mode, draftSources: sources, drafted, accepted, committed, passes, parallel, slots } = status;
  return {
    committed_tps: Math.round(100 * status.committedTps) / 100,
    speculation: { mode, sources, drafted, accepted, committed, passes },
    cache: { slots, parallel, kept_tokens: status.keptTokens, reused_tokens: status.reused },
  };
}

export class Figures {
  private answered = 0;
  private readonly errors: Record<string, number> = {};
  private readonly events: Record<string, number> = {};
  private readonly tokens = { prompt: 0, completion: 0 };
  private readonly recent: Timings[] = [];
  /** What a rollout compares. */
  private sinceChange = { answered: 0, errors: 0, recent: [] as Timings[] };

  constructor(private readonly agent: Agent) {
    agent.prompts.on('final', (final) => this.record(final));
    agent.events.on('event', ({ type }) => count(this.events, type));
    let inForce = '';
    const noteChange = (): void => {
      const now = JSON.stringify([agent.models.inForce.map(({ file }) => file?.path), agent.policies.inForce]);
      if (now !== inForce) this.sinceChange = { answered: 0, errors: 0, recent: [] };
      inForce = now;
    };
    agent.models.on('changed', noteChange);
    agent.events.on('event', noteChange);
  }

  /** Counts run from the start of the agent, so a lost message loses nothing. Speeds are of the latest answers. */
  async snapshot(): Promise<Telemetry> {
    const { agent, recent } = this;
    const { availableBytes } = await readMemoryRoom();
    const temperatures = hottestByUnit(await readThermalZones(await findThermalZones(agent.config.sysfs_root)));
    const sections = await Promise.all([...agent.telemetry].map(async ([name, read]) => [name, await read()]));
    const statuses = agent.models.statuses();
    const [first] = agent.models.inForce;
    const status = first?.loaded?.engine.status();
    const { answered, errors } = this.sinceChange;
    const running = Math.min(sum(statuses.map((each) => each.running)), agent.prompts.unfinished);
    return {
      device: agent.deviceId,
      boot_id: agent.bootId,
      time: new Date().toISOString(),
      uptime_seconds: Math.round(process.uptime()),
      model: first?.name ?? null,
      placement: status?.placement ?? null,
      boundaries: status?.traffic?.boundaries ?? 0,
      bytes_per_token: status?.traffic?.bytesPerToken ?? 0,
      bandwidth_mb_per_second: megabytes(sum(statuses.map(({ traffic }) => traffic?.bytesPerSecond ?? 0))),
      queue: { running, waiting: agent.prompts.unfinished - running },
      answered: this.answered,
      errors: this.errors,
      since_change: { answered, errors, decode_tps: typical(this.sinceChange.recent, 'decode_tps') },
      tokens: this.tokens,
      decode_tps: typical(recent, 'decode_tps'),
      prefill_tps: typical(recent, 'prefill_tps'),
      first_token_ms: typical(recent, 'first_token_ms'),
      ...(status?.batching && batchingFigures(status.batching)),
      backends: backendsOf(statuses).map(({ name, emulated, busyMs, counters }) => ({
        name,
        emulated,
        busy_ms: Math.round(busyMs),
        ...counters,
      })),
      memory: { rss_mb: megabytes(process.memoryUsage.rss()), available_mb: megabytes(availableBytes) },
      celsius: temperatures,
      link: {
        connections: agent.link.connections,
        outbox: agent.link.outbox.length,
        dropped: agent.link.outbox.dropped,
      },
      events: this.events,
      ...Object.fromEntries(sections),
    };
  }

  private record(final: FinalMessage): void {
    if (final.type === 'error') {
      count(this.errors, final.code);
      if (!NOT_ITS_FAULT.includes(final.code)) this.sinceChange.errors++;
      return;
    }
    this.answered++;
    this.sinceChange.answered++;
    if (final.task === 'transcribe') return;
    this.tokens.prompt += final.usage.prompt_tokens;
    if (final.task === 'embed') return;
    this.tokens.completion += final.usage.completion_tokens;
    for (const recent of [this.recent, this.sinceChange.recent]) {
      if (recent.push(final.timings) > RECENT_ANSWERS) recent.shift();
    }
  }
}
