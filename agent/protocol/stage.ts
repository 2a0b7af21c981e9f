/**
 * A stage of a rollout, retained in place of a target's message. A signature would add nothing: whoever may write the topic
 * could publish `next` by itself. Only the broker's access rules keep a change to its stage.
 */
import { z } from 'zod';
import { readMessage } from './payload.js';

export const stageSchema = z.object({
  stage: z.object({
    devices: z.array(z.string()),
    /** For `devices`. */
    next: z.string(),
    /** For the others, so that a board that joins meanwhile gets what the fleet has. */
    previous: z.string().optional(),
  }),
});

export type Stage = z.output<typeof stageSchema>['stage'];

const MOST_BYTES = 64_000;

export function readStage(payload: Buffer): Stage | undefined {
  return payload.length <= MOST_BYTES ? readMessage(stageSchema, payload)?.stage : undefined;
}

/** The message that a retained payload has for this device, if any. */
export function payloadFor(device: string, payload: Buffer): Buffer | undefined {
  const stage = readStage(payload);
  if (!stage) return payload;
  const text = stage.devices.includes(device) ? stage.next : stage.previous;
  return text ? Buffer.from(text) : undefined;
}
