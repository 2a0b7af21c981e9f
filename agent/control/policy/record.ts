/** The last good policy of each target, in the device's folder. */
import { join } from 'node:path';
import { z } from 'zod';
import { DeviceRecord } from '../../store/device-record.js';
import { policySchema } from './schema.js';

const FORMAT = 1;

export const receiptSchema = z.object({
  version: z.int(),
  /** Of the message. It tells two of one version apart. */
  digest: z.string(),
  signed_by: z.string().optional(),
});

const entrySchema = receiptSchema.extend({ policy: policySchema });

export type Entry = z.output<typeof entrySchema>;
export type Entries = Readonly<Record<string, Entry>>;

export function policyFile(folder: string): DeviceRecord<Entries> {
  return new DeviceRecord(join(folder, 'policy.json'), FORMAT, z.record(z.string(), entrySchema));
}
