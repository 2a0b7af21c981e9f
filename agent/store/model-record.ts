/** The files delivered for one of a device's models, named by hash, and the record of which is in force and what was tried. */
import { createHash } from 'node:crypto';
import { mkdir, readdir, rename, rm } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { z } from 'zod';
import { DeviceRecord } from './device-record.js';
import { unlessMissing } from './set-aside.js';
import { describeFloors, type Floor, floorsSchema, highestFloors } from './version-floors.js';

const FORMAT = 1;
const MODEL_FILE = /^([0-9a-f]{64})\.gguf/;

const releaseSchema = z.object({
  name: z.string(),
  size: z.int(),
  sha256: z.string(),
  /** Of its manifest. The configured model has neither. */
  target: z.string().optional(),
  version: z.int().optional(),
  /** Of a file that is not ours, and is never deleted. */
  path: z.string().optional(),
});

const wishSchema = z.object({
  version: z.int(),
  /** The key's id. Release 0.1.0 did not record it. */
  signed_by: z.string().optional(),
  /** Absent once withdrawn. */
  model: z
    .object({
      name: z.string(),
      size: z.int(),
      sha256: z.string(),
      source: z.string(),
      rollout: z.number(),
      mmproj: z.object({ size: z.int(), url: z.string() }).optional(),
    })
    .optional(),
  /** As in its manifest. */
  trial: z.unknown().optional(),
  /** As in its withdrawal. */
  undo: z.string().optional(),
  /** Counted before the risky part, so that a crash counts too. */
  tries: z.int(),
  error: z.object({ code: z.string(), message: z.string() }).optional(),
  givenUp: z.enum(['failed', 'rolled_back']).optional(),
});

const recordSchema = z.object({
  /** Absent while the configured model is in force. */
  active: releaseSchema.optional(),
  previous: releaseSchema.optional(),
  /** While `active` is on probation: the runs with it that did not end in a clean stop, the present one included. */
  unfinishedRuns: z.int().optional(),
  /** The starts in a row that died before they had a model, the present one included. */
  unfinishedLoads: z.int().optional(),
  /** The `model` setting that last loaded. If it fails now, that is damage and no slip in the configuration. */
  provenSetting: z.string().optional(),
  /** The hashes of files that a record which was set aside may name. They are kept as long as it is. */
  spared: z.array(z.string()).optional(),
  /** The newest accepted manifest of each target, and of each target and name. */
  wishes: z.record(z.string(), wishSchema),
});

export type Release = z.output<typeof releaseSchema>;
export type Wish = z.output<typeof wishSchema>;
export type ModelRecord = z.output<typeof recordSchema>;

export class ModelStore {
  /** The id of the first chat model's. */
  static readonly MAIN = 'models';
  record: ModelRecord = { wishes: {} };
  /** Whether an earlier record is set aside, so that this one does not know the device's whole past. */
  isPartial = false;
  /** The versions which that one had accepted. */
  floors: ReadonlyMap<string, Floor> = new Map();
  private readonly file: DeviceRecord<ModelRecord>;
  private readonly folder: string;

  constructor(
    deviceFolder: string,
    readonly id = ModelStore.MAIN,
  ) {
    this.file = new DeviceRecord(join(deviceFolder, `${id}.json`), FORMAT, recordSchema);
    this.folder = join(deviceFolder, id);
  }

  /** Of a further model, by its name. */
  static idOf(name: string): string {
    return `models-${createHash('sha256').update(name).digest('hex').slice(0, 16)}`;
  }

  static async idsIn(deviceFolder: string): Promise<string[]> {
    const names = await readdir(deviceFolder).catch(() => []);
    return names.flatMap((name) => /^(models-[0-9a-f]{16})\.json$/.exec(name)?.[1] ?? []).sort();
  }

  /** Resolves with what to tell the operator, if the record is lost. */
  async load(): Promise<string | undefined> {
    const { data, loss } = await this.file.load();
    this.record = data ?? this.record;
    this.isPartial = loss !== undefined || (await this.file.hasCopies());
    const copies = await this.file.salvage(z.object({ wishes: floorsSchema }));
    this.floors = highestFloors(copies.map(({ wishes }) => wishes));
    if (this.isPartial) this.record.spared ??= await this.hashesOnDisk().catch(() => undefined);
    else this.record.spared = undefined;
    return (
      loss && `${loss} The model files stay. ${describeFloors(this.floors, 'signed manifest that has not expired')}`
    );
  }

  save(): Promise<void> {
    return this.file.write(this.record);
  }

  idle(): Promise<void> {
    return this.file.idle();
  }

  /** Takes effect only if it reaches the disk. */
  async commit(change: Partial<Omit<ModelRecord, 'wishes'>>): Promise<void> {
    const { active, previous, unfinishedRuns } = this.record;
    Object.assign(this.record, change);
    await this.save().catch((error: unknown) => {
      Object.assign(this.record, { active, previous, unfinishedRuns });
      throw error;
    });
  }

  /** Gives `other` the manifests and files of the scopes that `isMeant`. If it is cut short, the next call ends it. */
  async handOver(other: ModelStore, isMeant: (scope: string) => boolean): Promise<void> {
    const { active, previous, unfinishedRuns, wishes } = this.record;
    const scopes = Object.keys(wishes).filter(isMeant);
    if (scopes.length === 0) return;
    const isActive = active?.target !== undefined && isMeant(active.target);
    for (const release of isActive ? [active, previous] : []) {
      if (!release || release.path) continue;
      await mkdir(other.folder, { recursive: true });
      await rename(this.pathOf(release), other.pathOf(release)).catch(unlessMissing);
    }
    for (const scope of scopes) other.record.wishes[scope] = wishes[scope];
    await other.commit(isActive ? { active, previous, unfinishedRuns } : {});
    for (const scope of scopes) delete wishes[scope];
    await this.commit(isActive ? { active: undefined, previous: undefined, unfinishedRuns: undefined } : {});
  }

  pathOf({ sha256, path }: Pick<Release, 'sha256' | 'path'>): string {
    return path ?? join(this.folder, `${sha256}.gguf`);
  }

  holds(path: string): boolean {
    return dirname(path) === this.folder;
  }

  /** Deletes every file, whole or partial, but those of the active model, the previous one, the spared and `wanted`. */
  async prune(wanted?: string): Promise<void> {
    const { record } = this;
    // The files to spare could not be listed.
    if (this.isPartial && !record.spared) return;
    const named = [record.active?.sha256, record.previous?.sha256];
    // Once this record names a file, it is like any other.
    record.spared &&= record.spared.filter((sha256) => !named.includes(sha256));
    const kept = [...named, ...(record.spared ?? []), wanted];
    for (const name of await readdir(this.folder).catch(() => [])) {
      const sha256 = MODEL_FILE.exec(name)?.[1];
      if (sha256 && !kept.includes(sha256)) await rm(join(this.folder, name), { force: true });
    }
  }

  private async hashesOnDisk(): Promise<string[]> {
    const names = (await readdir(this.folder).catch(unlessMissing)) ?? [];
    return [...new Set(names.flatMap((name) => MODEL_FILE.exec(name)?.[1] ?? []))];
  }
}
