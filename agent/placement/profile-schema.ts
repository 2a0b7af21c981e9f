/** A profile as it is stored, in the cache and for `plan --profile`. */
import { z } from 'zod';
import type { BackendProfile, Profile } from './profile.js';

export const PROFILE_FORMAT = 1;

const amount = z.number().nonnegative();
const factor = z.number().positive();

const layerCost = z.strictObject({
  decodeMs: amount,
  depthMs: amount,
  prefillMs: amount,
  loadMs: amount,
  vtcmOverflowBytes: amount,
});

export const backendProfileSchema: z.ZodType<BackendProfile> = z.strictObject({
  device: z.string(),
  emulated: z.boolean(),
  memoryBytes: amount,
  sessions: z.int().min(1).max(16),
  weightCopies: z.number().min(1),
  lacksInt8Cache: z.boolean().optional(),
  roundsBuffers: z.boolean().optional(),
  compiler: z.strictObject({ baseBytes: amount, copies: amount, limitBytes: amount }).optional(),
  paddedRows: z.int().min(1),
  callMs: amount,
  rowMs: amount,
  stateMsPerMb: amount,
  layers: z.record(z.string(), layerCost),
  correction: z.strictObject({ prefill: factor, decode: factor }),
  crowding: z.array(z.strictObject({ bytes: factor, factor })),
  validUntil: amount.optional(),
});

export const profileSchema: z.ZodType<Profile> = z.record(z.string(), backendProfileSchema);
