/** The message on `telemetry`. Features add sections of their own. */
import { z } from 'zod';

export const DEFAULT_INTERVAL_SECONDS = 30;
/** Four years. The broker counts it down, which dates the retained message without the board's clock. */
export const RETAINED_SECONDS = 4 * 365 * 86_400;

const counts = z.record(z.string(), z.int());
/** A median of the latest answers; null before the first. */
const recent = z.number().nullable();

export const telemetrySchema = z.looseObject({
  device: z.string(),
  boot_id: z.string(),
  time: z.iso.datetime(),
  uptime_seconds: z.int(),
  model: z.string().nullable(),
  placement: z.string().nullable(),
  boundaries: z.int(),
  bytes_per_token: z.number(),
  bandwidth_mb_per_second: z.number(),
  queue: z.looseObject({ running: z.int(), waiting: z.int() }),
  answered: z.int(),
  errors: counts,
  /** Since the last start, or change of a model or policy. `errors` leaves out the senders' own mistakes. */
  since_change: z.looseObject({ answered: z.int(), errors: z.int(), decode_tps: recent }).optional(),
  tokens: z.looseObject({ prompt: z.int(), completion: z.int() }),
  decode_tps: recent,
  prefill_tps: recent,
  first_token_ms: recent,
  committed_tps: z.number().optional(),
  speculation: z
    .looseObject({ mode: z.string(), drafted: z.int(), accepted: z.int(), committed: z.int(), passes: z.int() })
    .optional(),
  cache: z.looseObject({ slots: z.int(), parallel: z.int(), kept_tokens: z.int(), reused_tokens: z.int() }).optional(),
  backends: z.array(z.looseObject({ name: z.string(), emulated: z.boolean(), busy_ms: z.int() })).optional(),
  memory: z.looseObject({ rss_mb: z.number(), available_mb: z.number() }),
  celsius: z.record(z.string(), z.number()),
  thermal: z.looseObject({ duty: z.number() }).optional(),
  link: z.looseObject({ connections: z.int(), outbox: z.int(), dropped: z.int() }),
  events: counts,
});

export type Telemetry = z.output<typeof telemetrySchema>;
