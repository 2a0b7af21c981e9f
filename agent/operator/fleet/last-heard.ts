/** When a device last spoke. A broker publishes no will if it died too, or if it refuses the device's reconnection. */
import type { Incoming } from '../../protocol/mqtt/subscriptions.js';
import type { Reported } from '../../protocol/reported.js';
import { DEFAULT_INTERVAL_SECONDS, RETAINED_SECONDS } from '../../protocol/telemetry.js';

const SILENT_INTERVALS = 3;

/** How long the broker has held a retained telemetry message. Undefined on MQTT 3.1.1, or if it shortened the expiry. */
export function secondsHeld({ expirySeconds = 0 }: Incoming): number | undefined {
  // It counts in whole seconds, so one may be too many.
  return expirySeconds > RETAINED_SECONDS / 2 ? Math.max(0, RETAINED_SECONDS - expirySeconds - 1) : undefined;
}

/** Undefined for a time in the future: the board's clock is wrong. */
export function secondsSince(time: string | undefined): number | undefined {
  const seconds = (Date.now() - Date.parse(time ?? '')) / 1000;
  return seconds >= 0 ? seconds : undefined;
}

export function isOverdue(quietSeconds: number, { telemetry_seconds = DEFAULT_INTERVAL_SECONDS }: Reported): boolean {
  return telemetry_seconds > 0 && quietSeconds > SILENT_INTERVALS * telemetry_seconds;
}
