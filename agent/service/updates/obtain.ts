/** Brings a desired model's file onto the disk, verified. */
import { rm } from 'node:fs/promises';
import { dirname } from 'node:path';
import { HexlingError } from '../../errors.js';
import { roomIn, sizeOf } from '../../model/disk.js';
import { sha256IfReadable } from '../../model/hub/digest.js';
import { bytesMissing } from '../../model/hub/download.js';
import { KEPT } from '../../protocol/manifest.js';
import type { Problem } from '../../protocol/problem.js';
import type { ModelStore, Release } from '../../store/model-record.js';
import type { Agent } from '../agent.js';
import type { Desired } from './desired.js';
import { transfer } from './transfer.js';

export interface ObtainOptions {
  readonly signal: AbortSignal;
  readonly pathInForce?: string;
  readonly onState: (state: 'downloading' | 'verifying', bytes: number, problem?: Problem) => void;
  /** Called if bytes have to be fetched, before the first is. */
  readonly beforeFetch: () => Promise<void>;
}

/** Of a model's file, whole or partial. */
export function bytesToFetch(store: ModelStore, { sha256, size }: Desired['model']): Promise<number> {
  return bytesMissing({ path: store.pathOf({ sha256 }), size, digest: { algorithm: 'sha256', hex: sha256 } });
}

/** The switch would delete the previous model anyway, and a disk that holds only two must not end all updates. */
async function makeRoom(agent: Agent, store: ModelStore, model: Desired['model']): Promise<void> {
  const { previous, unfinishedRuns } = store.record;
  // During a probation it is the way back.
  if (!previous || previous.path || unfinishedRuns !== undefined) return;
  const path = store.pathOf(previous);
  const size = await sizeOf(path);
  if (!size) return;
  const lacking = (await bytesToFetch(store, model)) - (await roomIn(dirname(path)));
  if (lacking <= 0 || lacking > size) return;
  store.record.previous = undefined;
  await store.prune(model.sha256);
  await store.save();
  agent.emit({ type: 'model_deleted', message: `Deleted the previous model ${previous.name} to make room` });
}

export async function obtain(
  agent: Agent,
  store: ModelStore,
  desired: Desired,
  options: ObtainOptions,
): Promise<Release> {
  const { signal, onState } = options;
  const { name, size, sha256, source } = desired.model;
  const release = { name, size, sha256, target: desired.target, version: desired.wish.version };
  const path = store.pathOf(release);

  // It may be here already: kept from before, or as the model that the board came with.
  const { active, previous } = store.record;
  for (const candidate of new Set([path, previous?.path, active ? active.path : options.pathInForce])) {
    if (candidate === undefined || (await sizeOf(candidate)) !== size) continue;
    const isIt = (await sha256IfReadable(candidate, { signal })) === sha256;
    if (isIt) return candidate === path ? release : { ...release, path: candidate };
  }
  // Whatever has the file's name is damaged, and the repair may need its room.
  await rm(path, { force: true });
  if (source === KEPT) {
    throw new HexlingError(
      'model_not_found',
      `This device does not have ${name}. Send it with \`hexling model push\`.`,
    );
  }

  await options.beforeFetch();
  await makeRoom(agent, store, desired.model);
  await transfer(agent, desired.model, path, {
    signal,
    onBytes: (bytes, problem) => onState(bytes < size ? 'downloading' : 'verifying', bytes, problem),
  });
  return release;
}
