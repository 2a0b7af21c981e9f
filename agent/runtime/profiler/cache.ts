/** Where a back end's profile is kept, under a name that changes with whatever could change its times. */
import { createHash } from 'node:crypto';
import { join } from 'node:path';
import type { SessionOptions } from '../../backend/backend.js';
import type { Hardware } from '../../device/hardware.js';
import type { Model } from '../../model/model.js';
import { type BackendProfile, kindOf } from '../../placement/profile.js';
import { VersionedFile } from '../../store/versioned-file.js';
import { packageVersion } from '../../util/package-version.js';
import type { Instance } from '../backends.js';

export interface ProfileSubject {
  readonly model: Pick<Model, 'family' | 'fileBytes' | 'kvType' | 'layers'>;
  readonly session: Pick<SessionOptions, 'activations' | 'maxRows'>;
  /** The CPU's `device` names its threads. */
  readonly capabilities: Pick<Instance['capabilities'], 'device' | 'binaryHash'>;
  /** A state folder may be copied, within a system image, to a board of another kind. */
  readonly hardware: Hardware;
}

/** Times follow from the model's shapes and types, so those are hashed and not its gigabytes of weights. */
export function profileKey({ model, session, capabilities, hardware }: ProfileSubject): string {
  const key = [
    [model.family, model.fileBytes, model.kvType, model.layers.map(kindOf)],
    [hardware.board, hardware.soc, hardware.cpu, hardware.kernel],
    [capabilities.device, capabilities.binaryHash, packageVersion(), process.version],
    [session.activations, session.maxRows],
  ];
  return createHash('sha256').update(JSON.stringify(key)).digest('hex').slice(0, 24);
}

export async function cachedProfileFile(
  cacheFolder: string,
  kind: string,
  subject: ProfileSubject,
): Promise<VersionedFile<BackendProfile>> {
  const { PROFILE_FORMAT, backendProfileSchema } = await import('../../placement/profile-schema.js');
  const path = join(cacheFolder, 'profiles', `${kind}-${profileKey(subject)}.json`);
  return new VersionedFile(path, PROFILE_FORMAT, backendProfileSchema);
}
