/** Whether a model's file still has the bytes that were signed or pulled. */
import type { Engine } from '../../engine/types.js';
import { HexlingError } from '../../errors.js';
import { sizeOf } from '../../model/disk.js';
import { sha256IfReadable } from '../../model/hub/digest.js';
import { verifyPulled } from '../../model/hub/receipt.js';
import type { Release } from '../../store/model-record.js';

export class DamagedModel extends HexlingError {
  constructor(path: string) {
    super('invalid_model', `${path} is damaged: it no longer matches its hash. Push or pull it again.`);
  }
}

/** By the manifest of a delivered model, else by the receipt of a pulled one. No hash is known of any other. */
export async function findDamage(
  path: string | undefined,
  release: Release | undefined,
  signal: AbortSignal,
): Promise<DamagedModel | undefined> {
  if (!path || (release && (await sha256IfReadable(path, { signal })) === release.sha256)) return undefined;
  // A manifest may name a pulled file, which this gets fetched again.
  const matchesReceipt = await verifyPulled(path, { signal });
  return matchesReceipt && !release ? undefined : new DamagedModel(path);
}

/**
 * A manifest may name the configured model's own file, which is then no fallback for itself. At another size it was
 * replaced on purpose.
 */
export function unlessStillDamaged(
  configured: () => Promise<Engine>,
  release: Release | undefined,
  signal: AbortSignal,
): () => Promise<Engine> {
  return async () => {
    const engine = await configured();
    const path = release?.path;
    if (!path || engine.status().modelPath !== path || (await sizeOf(path)) !== release.size) return engine;
    const damage = await findDamage(path, release, signal).catch((error: Error) => error);
    if (!damage) return engine;
    await engine.close();
    throw damage;
  };
}
