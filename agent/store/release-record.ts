/**
 * Which delivered release of the agent runs. The installed package reads this record for as long as the board lives, so
 * every later release must write it in this format. Keys that a version does not know are kept.
 */
import { readdir, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { z } from 'zod';
import { DeviceRecord } from './device-record.js';
import { abilitiesSchema, probationSchema } from './probation.js';
import { type Floor, floorsSchema, highestFloors } from './version-floors.js';

export const RELEASE_RECORD = 'agent.json';
const FORMAT = 1;

const problemSchema = z.object({ code: z.string(), message: z.string() });
const signedSchema = z.object({ target: z.string(), token: z.string() });

const deliveredSchema = z.looseObject({
  /** Its version. */
  name: z.string(),
  sha256: z.string(),
  /** The proof that it may run: its message, and the trust list under which that was accepted. */
  message: signedSchema,
  list: signedSchema,
});

const wishSchema = z.looseObject({
  version: z.int(),
  signed_by: z.string(),
  /** Absent once withdrawn. */
  release: deliveredSchema.optional(),
  tries: z.int(),
  error: problemSchema.optional(),
  givenUp: z.enum(['failed', 'rolled_back']).optional(),
});

const recordSchema = z.looseObject({
  /** Absent for the installed package, like the next. */
  active: deliveredSchema.optional(),
  previous: deliveredSchema.optional(),
  /** Unpacked and checked. The next start switches to it, or without a `release` to the installed package. */
  next: z.looseObject({ release: deliveredSchema.optional(), before: abilitiesSchema }).optional(),
  /** Of `active`. With an `error`, the next start goes back. */
  trial: probationSchema.extend({ error: problemSchema.optional() }).optional(),
  /** The starts of `active` in a row that died before they had loaded, after its probation. */
  failedStarts: z.int().optional(),
  /** The installed package's version and commit at the last switch. */
  installed: z.string().optional(),
  /** The newest accepted message of each target. */
  wishes: z.record(z.string(), wishSchema),
});

export type Delivered = z.output<typeof deliveredSchema>;
export type ReleaseWish = z.output<typeof wishSchema>;
export type ReleaseRecord = z.output<typeof recordSchema>;

export class ReleaseStore {
  record: ReleaseRecord = { wishes: {} };
  floors: ReadonlyMap<string, Floor> = new Map();
  private readonly file: DeviceRecord<ReleaseRecord>;
  private readonly folder: string;

  constructor(readonly deviceFolder: string) {
    this.file = new DeviceRecord(join(deviceFolder, RELEASE_RECORD), FORMAT, recordSchema);
    this.folder = join(deviceFolder, 'releases');
  }

  /** Resolves with what to tell the operator, if the record is lost. */
  async load(): Promise<string | undefined> {
    const { data, loss } = await this.file.load();
    this.record = data ?? { wishes: {} };
    const copies = await this.file.salvage(z.object({ wishes: floorsSchema }));
    this.floors = highestFloors(copies.map(({ wishes }) => wishes));
    return loss;
  }

  save(): Promise<void> {
    return this.file.write(this.record);
  }

  /** Takes effect only if it reaches the disk. */
  async commit(change: Partial<ReleaseRecord>): Promise<void> {
    const earlier = this.record;
    this.record = { ...earlier, ...change };
    await this.save().catch((error: unknown) => {
      this.record = earlier;
      throw error;
    });
  }

  /** Of its files. With an ending: of its archive, its files while they are unpacked, or the state from before it ran. */
  pathOf({ sha256 }: Pick<Delivered, 'sha256'>, ending: '' | '.tar.gz' | '.unpacking' | '.state' = ''): string {
    return join(this.folder, sha256 + ending);
  }

  /** Deletes all that belongs neither to a release of the record nor to `wanted`. */
  async prune(wanted?: string): Promise<void> {
    const { active, previous, next } = this.record;
    const kept = [active?.sha256, previous?.sha256, next?.release?.sha256, wanted];
    for (const name of await readdir(this.folder).catch(() => [])) {
      if (!kept.includes(name.slice(0, 64))) await rm(join(this.folder, name), { recursive: true, force: true });
    }
  }
}
