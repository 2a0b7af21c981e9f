/** Follows a published manifest on each device, until none that is online has more to do. */

import { isInRollout, type Manifest } from '../../protocol/manifest.js';
import { parseScope } from '../../protocol/model-name.js';
import { refusalOfManifest, type UpdateState } from '../../protocol/model-report.js';
import { updatesOf } from '../../protocol/reported.js';
import { isOnline, type Member } from '../fleet/roster.js';
import { sendCommand } from '../send-command.js';
import type { Releaser } from './release.js';
import { MOST_CLAIMED_VERSION } from './versioned-push.js';

export interface DeviceProgress {
  readonly device: string;
  /** `overridden`: a stronger target's manifest applies. `superseded`: another push to this target does. */
  readonly state: UpdateState | 'pending' | 'offline' | 'refused' | 'overridden' | 'superseded' | 'withdrawn';
  /** The stronger target, if it keeps the device on another model. */
  readonly by?: readonly string[];
  readonly percent?: number;
  readonly code?: string;
  readonly message?: string;
}

export interface FollowOptions {
  readonly timeoutMs: number;
  /** How long to wait for devices that went offline meanwhile, or for any device at all. */
  readonly graceMs: number;
  readonly onProgress: (progress: DeviceProgress) => void;
}

export const GOOD_ENDS = ['active', 'held', 'overridden', 'withdrawn'];
const BAD_ENDS = ['failed', 'rolled_back', 'refused', 'superseded'];

export function progressOf(member: Member, target: string, manifest: Manifest): DeviceProgress {
  const { id: device, reported } = member;
  const { name } = parseScope(target);
  const model = updatesOf(reported, name);
  const { version } = manifest;
  const file = manifest.withdrawn ? undefined : manifest;
  const refusal = refusalOfManifest(model.refused, { target, version, sha256: file?.sha256 });
  if (refusal) return { device, state: 'refused', code: refusal.code, message: refusal.message };
  const update = model.update?.target === target && model.update.version === version ? model.update : undefined;
  const accepted = model.accepted?.[target] ?? 0;
  const isOutbid = accepted > version && accepted < MOST_CLAIMED_VERSION;
  if (isOutbid || (update && update.sha256 !== file?.sha256)) return { device, state: 'superseded' };
  if (update && [...GOOD_ENDS, ...BAD_ENDS].includes(update.state))
    return { device, state: update.state, ...update.error };
  if (accepted === version && !file) return { device, state: 'withdrawn' };
  if (accepted === version && file && model.desired && model.desired !== target) {
    if (!isInRollout(device, file)) return { device, state: 'held' };
    // A stronger manifest that names the same file, as a canary's does, keeps the device from nothing.
    const isSame = model.sha256 === file.sha256 && model.update?.sha256 === file.sha256;
    return { device, state: 'overridden', ...(!isSame && { by: [model.desired] }) };
  }
  if (!isOnline(member)) return { device, state: 'offline' };
  // Such an agent never hears the manifest, so there is nothing to wait for.
  if (name !== undefined && reported.versions && !reported.models) {
    return { device, state: 'refused', code: 'usage', message: 'Its agent has only one model. Upgrade it.' };
  }
  if (!update) return { device, state: 'pending' };
  const { state, bytes, size, error } = update;
  const percent = state === 'downloading' && bytes !== undefined ? Math.floor((100 * bytes) / size) : undefined;
  return {
    device,
    state,
    percent,
    ...((state === 'retrying' || (state === 'downloading' && (!bytes || error?.code === 'no_sender'))) && error),
  };
}

export async function follow(
  releaser: Releaser,
  manifest: Manifest,
  options: FollowOptions,
): Promise<DeviceProgress[]> {
  const { roster, topic, connection, key } = releaser;
  const deadline = performance.now() + options.timeoutMs;
  const shown = new Map<string, string>();
  const seenOnline = new Set<string>();
  /** When a device that took our fresh manifest for expired has had time to hear the time from us. */
  const correctedBy = new Map<string, number>();
  let busyAt = performance.now();
  for (;;) {
    const now = performance.now();
    const { members } = roster;
    for (const member of members) if (isOnline(member)) seenOnline.add(member.id);
    const all = members.map((member): DeviceProgress => {
      const progress = progressOf(member, topic, manifest);
      const { device } = progress;
      if (progress.code !== 'expired' || Date.parse(manifest.expires) < Date.now()) return progress;
      if (!correctedBy.has(device)) {
        correctedBy.set(device, now + options.graceMs);
        const order = {
          name: 'clock',
          key,
          target: { device },
          devices: [device],
          timeoutMs: options.graceMs,
        } as const;
        sendCommand(connection, order).catch(() => correctedBy.set(device, 0));
      }
      return now < (correctedBy.get(device) ?? 0) ? { device, state: 'pending' } : progress;
    });
    for (const progress of all) {
      const step = `${progress.state} ${Math.floor((progress.percent ?? 0) / 10)} ${progress.message}`;
      if (shown.get(progress.device) !== step) options.onProgress(progress);
      shown.set(progress.device, step);
    }
    const open = all.filter(({ state }) => !GOOD_ENDS.includes(state) && !BAD_ENDS.includes(state));
    const isBusy = open.some(({ state }) => state !== 'offline');
    if (isBusy) busyAt = now;
    const expectsMore = seenOnline.size === 0 || open.some(({ device }) => seenOnline.has(device));
    if (now >= deadline || (!isBusy && (!expectsMore || now - busyAt >= options.graceMs))) return all;
    await roster.nextChange(Math.min(1000, deadline - now));
  }
}
