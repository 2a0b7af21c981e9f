/** A device's signed settings: those that have proved themselves, those on probation, and what became of each message. */
import { join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { z } from 'zod';
import { type Problem, problemOf, problemSchema } from '../../protocol/problem.js';
import { settingsSchema } from '../../protocol/settings.js';
import { DeviceRecord } from '../../store/device-record.js';
import { CRASHED, MOST_UNFINISHED_RUNS, probationSchema } from '../../store/probation.js';
import { type Floor, floorsSchema, highestFloors } from '../../store/version-floors.js';
import type { Config } from '../config/schema.js';
import { configUnder } from './layers.js';

const FORMAT = 1;

const layersSchema = z.record(z.string(), z.object({ version: z.int(), settings: settingsSchema }));

const recordSchema = z.object({
  good: layersSchema,
  trial: probationSchema.extend({ layers: layersSchema }).optional(),
  /** The newest message of each target, with the reason if it was reverted. */
  accepted: z.record(
    z.string(),
    z.object({ version: z.int(), signed_by: z.string(), digest: z.string(), error: problemSchema.optional() }),
  ),
});

export type SettingsRecord = z.output<typeof recordSchema>;

export class SettingsStore {
  record: SettingsRecord = { good: {}, accepted: {} };
  floors: ReadonlyMap<string, Floor> = new Map();
  /** What to tell the operator, if the record is lost. */
  loss?: string;
  /** The layers that this run started under. */
  running: SettingsRecord['good'] = {};
  /** Whether those are on probation. */
  isOnTrial = false;
  private readonly file: DeviceRecord<SettingsRecord>;

  private constructor(
    folder: string,
    readonly device: string,
    /** From the device's file, variables and flags. */
    public own: Config,
  ) {
    this.file = new DeviceRecord(join(folder, 'settings.json'), FORMAT, recordSchema);
  }

  /** Counts this start against settings that are on probation. Never rejects. */
  static async open(folder: string, device: string, own: Config): Promise<SettingsStore> {
    const store = new SettingsStore(folder, device, own);
    const { data, loss } = await store.file.load();
    const copies = await store.file.salvage(z.object({ accepted: floorsSchema }));
    Object.assign(store, {
      record: data ?? store.record,
      loss,
      floors: highestFloors(copies.map((each) => each.accepted)),
    });
    const { trial, good } = store.record;
    store.running = good;
    if (!trial) return store;
    if (trial.unfinishedRuns >= MOST_UNFINISHED_RUNS) return store.revert(CRASHED).then(() => store);
    try {
      // Settings whose starts cannot be counted could crash the agent forever.
      await store.commit({ trial: { ...trial, unfinishedRuns: trial.unfinishedRuns + 1, isProven: false } });
      Object.assign(store, { running: trial.layers, isOnTrial: true });
    } catch (error) {
      await store.revert(problemOf(error));
    }
    return store;
  }

  configUnder(layers = this.running): Config {
    return configUnder(this.own, this.device, layers);
  }

  /** Takes effect only if it reaches the disk. */
  async commit(change: Partial<SettingsRecord>): Promise<void> {
    const earlier = this.record;
    this.record = { ...earlier, ...change };
    await this.file.write(this.record).catch((error: unknown) => {
      this.record = earlier;
      throw error;
    });
  }

  /** The next start has the last good settings. If the disk refuses this, it will refuse to count that start too. */
  async revert(error: Problem): Promise<void> {
    const { trial, good, accepted } = this.record;
    for (const [target, layer] of Object.entries(trial?.layers ?? {})) {
      if (!isDeepStrictEqual(layer, good[target])) accepted[target].error = error;
    }
    this.record.trial = undefined;
    this.isOnTrial = false;
    await this.file.write(this.record).catch(() => {});
  }
}
