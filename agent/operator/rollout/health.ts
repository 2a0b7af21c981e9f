/** Whether a device fares worse after a change than before it. */
import type { Baseline } from '../../protocol/rollout.js';
import type { Member } from '../fleet/roster.js';

/** Fewer say nothing of a speed. */
const LEAST_ANSWERS = 5;
const LEAST_ERRORS = 3;
const ERROR_MARGIN = 0.05;

export function pauseOf({ reported, state }: Member): string | undefined {
  const reason = reported.paused ?? reported.journal_error;
  // A drain is an operator's own doing, and a stop is judged by whether the device returns.
  return reported.drained || state !== 'ready' || reason?.includes('is stopping') ? undefined : reason;
}

export function baselineOf(member: Member): Baseline {
  const { answered = 0, errors = 0, decode_tps } = member.figures?.since_change ?? {};
  return {
    tps: answered >= LEAST_ANSWERS && decode_tps ? decode_tps : undefined,
    errors: errors > 0 ? Math.round((1000 * errors) / (answered + errors)) / 1000 : undefined,
    paused: pauseOf(member) === undefined ? undefined : true,
  };
}

/** By figures from after the change. `mostSlowdown` is a percentage. */
export function declineOf(member: Member, before: Baseline, mostSlowdown: number): string | undefined {
  const { tps, errors: share = 0 } = baselineOf(member);
  const percent = (value = 0): string => `${Math.round(100 * value)}%`;
  if ((member.figures?.since_change?.errors ?? 0) >= LEAST_ERRORS && share > 2 * (before.errors ?? 0) + ERROR_MARGIN) {
    return `${percent(share)} of its requests fail, against ${percent(before.errors)} before`;
  }
  const isSlower = tps !== undefined && before.tps !== undefined && tps < before.tps * (1 - mostSlowdown / 100);
  return isSlower ? `it decodes ${tps} tokens/s, against ${before.tps} before (see --max-slowdown)` : undefined;
}
