/** Publishing a versioned message so that two pushes at once leave every device, and the broker, with the same one. */
import { HexlingError } from '../../errors.js';
import type { RetainedTopic } from './retained-topic.js';

/** Nobody counts this far. An unproven claim of more must not use up the versions. */
export const MOST_CLAIMED_VERSION = 2 ** 48;
const MOST_RACES = 8;

export interface VersionedPush {
  readonly version: number;
  /** The operator chose the version, so it is not raised. */
  readonly isFixed: boolean;
  payloadOf(version: number): Promise<string>;
  /** Of another's message. Undefined if it is no rival. */
  versionOf(payload: Buffer): number | undefined;
}

/**
 * Devices that took a rival of our version or a higher one refuse ours, while those that connect later would take it.
 * So the push that came second either outbids the rival, or puts it back and fails.
 */
export async function pushVersioned(
  topic: RetainedTopic,
  { version, isFixed, payloadOf, versionOf }: VersionedPush,
): Promise<{ version: number; payload: string }> {
  for (let races = 1; ; races++) {
    const payload = await payloadOf(version);
    const [rival] = (await topic.write(payload))
      .map((other) => ({ payload: other, version: versionOf(other) ?? -1 }))
      .filter((other) => other.version >= version && other.version < MOST_CLAIMED_VERSION)
      .sort((a, b) => b.version - a.version);
    if (!rival) return { version, payload };
    version = rival.version + 1;
    if (!isFixed && races < MOST_RACES) continue;
    await topic.write(rival.payload);
    const reason = `Another push took version ${rival.version} at the same moment, and stays on the broker`;
    throw new HexlingError('invalid_request', `${reason}. To replace it, push again as version ${version}.`);
  }
}
