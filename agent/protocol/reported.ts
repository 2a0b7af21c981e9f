/** `reported`: what is in force on a device. Each feature fills its own sections, so any may be absent. */

import { z } from 'zod';
import { TASKS } from '../model/task.js';
import { changeReportSchema } from './change-report.js';
import { reportedModelSchema } from './model-report.js';
import { reportedPolicySchema } from './policy/report.js';

const byName = z.record(z.string(), z.string());

export const reportedSchema = z
  .looseObject({
    groups: z.array(z.string()),
    policy: reportedPolicySchema.nullable(),
    model: reportedModelSchema
      .extend({ name: z.string().optional(), context: z.int().optional(), kv_type: z.string().optional() })
      .nullable(),
    models: z.array(
      z.looseObject({
        name: z.string(),
        task: z.enum(TASKS),
        /** Absent until the file has been verified. */
        sha256: z.string().optional(),
        context: z.int(),
        loaded: z.boolean(),
        placement: z.string().optional(),
        /** Of its tower, while it is loaded with one. */
        vision_placement: z.string().optional(),
      }),
    ),
    /** Of each model that has been given a name. */
    updates: z.record(z.string(), reportedModelSchema),
    placement: z.string().nullable(),
    /** What the configuration asks for, if anything. A policy overrides it. */
    configured_placement: z.string(),
    /** Only if it differs. */
    prefill_placement: z.string(),
    thermal: z.looseObject({ state: z.string() }),
    backends: z.array(z.looseObject({ name: z.string(), device: z.string(), emulated: z.boolean() })),
    quarantined: z.array(
      z.looseObject({
        backend: z.string(),
        cause: z.string(),
        reason: z.string(),
        faults: z.int(),
        permanent: z.boolean(),
      }),
    ),
    versions: z
      .looseObject({ agent: z.string(), node: z.string(), kernel: z.string(), plugins: byName, drivers: byName })
      .partial(),
    duplicate_of: z.looseObject({ host: z.string(), boot_id: z.string() }),
    trusted_keys: z.array(z.string()),
    /** With the id of the `root` key, and the `roles` of each trusted key. */
    trust: changeReportSchema.extend({
      root: z.string().optional(),
      roles: z.record(z.string(), z.array(z.string())).optional(),
    }),
    /** With the `keys` that signed settings set. */
    config: changeReportSchema.extend({ keys: z.array(z.string()).optional() }),
    /** With the `sha256` of the delivered release that runs. */
    agent: changeReportSchema.extend({ sha256: z.string().optional() }),
    /** The subscriptions that the broker refuses. */
    unsubscribed: z.array(z.string()),
    /** Why it was last away. */
    absence: z.looseObject({ cause: z.string(), message: z.string(), seconds: z.int().optional() }),
    drained: z.boolean(),
    /** Why it refuses prompts at present. */
    paused: z.string(),
    /** The interval of its telemetry. 0: it sends none. */
    telemetry_seconds: z.number(),
    /** Stored files that were set aside, as found at the start. */
    unreadable_files: z.array(z.string()),
    /** Why the journal cannot be written, while that lasts. */
    journal_error: z.string(),
    /** The outcome of the last reload. */
    configuration: z.looseObject({ error: z.string(), needs_restart: z.array(z.string()) }).partial(),
  })
  .partial();

export type Reported = z.output<typeof reportedSchema>;

const sectionsSchema = z.object(
  Object.fromEntries(Object.entries(reportedSchema.shape).map(([name, schema]) => [name, z.catch(schema, undefined)])),
);

/** For readers: a section that another version of the agent writes differently does not take the rest with it. */
export const readableReportSchema = sectionsSchema as z.ZodType<Reported>;

/** Of the model that a push with this name, or with none, addresses. Refused manifests are all listed under `model`. */
export function updatesOf({ model, updates }: Reported, name: string | undefined): NonNullable<Reported['model']> {
  return (name === undefined ? model : { ...updates?.[name], refused: model?.refused }) ?? {};
}
