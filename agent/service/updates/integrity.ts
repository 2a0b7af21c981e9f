/** Whether a model's file still has the bytes that were signed or pulled. */
import { HexlingError } from '../../errors.js';
import { sha256IfReadable } from '../../model/hub/digest.js';
import { verifyPulled } from '../../model/hub/receipt.js';
import type { Release } from '../../store/model-record.js';

export class DamagedModel extends HexlingError {
  constructor(path: string) {
    super('invalid_model', `${path} is damaged: it no longer matches its hash. Push or pull it again.`);
  }
}

/** Checked by the manifest of a delivered model, else by the receipt of a pulled one. No hash is known of any other. */
export async function checkedHash(
  path: string | undefined,
  release: Release | undefined,
  signal: AbortSignal,
): Promise<string | undefined> {
  const sha256 = path && (await sha256IfReadable(path, { signal }));
  if (!path || (release && sha256 === release.sha256)) return sha256;
  // A manifest may name a pulled file, which this gets fetched again.
  if ((await verifyPulled(path, { signal }, sha256)) && !release) return sha256;
  throw new DamagedModel(path);
}
