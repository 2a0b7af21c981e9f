/**
 * A request that is too large for a packet. Its sender announces it on the usual topic, the device that gets this asks
 * for the payload with `fetch` responses, and the sender publishes that on `DEVICE/upload` as the chunks of chunks.ts.
 */
import { z } from 'zod';
import { booleanField, textField } from './fields.js';
import { sha256Field } from './manifest.js';
import { requestId } from './prompt.js';

export const UPLOAD_TOPIC = 'upload';

/** Its other fields are laid over those of the payload. */
export const announcementSchema = z.looseObject({
  id: requestId,
  upload: z.object({ sha256: sha256Field, size: z.int().positive() }),
  model: textField().optional(),
  acknowledge: booleanField().optional(),
  user: textField().optional(),
});

export type Announcement = z.output<typeof announcementSchema>;
