/** The last good policy of each target, in the device's folder. */
import { join } from 'node:path';
import { z } from 'zod';
import { receiptSchema } from '../../protocol/policy/report.js';
import { policySchema } from '../../protocol/policy/schema.js';
import { DeviceRecord } from '../../store/device-record.js';

const FORMAT = 1;

const entrySchema = receiptSchema.extend({ policy: policySchema });

export type Entry = z.output<typeof entrySchema>;
export type Entries = Readonly<Record<string, Entry>>;

export function policyFile(folder: string): DeviceRecord<Entries> {
  return new DeviceRecord(join(folder, 'policy.json'), FORMAT, z.record(z.string(), entrySchema));
}
