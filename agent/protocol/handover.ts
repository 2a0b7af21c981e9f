/** How a busy member of a group gives a request to an idle one. */
import { z } from 'zod';
import { TASKS } from '../model/task.js';
import { targetName } from './topics.js';

/** On `GROUP/offer`, which only idle members share. Without a request, it asks whether the group has another member. */
export const offerSchema = z.object({
  from: targetName,
  request: z
    .object({
      id: z.string().max(128),
      task: z.enum(TASKS),
      /** The member must have a model of this name. */
      model: z.string().optional(),
      /** As it was published, in base64. */
      payload: z.string(),
      response_topic: z.string().optional(),
      correlation: z.string().optional(),
    })
    .optional(),
});

/** On `DEVICE/handover`, to the member that made the offer. */
export const handoverSchema = z.object({
  from: targetName,
  group: targetName,
  id: z.string().optional(),
  /** The request is in the other member's journal. */
  taken: z.boolean(),
});

export type Offer = z.output<typeof offerSchema>;
export type Handover = z.output<typeof handoverSchema>;
