/** The signed body on `TARGET/model`. */
import { createHash } from 'node:crypto';
import { z } from 'zod';
import { readUnverified } from './signing/signed.js';
import { trialSchema } from './trial.js';

/** Chunks from a running `model push`, `model serve` or `rollout`. */
export const OVER_MQTT = 'mqtt';
/** Nowhere: only a device that still has the file can follow. */
export const KEPT = 'kept';

export const sha256Field = z.string('is missing').regex(/^[0-9a-f]{64}$/, 'must be 64 lower-case hex digits');
export const timeField = z.iso.datetime({ offset: true, error: 'must be a time such as 2030-01-31T12:00:00Z' });

export const fileSchema = z.object({
  name: z.string('must be text of 1 to 128 characters').min(1).max(128),
  size: z.int('must be a number of bytes').positive(),
  sha256: sha256Field,
});

const isWebUrl = (text: string): boolean => /^https?:/i.test(text) && URL.canParse(text);

export const sourcedSchema = fileSchema.extend({
  source: z
    .string(`must be an http:// or https:// address, ${OVER_MQTT} or ${KEPT}`)
    .max(4096)
    .refine((text) => [OVER_MQTT, KEPT].includes(text) || isWebUrl(text)),
});

/** A vision model is delivered as one file: the model's bytes, then the projector's. */
export const modelFileSchema = sourcedSchema.extend({
  mmproj: z
    .object({
      size: fileSchema.shape.size,
      url: z.string('must be an http:// or https:// address').max(4096).refine(isWebUrl),
    })
    .optional()
    .describe("Where the file's last bytes are downloaded, if they are a projector with an address of its own"),
});

export const versionField = z.int('must be a whole number above 0').positive();
export const heading = { version: versionField, expires: timeField };

export const manifestSchema = z.discriminatedUnion('withdrawn', [
  modelFileSchema.extend({
    ...heading,
    withdrawn: z.literal(false).optional(),
    rollout: z.number('must be a percentage').min(0).max(100).default(100),
    trial: trialSchema.optional(),
    /** What `model rollback` goes back to. Devices do not read it. */
    previous: modelFileSchema.optional(),
    /** It was published by `model rollback`. Devices do not read this either. */
    rollback: z.boolean().optional(),
  }),
  z.object({
    ...heading,
    withdrawn: z.literal(true),
    /** A device that runs this model and has no other manifest goes back to the one before. */
    undo: sha256Field.optional(),
  }),
]);

export type Manifest = z.output<typeof manifestSchema>;
export type SourcedFile = z.output<typeof modelFileSchema>;

const claimsSchema = z.object({
  version: z.int(),
  sha256: sha256Field.optional().catch(undefined),
  expires: timeField.optional().catch(undefined),
});

/** What tells one manifest from another, read with no check of the signature. */
export function claimsOf(payload: Buffer): Partial<z.output<typeof claimsSchema>> {
  return claimsSchema.safeParse(readUnverified(payload)).data ?? {};
}

/** By the model's hash, so that a wider rollout of it keeps its devices, and the next model has others go first. */
export function isInRollout(device: string, { sha256, rollout }: { sha256: string; rollout: number }): boolean {
  return createHash('sha256').update(`${sha256} ${device}`).digest().readUInt32BE() < (rollout / 100) * 2 ** 32;
}
