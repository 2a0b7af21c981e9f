/** What `bench` writes down. */
import type { BackendStatus } from '../../engine/types.js';
import type { Conditions } from './conditions.js';
import type { Provenance } from './provenance.js';
import type { Trial, Workload } from './trial.js';

export const RECORD_FORMAT = 1;

export interface BackendRecord {
  /** The device and its driver. */
  readonly device: string;
  readonly emulated: boolean;
  /** These three cover the measured runs only. */
  readonly calls: number;
  readonly ops: number;
  readonly busy_ms: number;
  readonly vtcm_overflow_bytes: number;
}

/** Its `prefill_tps` and `decode_tps` are the medians of `runs`. */
export interface BenchRecord extends Trial, Workload, Conditions, Provenance {
  readonly format: typeof RECORD_FORMAT;
  readonly context: number;
  readonly kv_type: string;
  readonly threads: number;
  readonly activations: string;
  readonly placement: string;
  readonly prefill_placement: string;
  /** Changes of back end in one decode step. */
  readonly boundaries: number;
  /** During the measured runs, as after a fault. Above 0, some of them did not run as `placement` says. */
  readonly placement_changes: number;
  /** Whether any back end was; the speeds then say nothing about hardware. */
  readonly emulated: boolean;
  readonly backends: Readonly<Record<string, BackendRecord>>;
  readonly runs: readonly Trial[];
  /** Weights and state that a decode step reads, half-way through the decode. */
  readonly bytes_per_token: number;
  readonly bandwidth_mb_per_second: number;
  readonly peak_rss_mb: number;
}

/** What each back end did between two readings; of one whose counts have started again, since then. */
export function backendRecords(
  before: readonly BackendStatus[],
  after: readonly BackendStatus[],
): Record<string, BackendRecord> {
  const records = after.map(({ name, device, emulated, busyMs, counters }): [string, BackendRecord] => {
    const earlier = before.find((each) => each.name === name && each.counters.runs <= counters.runs);
    const grown = (counter: string): number => (counters[counter] ?? 0) - (earlier?.counters[counter] ?? 0);
    const work = { calls: grown('runs'), ops: grown('ops'), busy_ms: Math.round(busyMs - (earlier?.busyMs ?? 0)) };
    return [name, { device, emulated, ...work, vtcm_overflow_bytes: counters.vtcm_overflow_bytes ?? 0 }];
  });
  return Object.fromEntries(records);
}
